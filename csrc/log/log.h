/* The append-only log: one stream of frames, cut into segment files between frames.
 *
 * A byte is appended to the ring, then written to its segment, then synced:
 *
 *     synced <= written, and tail - written <= the size of the ring
 *
 * `written` passes `tail` only while a large frame is being appended.
 *
 * The owner lets one thread at a time append or use `segments`. Any thread may flush or sync
 * meanwhile. Locks are taken in the order owner's, `sync_lock`, `flush_lock`. */
#ifndef SQ_LOG_H
#define SQ_LOG_H

#include "log/draft.h"
#include "log/ring.h"
#include "log/segments.h"
#include "log/sizes.h"
#include "log/spares.h"

enum {
    SQ_MAX_UNSYNCED_SEGMENTS = 12,
    SQ_LEFT_UNSYNCED = 2,
};

/* Kept open until it is synced, since a write error may be forgotten with its last descriptor. */
typedef struct sq_unsynced_segment {
    sq_file file;
    uint64_t start, end;
} sq_unsynced_segment;

typedef struct sq_log {
    sq_disk *disk;
    uint64_t store_id;
    uint64_t segment_size; /* of the next, and of the spares */
    sq_log_sizes sizes;
    uint32_t salt, epoch;
    sq_ring ring;
    sq_segments segments;
    sq_spares spares;
    uint64_t failed_to_stock; /* the serial of the latest task that could not make a spare */

    bool active;           /* the last segment takes more frames */
    bool has_no_fast_path; /* so `fast_limit` stays 0 */
    uint64_t limit;        /* where the active segment ends; `tail` if there is none */
    uint64_t fast_limit;   /* the ring has unbroken room from `tail` up to here */
    uint64_t ring_floor;   /* the ring does not hold the log before this */
    uint64_t cursor;       /* how far the frame being appended has got */
    sq_buffer past_ring;   /* for payloads on their way past it */
    uint64_t stagings;     /* how many have begun */
    uint64_t staged_bytes; /* in files that are not segments yet */
    sq_buffer contents;    /* of the latest frame */
    _Atomic uint64_t tail, written, synced;
    /* What new frames say is on disk. They say so on the followers' disks too, so a leader moves it
     * only once those have synced. */
    _Atomic uint64_t stamped;
    bool is_replicated;

    pthread_mutex_t sync_lock;
    bool sync_failed;
    /* An open leaves the directory to the first sync, and those of these that are not NULL. */
    bool has_synced;
    const sq_file *left_unsynced[SQ_LEFT_UNSYNCED];

    pthread_mutex_t flush_lock;
    sq_unsynced_segment unsynced[SQ_MAX_UNSYNCED_SEGMENTS];
    size_t unsynced_count;
    bool directory_unsynced;
} sq_log;

void sq_log_init(sq_log *log, sq_disk *disk, uint64_t store_id, uint64_t segment_size);

/* Starts appending at `position`, up to which `segments` is filled in and synced. Its files have
 * the sizes that the last owner had reached. */
sq_status sq_log_start(sq_log *log, const sq_config *config, uint64_t position, uint32_t epoch,
                       sq_call *call);
void sq_log_close(sq_log *log);

static inline uint64_t sq_log_tail(const sq_log *log)
{
    return atomic_load_explicit(&log->tail, memory_order_acquire);
}

/* For the appender, or under its lock. */
SQ_INLINE bool sq_log_wants_flush(const sq_log *log)
{
    uint64_t written = atomic_load_explicit(&log->written, memory_order_relaxed);
    return sq_log_tail(log) - written > log->ring.size / 4;
}

/* Segments that start before this take no more frames. */
static inline uint64_t sq_log_sealed_before(const sq_log *log)
{
    return log->active ? sq_segments_last(&log->segments)->start : sq_log_tail(log);
}

/* Ends the active segment, so that it can be reclaimed. */
void sq_log_seal(sq_log *log, sq_call *call);

/* Gives the ring, the spares and later segments the sizes that go with `segment_size`. After an
 * error some may have their old sizes, which do as well. For the owner, between frames. */
sq_status sq_log_resize(sq_log *log, uint64_t segment_size, sq_call *call);

/* Writes the ring out to the segments. A failure loses nothing, and may be retried. */
SQ_OUTLINED sq_status sq_log_flush(sq_log *log, sq_call *call);

/* Returns when the log is on disk up to `position`. After SQ_FAILED it never succeeds again. */
sq_status sq_log_sync(sq_log *log, uint64_t position, sq_call *call);

/* ---- Between log.c, which owns the files, and the two ways of filling the ring ---- */

static inline uint64_t sq_log_ring_room(const sq_log *log, uint64_t position)
{
    return log->ring.size - (position - atomic_load_explicit(&log->written, memory_order_acquire));
}

SQ_INLINE sq_frame_header sq_log_header(const sq_log *log, uint64_t position,
                                        uint64_t payloads_size, uint64_t contents_size)
{
    uint64_t synced = atomic_load_explicit(&log->stamped, memory_order_acquire);
    sq_frame_header header = {
        .epoch = log->epoch,
        .unsynced = (uint32_t)sq_min(position - synced, SQ_UNSYNCED_UNKNOWN),
        .payloads_size = (uint32_t)payloads_size,
        .contents_size = (uint32_t)contents_size,
    };
    header.check = sq_frame_check(log->salt, position, &header);
    return header;
}

/* Makes the frame that has been put in the ring, up to `end`, part of the log. */
static inline void sq_log_advance(sq_log *log, uint64_t end)
{
    sq_segment *segment = &log->segments.items[log->segments.count - 1];
    segment->size = end - segment->start;
    segment->unsaved = true;
    atomic_store_explicit(&log->tail, end, memory_order_release);
}

/* Call after that. Without a mapping the frame has yet to be written, and part of it may reach the
 * file, so after a failure its fate is unknown. */
static inline sq_status sq_log_outlive_kill(sq_log *log, sq_call *call)
{
    return log->ring.mapped || sq_log_flush(log, call) == SQ_OK ? SQ_OK : SQ_FAILED;
}

/* Whether another thread is writing the ring out, and a wait until it has. Starting a segment would
 * wait for that too. */
bool sq_log_is_flushing(sq_log *log);
void sq_log_await_flush(sq_log *log);

/* How many can be added before one has to wait for a sync. */
size_t sq_log_segments_until_sync(sq_log *log);

/* Starts a segment in a spare or a new file. If `staged` is set, it takes and closes that one. */
sq_status sq_log_add_segment(sq_log *log, uint64_t capacity, bool may_take_reserve, sq_file *staged,
                             sq_call *call);
sq_status sq_log_flush_for_room(sq_log *log, uint64_t size, sq_call *call);

/* Moves the cursor past `size` bytes. They are the draft's payloads, which are written straight to
 * the segment as `rows` is filled in. With no draft they are there already. The ring must be
 * written out. */
sq_status sq_log_write_through(sq_log *log, uint64_t size, const sq_draft *draft, void *rows,
                               sq_call *call);
void sq_log_abandon_frame(sq_log *log);

#endif
