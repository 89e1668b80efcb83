/* A survey works out what a store holds without opening it, so that no damage can stop it.
 *
 * It takes what it can from the index. The keys under a page that cannot be read are a *hole*,
 * which it fills from the log before the checkpoint. Then it replays the log after the checkpoint,
 * stepping over each *gap*. A store without a root is one hole, with a checkpoint at position 0. */
#ifndef SQ_SURVEY_H
#define SQ_SURVEY_H

#include "inspect/ledger.h"
#include "inspect/source.h"
#include "log/scanner.h"
#include "log/segments.h"
#include "state/records.h"

typedef struct sq_hole {
    sq_key low, high;
    uint32_t page;   /* SQ_NO_PAGE if the hole is the whole index */
    const char *why; /* NULL if it has been reported */
} sq_hole;

/* Stretches tile the log. Each lies in at most one file. */
typedef struct sq_stretch {
    uint64_t start, end;
    bool listed; /* the index names a segment here */
    bool has_file;
} sq_stretch;

typedef enum sq_gap_cause {
    SQ_GAP_DAMAGE,
    SQ_GAP_RECLAIMED,
    SQ_GAP_UNKNOWN, /* one of those, but the index cannot say which */
} sq_gap_cause;

typedef struct sq_gap {
    uint64_t from, to, segment;
    sq_gap_cause cause;
    bool no_file, reaches_next; /* the latter: it runs to the end of its stretch */
    uint64_t first_id, last_id; /* as in a finding */
} sq_gap;

typedef enum sq_purpose {
    SQ_FOR_FRAMES,
    SQ_FOR_VERIFY,
    SQ_FOR_SALVAGE, /* only this reads the ring's copy of what the segments have lost */
} sq_purpose;

typedef struct sq_survey {
    sq_source source;
    sq_purpose purpose;
    sq_call *call;
    sq_root root;
    bool has_root;
    uint32_t salt;
    sq_ledger ledger;

    sq_hole *holes; /* in order of key */
    size_t hole_count, hole_capacity;
    sq_segments segments; /* as the index lists them */
    bool catalog_settled;

    sq_stretch *stretches;
    size_t stretch_count, stretch_capacity;
    uint64_t end;         /* of the log */
    sq_scanner ring_copy; /* the ring laid out like a segment; closed if there is none */

    uint64_t highest_id;
    uint64_t outbox;        /* how many have been numbered */
    int64_t unclaimed_keys; /* in the index, less the entries that they rightly name */
    uint64_t missing_until; /* the end of the last gap of any cause */
    /* The first gap that may have held repacked messages whose ids no finding covers, since their
     * publish records were reclaimed before it. Its `to` is 0 if there is none. */
    sq_gap lost_copies;
    bool met_reclaimed, walked_early_log, lacks_outbox, has_wrong_keys;
    bool lacks_early_log; /* there are holes, and the log that would fill them has gaps */
    bool has_twins;       /* SQ_TABLE_TWINS is not empty */
} sq_survey;

/* Runs `finish` on a survey that has found the root and opened its ledger. */
sq_status sq_survey_run(const sq_inspector *inspector, sq_purpose purpose,
                        sq_status (*finish)(sq_survey *survey), sq_call *call);

/* Fills the ledger, and reports the store, its queues and its declarations. */
sq_status sq_survey_take_stock(sq_survey *survey);

/* ---- roots.c ---- */

sq_status sq_survey_root(sq_survey *survey);

/* ---- pages.c ---- */

typedef sq_status (*sq_item_visitor)(sq_survey *survey, const sq_item *item);

/* Visits the items below `until` in order, and notes the holes. It checks the map too. */
sq_status sq_survey_pages(sq_survey *survey, sq_key until, sq_item_visitor visit);

/* ---- holes.c ---- */

sq_status sq_add_hole(sq_survey *survey, sq_hole hole);
bool sq_holes_touch(const sq_survey *survey, sq_key from, sq_key to);
sq_status sq_report_holes(sq_survey *survey);

static inline bool sq_in_hole(const sq_survey *survey, sq_key key)
{
    return sq_holes_touch(survey, key, sq_key_after(key));
}

static inline bool sq_kind_has_holes(const sq_survey *survey, sq_kind kind)
{
    return sq_holes_touch(survey, sq_key_of(kind, 0, 0), sq_key_of(kind + 1, 0, 0));
}

/* ---- items.c ---- */

/* Takes the index into the ledger, and maps the log. */
sq_status sq_survey_index(sq_survey *survey);

/* Finds the queue, or else adds it: as gone, if the index shows that it cannot exist. */
sq_status sq_survey_queue(sq_survey *survey, uint64_t id, sq_known_queue **queue);

/* Counts one more entry that names the shared payload or history, and gives its note. */
sq_status sq_count_reference(sq_survey *survey, uint64_t address, bool is_history,
                             sq_shared_note *note);

/* ---- declared.c ---- */

sq_status sq_take_declared(sq_survey *survey, const sq_item *chunk);
sq_status sq_scavenge_declared(sq_survey *survey, const sq_item *chunk);
sq_status sq_replay_declared(sq_survey *survey, const sq_record *record, uint64_t position);

/* Reports each declaration, and what is or may be lost. */
sq_status sq_tell_declared(sq_survey *survey);

/* ---- lanes.c ---- */

sq_status sq_take_lane(sq_survey *survey, const sq_item *item);
sq_status sq_count_in_lane(sq_survey *survey, const sq_known_queue *queue, const sq_item *entry);
sq_status sq_check_lanes(sq_survey *survey);

/* ---- outbox entries.c ---- */

sq_status sq_take_outbox_entry(sq_survey *survey, const sq_item *item);

/* Looks for the outbox entry of a dying entry. */
sq_status sq_count_outbox_entry(sq_survey *survey, sq_known_queue *queue, const sq_item *entry);
sq_status sq_check_outbox(sq_survey *survey, const sq_known_queue *queue);

/* Adds the outbox entries that the log implies, once the messages have been counted. */
sq_status sq_survey_deaths(sq_survey *survey);

/* Fills in when a dying message's turn comes. */
sq_status sq_find_death(sq_survey *survey, uint64_t id, sq_placement *placement);

/* ---- coalescing.c ---- */

sq_status sq_take_key(sq_survey *survey, const sq_item *item);
sq_status sq_replay_key(sq_survey *survey, const sq_record *record, bool early);

/* Looks for the key of a keyed entry, which may be garbage. */
sq_status sq_count_key(sq_survey *survey, const sq_item *entry);
sq_status sq_check_keys(sq_survey *survey);

/* Gives the index's keys to the messages of which only a repacked payload is left. */
sq_status sq_rejoin_keys(sq_survey *survey);

/* Fills in the key, once the rest of the placement is known. */
sq_status sq_find_key(sq_survey *survey, const sq_item *message, sq_placement *placement);

/* ---- generations.c ---- */

/* A `queue` of 0 means that the generation was dropped. */
sq_status sq_note_generation(sq_survey *survey, uint64_t generation, uint64_t queue);

/* NULL for garbage. */
sq_status sq_queue_of_entry(sq_survey *survey, const sq_item *entry, sq_known_queue **queue);

/* ---- counts.c ---- */

sq_status sq_report_nonsense(sq_survey *survey, const char *what);

/* Whether the index could have shown all of the queue: its record, and each of its entries. */
bool sq_is_countable(const sq_survey *survey, const sq_known_queue *queue);

static inline sq_finding sq_miscount(uint64_t queue)
{
    return (sq_finding){.harm = SQ_HARM_STRUCTURE, .file = SQ_INDEX_FILE, .queue = queue};
}

/* Compares what the index states with what its entries add up to. */
sq_status sq_check_counts(sq_survey *survey);

/* Sets what each queue has `found` from the ledger, and notes which messages have twins. */
sq_status sq_count_messages(sq_survey *survey);

/* Compares the queues at the checkpoint, once holes are filled, with what the index states. */
sq_status sq_check_rebuilt(sq_survey *survey);

/* ---- stretches.c and tail.c ---- */

/* Sets `stretches` and `end`, once `segments` is filled in. */
sq_status sq_survey_map_log(sq_survey *survey);
const sq_stretch *sq_stretch_at(const sq_survey *survey, uint64_t position);
sq_status sq_survey_find_end(sq_survey *survey);

/* ---- walk.c ---- */

typedef struct sq_walk sq_walk;
struct sq_walk {
    sq_survey *survey;
    const char *stage;
    sq_status (*frame)(sq_walk *walk, sq_frame *frame);
    sq_status (*gap)(sq_walk *walk, sq_gap gap); /* optional */
    void *context;
    /* Set for `frame`: */
    sq_scanner *scanner;
    uint64_t segment;
    uint32_t epoch;
};

/* `from` is 0 or the start of a frame. */
sq_status sq_walk_log(sq_walk *walk, uint64_t from, uint64_t to);
sq_status sq_report_gap(sq_survey *survey, const sq_gap *gap, sq_harm harm);

/* `frame` is a copy, at the targets or runs that follow the record. */
typedef sq_status (*sq_record_visitor)(sq_survey *survey, const sq_record *record, sq_frame frame);

/* It passes over gaps in silence. */
sq_status sq_walk_records(sq_survey *survey, const char *stage, uint64_t from, uint64_t to,
                          sq_record_visitor visit);

/* ---- replay.c, placing.c and rebuild.c ---- */

/* Learns from the log before the checkpoint what holes hide of the queues. */
sq_status sq_rebuild_queues(sq_survey *survey);

/* Applies a record that creates, defines, purges or deletes a queue. It ignores any other. */
sq_status sq_apply_to_queue(sq_survey *survey, const sq_record *record, uint64_t position);

/* Before the checkpoint, this changes only what holes hide. */
sq_status sq_survey_replay(sq_survey *survey, uint64_t from, uint64_t to);

/* ---- scavenge.c ---- */

/* Searches every page of the index file for the texts and details that are still lacking. */
sq_status sq_scavenge(sq_survey *survey);

/* ---- messages.c ---- */

/* Reads the payload of each message in the ledger, and reports the message or its loss. */
sq_status sq_survey_messages(sq_survey *survey);

#endif
