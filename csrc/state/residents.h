/* Which of a lane's messages are in RAM, by stage, and what has happened to them lately.
 *
 * This is only ever a cache of the entries. Every change to an entry is reported here, so that the
 * stages other than HELD always add up to the ready messages. Where memory runs out, a message is
 * counted as on disk. Nothing here can fail. */
#ifndef SQ_RESIDENTS_H
#define SQ_RESIDENTS_H

#include "state/memory_only.h"
#include "state/resident_list.h"

enum {
    SQ_CHUNK_COST = sizeof(sq_chunk) + 48 /* with the allocator's share, and the row's */
};

struct sq_residents {
    sq_queue_state *queue;
    sq_lane *lane;
    sq_resident_list resident_lists[SQ_STAGES]; /* the disk's stays empty */
    sq_view view;
    sq_activity activity;
    uint64_t purged; /* of `activity.dropped` */
    /* Of its bodies, and of each resident list's chunks after the first. */
    uint64_t weight;
    uint64_t disk_floor; /* no message on disk has a lower id */
    uint32_t embed_below;
    bool keep_arrivals;
    bool stirred;
    sq_residents *next_stirred;
};

/* Puts it on the state's list of those with activity. */
static inline void sq_residents_stir(sq_state *state, sq_residents *residents)
{
    if (residents->stirred)
        return;
    residents->stirred = true;
    residents->next_stirred = state->stirred;
    state->stirred = residents;
}

/* An entry keeps only the low half of its seq. */
static inline uint64_t sq_full_seq(const sq_lane *lane, uint32_t seq)
{
    uint32_t behind = (uint32_t)lane->next_seq - seq;
    return behind <= lane->next_seq ? lane->next_seq - behind : seq;
}

/* With its body only if it is memory-only. */
static inline sq_resident sq_resident_for(const sq_item *entry)
{
    bool memory_only = sq_is_memory_only(entry);
    return (sq_resident){entry->key.minor, memory_only ? sq_memory_only_body(entry) : NULL,
                         entry->seq, entry->entry.size & INT32_MAX, memory_only};
}

/* NULL if the message is in no stage but the disk. */
sq_resident *sq_residents_find(const sq_residents *residents, uint64_t id, unsigned *stage,
                               sq_place *place);

/* A new reference to the message's body if that is in RAM, or else NULL. So may
 * `residents` be. */
SQ_OUTLINED sq_payload *sq_body_in_ram(const sq_residents *residents, const sq_item *entry);

/* Adding pins the body, and removing unpins it. Adding is false if memory runs out. */
bool sq_residents_add(sq_state *state, sq_residents *residents, unsigned stage,
                      sq_resident resident);
void sq_residents_remove(sq_state *state, sq_residents *residents, unsigned stage, sq_place place);

/* `body` may be NULL. */
void sq_residents_set_body(sq_state *state, sq_residents *residents, unsigned stage,
                           sq_resident *resident, sq_payload *body);

/* Counts one more ready message as on disk. */
void sq_residents_to_disk(sq_residents *residents, uint64_t id);

/* ---- News of entries ---- */

/* A new entry starts on disk. If the engine has its body at hand, it goes on to keep it. */
SQ_OUTLINED void sq_residents_placed(sq_state *state, sq_residents *residents,
                                     const sq_item *entry);
void sq_residents_keep(sq_state *state, sq_residents *residents, sq_resident resident);

/* The entry is about to take this mark, or to be removed if that is 0. */
SQ_OUTLINED void sq_residents_marking(sq_state *state, sq_residents *residents,
                                      const sq_item *entry, uint8_t mark);

/* Empties every stage of ready messages, and with `held_too` the last one. It may pause. */
void sq_residents_clear(sq_state *state, sq_residents *residents, bool held_too, sq_call *call);

#endif
