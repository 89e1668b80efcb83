/* The store, and the gate through which every call passes.
 *
 * One lock guards all of it. A call drops the lock only to wait: for a sync, for a checkpoint or
 * for a message. It never does so between looking at the state and changing it. */
#ifndef SQ_STORE_H
#define SQ_STORE_H

#include "index/root.h"
#include "os/process.h"
#include "state/state.h"

typedef enum sq_phase {
    SQ_PHASE_OPEN,
    SQ_PHASE_CLOSING,
    SQ_PHASE_CLOSED,
} sq_phase;

typedef struct sq_commits {
    uint64_t wanted, done; /* log positions */
    /* The first persistent id in the running commit, and the first after it; or 0. */
    uint64_t first_id_running, first_id_waiting;
    uint64_t messages_running, messages_waiting; /* persistent ones, likewise */
    uint64_t counted_before;                     /* an id */
    int64_t waiting_since;                       /* steady time; 0 if nothing waits */
    uint64_t count;
    uint64_t begun, running_to; /* how many, and the position that the latest will reach */
    /* By the parity of a commit's number, so that its end wakes only those that it has served. */
    pthread_cond_t ended[2];
    bool running, last_failed;
} sq_commits;

typedef struct sq_checkpoints {
    sq_root root;     /* the latest; ids below its `next_id` are safe from reuse */
    uint64_t changes; /* of the state, at that one */
    uint64_t number, count;
    uint64_t interval;      /* in bytes of log */
    uint64_t pinned_before; /* a backup needs the segments that start before this */
    sq_starts retiring;     /* dead segments that only the root on disk still needs */
    sq_batch *batch;
    bool running;
} sq_checkpoints;

/* A heap of the queues that may have something to expire, soonest first. */
typedef struct sq_schedule {
    sq_queue **items;
    size_t count, capacity;
} sq_schedule;

typedef struct sq_worker {
    pthread_t thread;
    pthread_cond_t wake;
    bool started, asleep;
} sq_worker;

typedef struct sq_upkeep {
    struct sq_repack *repack; /* in progress, or NULL */
    sq_key vacate_from;
    bool vacating, running;
    uint64_t repacked_bytes;
    uint64_t hauled; /* messages fetched in batches, which is work that hardly shows in the log */
    char error[sizeof((sq_call){0}).message];
    uint64_t compact_before; /* where the log ended as the latest compaction began */
    unsigned steps_owed;     /* to reaping and repacking, before the next checkpoint */
} sq_upkeep;

typedef struct sq_paged sq_paged;

typedef struct sq_paging {
    sq_paged **queues; /* the lanes with a strategy other than v2 */
    size_t queue_count, capacity;
    size_t count;   /* the same, and the plug-ins that have yet to be closed */
    sq_paged *hand; /* in a ring of those that hold memory; it points at the next to shed */
    size_t ring_size;
    uint64_t stuck_at;   /* shedding could not get below this */
    uint64_t high_water; /* since memory was last returned to the system */
    sq_paged *due;       /* plug-ins that wait to be called, in a list */
    bool consulting;     /* some thread is calling them */
    int64_t monitor_at;
    double desired_duration;
    uint64_t page_ins_of_deleted, page_outs_of_deleted;
} sq_paging;

struct sq_store {
    pthread_mutex_t lock;
    pthread_cond_t changed; /* a commit, a checkpoint or a step has ended, or the phase changed */
    atomic_uint contenders; /* threads waiting for the lock */
    unsigned fork_generation;
    unsigned calls; /* that have entered and not left */
    sq_phase phase;
    bool failed;
    bool reclaimed; /* the running call has already made what room it can */
    sq_config config;
    sq_clock clock;
    sq_buffer records; /* of the frame being made */
    sq_state state;
    sq_commits commits;
    sq_checkpoints checkpoints;
    sq_schedule schedule;
    sq_upkeep upkeep;
    sq_paging paging;
    sq_worker writer, committer, janitor;
    sq_watch *watches;  /* those that are for no queue */
    bool has_abandoned; /* dead letters, of which no watch has been told */
    bool commit_now;
    uint64_t free_disk; /* as last measured, or 0 */
    uint64_t enqueue_calls;
    uint64_t opened_at; /* log position */
    int64_t tick_at;
    sq_disk *disk;
    sq_root_file roots;
    char failure[sizeof((sq_call){0}).message];
};

static inline int64_t sq_now(const sq_store *store)
{
    return sq_clock_read(&store->clock, sq_boot_time);
}

/* For statistics. */
static inline int64_t sq_roughly_now(const sq_store *store)
{
    return sq_clock_read(&store->clock, sq_rough_boot_time);
}

#define SQ_CLOCK_UNREAD (-1)

/* For work that seldom needs the time. */
static inline bool sq_has_passed(const sq_store *store, int64_t instant, int64_t *now)
{
    if (instant == SQ_NEVER)
        return false;
    if (*now == SQ_CLOCK_UNREAD)
        *now = sq_now(store);
    return instant <= *now;
}

static inline bool sq_has_disk_limits(const sq_store *store)
{
    return (store->config.disk_limit | store->config.min_free_disk) != 0;
}

static inline void sq_wake(sq_worker *worker)
{
    if (worker->asleep) {
        worker->asleep = false;
        pthread_cond_signal(&worker->wake);
    }
}

/* ---- The gate ---- */

SQ_RARE void sq_wait_for_lock(sq_store *store, sq_call *call);

static inline void sq_lock(sq_store *store, sq_call *call)
{
    if (pthread_mutex_trylock(&store->lock) != 0)
        sq_wait_for_lock(store, call);
}

SQ_RARE sq_status sq_contend(sq_store *store, sq_call *call);

/* For the start of a call, which may be non-blocking. */
static inline sq_status sq_lock_to_start(sq_store *store, sq_call *call)
{
    return pthread_mutex_trylock(&store->lock) == 0 ? SQ_OK : sq_contend(store, call);
}

static inline void sq_unlock(sq_store *store)
{
    pthread_mutex_unlock(&store->lock);
}

/* In a forked child the lock may be held by a thread that is not there, so nothing is touched. */
static inline bool sq_is_inherited(const sq_store *store)
{
    return store->fork_generation != sq_fork_generation;
}

/* Says why the store takes no calls. */
SQ_RARE void sq_describe_refusal(const sq_store *store, sq_call *call);

static inline sq_status sq_refuse(const sq_store *store, sq_status status, sq_call *call)
{
    sq_describe_refusal(store, call);
    return status;
}

/* For a running call that has had the lock dropped. */
static inline sq_status sq_check_healthy(const sq_store *store, sq_call *call)
{
    return store->failed ? sq_refuse(store, SQ_FAILED, call) : SQ_OK;
}

/* For a call that is about to start, or to wait. */
static inline sq_status sq_check_open(const sq_store *store, sq_call *call)
{
    if (store->phase != SQ_PHASE_OPEN)
        return sq_refuse(store, SQ_CLOSED, call);
    return sq_check_healthy(store, call);
}

static inline sq_status sq_check_queue(const sq_queue *queue, sq_call *call)
{
    return queue->deleted ? SQ_FAIL(call, SQ_NOT_FOUND, "the queue has been deleted") : SQ_OK;
}

/* Stops the store for good, with the error in `call` as the reason, and wakes all who wait. */
SQ_RARE void sq_store_fail(sq_store *store, const sq_call *call);
void sq_wake_everyone(sq_store *store);

/* Lets waiting threads have the lock for a moment, during long work. */
SQ_RARE void sq_give_way(sq_store *store, sq_call *call);

/* After this a close no longer waits for the caller, who still holds the lock. */
static inline void sq_end_call(sq_store *store)
{
    if (--store->calls == 0 && store->phase == SQ_PHASE_CLOSING)
        pthread_cond_broadcast(&store->changed);
}

/* A call's last word. No store into the ring reports an error, so this is where one shows. */
static inline sq_status sq_conclude(sq_store *store, sq_status status, sq_call *call)
{
    if (sq_disk_check_mapping(store->disk, call) != SQ_OK)
        status = SQ_FAILED;
    if (status == SQ_FAILED)
        sq_store_fail(store, call);
    return status;
}

static inline sq_status sq_leave(sq_store *store, sq_status status, sq_call *call)
{
    status = sq_conclude(store, status, call);
    sq_end_call(store);
    sq_unlock(store);
    return status;
}

/* After SQ_OK the caller holds the lock, and must end with sq_leave. */
static inline sq_status sq_enter(sq_store *store, sq_call *call)
{
    if (sq_is_inherited(store))
        return sq_refuse(store, SQ_CLOSED, call);
    SQ_TRY(sq_lock_to_start(store, call));
    sq_status status = sq_check_open(store, call);
    if (status == SQ_OK)
        store->calls++;
    else
        sq_unlock(store);
    return status;
}

#endif
