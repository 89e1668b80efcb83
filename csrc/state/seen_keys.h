/* The keys that each queue has seen, which deduplication remembers until their windows end.
 *
 * Each is an item in the index, which outlives its message. One whose window has ended, or whose
 * queue is gone, means nothing, so reaping it is not logged. */
#ifndef SQ_SEEN_KEYS_H
#define SQ_SEEN_KEYS_H

#include "state/records.h"
#include "state/state.h"

/* A window lies at the first 64 bits of its digest. If another is there, it takes the lowest free
 * place that differs only in these bits. To fill such a bucket takes about 2^64 hashes. */
enum {
    SQ_BUCKET_MASK = 0xff
};

/* For the bucket that has this place. */
static inline sq_query sq_query_bucket(sq_key place)
{
    sq_key first = {place.major, place.minor & ~(uint64_t)SQ_BUCKET_MASK},
           last = {place.major, place.minor | SQ_BUCKET_MASK};
    return sq_query_between(first, sq_key_after(last), SQ_MARK_TIMED);
}

/* When the key's window ends or ended, or 0. It claims the key's page. */
sq_status sq_window_end(sq_state *state, const sq_queue_state *queue, const sq_digest *digest,
                        bool durable_only, int64_t *until, sq_call *call);

/* The same, whether or not its message was transient. */
static inline sq_status sq_seen_until(sq_state *state, const sq_queue_state *queue,
                                      const sq_digest *digest, int64_t *until, sq_call *call)
{
    return sq_window_end(state, queue, digest, false, until, call);
}

/* A SEEN record. */
sq_status sq_note_seen_key(sq_state *state, const sq_queue_state *queue, const sq_record *record,
                           sq_call *call);

/* False also from an open until its first reaping, which a new store has no other cause for. */
static inline bool sq_has_windows(const sq_state *state)
{
    return state->first_window_end > 0 && state->first_window_end != SQ_NEVER;
}

/* Makes garbage of the keys whose windows have ended by `now`. */
static inline void sq_end_windows(sq_state *state, int64_t now)
{
    state->windows_ended_by = now;
    state->has_garbage |= sq_has_windows(state) && state->first_window_end <= now;
}

/* Removes up to `*most` of those, and counts that down. */
sq_status sq_reap_seen_keys(sq_state *state, unsigned *most, sq_call *call);

/* Makes garbage of the keys of a queue that has been deleted. */
static inline void sq_drop_windows(sq_state *state, uint64_t queue)
{
    bool has_others = state->deleted_from < state->deleted_to;
    state->deleted_from = has_others ? sq_min(state->deleted_from, queue) : queue;
    state->deleted_to = has_others ? sq_max(state->deleted_to, queue + 1) : queue + 1;
    state->has_garbage = true;
}

/* Removes up to `*most` of those, and counts that down. */
sq_status sq_reap_windows_of_deleted(sq_state *state, unsigned *most, sq_call *call);

#endif
