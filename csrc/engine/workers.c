#include "engine/workers.h"

#include <stdio.h>

#include "engine/commit.h"
#include "engine/expiry.h"
#include "engine/paging.h"
#include "engine/upkeep.h"

#define COMMIT_DELAY (5 * SQ_MILLISECOND)
#define RETRY_DELAY (100 * SQ_MILLISECOND)
#define NAP (5 * SQ_MILLISECOND)
#define LONG_SLEEP (60 * SQ_SECOND)
#define HAUL_WEIGHT 64 /* about the bytes of log that a message takes if it is fetched alone */

static bool keeps_working(const sq_store *store)
{
    return store->phase == SQ_PHASE_OPEN && !store->failed;
}

static void rest_until(sq_store *store, sq_worker *worker, int64_t deadline, bool wakeable)
{
    worker->asleep = wakeable;
    if (keeps_working(store))
        sq_condition_wait_until(&worker->wake, &store->lock, deadline);
    worker->asleep = false;
}

static void note_error(sq_store *store, const sq_call *call)
{
    (void)snprintf(store->upkeep.error, sizeof store->upkeep.error, "%s", call->message);
}

static void recover_from(sq_store *store, sq_worker *worker, const sq_call *call)
{
    note_error(store, call);
    for (int64_t until = sq_steady_time() + RETRY_DELAY;
         keeps_working(store) && sq_steady_time() < until;)
        rest_until(store, worker, until, false);
}

/* ---- The writer and the committer ---- */

static void read_ahead(sq_store *store, sq_call *call)
{
    sq_pages *pages = &store->state.tree.nodes.pages;
    sq_page_range range = sq_scan_take(&pages->scan);
    sq_unlock(store);
    sq_pages_expect(pages, range, call);
    sq_lock(store, call);
}

/* It also reads the index ahead, since a drain leaves it nothing to write. */
static void *run_writer(void *argument)
{
    sq_store *store = argument;
    sq_call call = {0};
    sq_lock(store, &call);
    while (keeps_working(store)) {
        if (!sq_log_wants_flush(&store->state.log)) {
            if (sq_scan_wants_more(&store->state.tree.nodes.pages.scan))
                read_ahead(store, &call);
            else
                rest_until(store, &store->writer, sq_steady_time() + LONG_SLEEP, true);
            continue;
        }
        sq_unlock(store);
        sq_status status = sq_log_flush(&store->state.log, &call);
        sq_lock(store, &call);
        if (status == SQ_FAILED)
            sq_store_fail(store, &call);
        if (status != SQ_OK)
            recover_from(store, &store->writer, &call);
    }
    sq_unlock(store);
    return NULL;
}

static void *run_committer(void *argument)
{
    sq_store *store = argument;
    sq_worker *self = &store->committer;
    sq_call call = {0};
    bool was_busy = false;
    sq_lock(store, &call);
    while (keeps_working(store)) {
        int64_t since = store->commits.waiting_since, now = sq_steady_time();
        if (store->commit_now || (since != 0 && now >= since + COMMIT_DELAY)) {
            store->commit_now = false;
            if (sq_commit(store, store->commits.wanted, &call) != SQ_OK)
                recover_from(store, self, &call);
        } else if (since != 0 || was_busy) {
            /* Staying up a little spares a busy caller the system call that wakes a sleeper. */
            rest_until(store, self, (since != 0 ? since : now) + COMMIT_DELAY, false);
        } else {
            rest_until(store, self, now + LONG_SLEEP, true);
            since = now;
        }
        was_busy = since != 0;
    }
    sq_unlock(store);
    return NULL;
}

/* ---- The maintenance thread ---- */

/* Each duty that fails is put off until the next tick, so that it cannot hold up the other. */
typedef struct janitor {
    int64_t next_tick;
    uint64_t load; /* of callers, in bytes of log, up to the last tick */
    bool idle;     /* they did little before that tick, and work is left from it */
    bool sweep_failed, upkeep_failed;
} janitor;

static void tick(sq_store *store, janitor *self, sq_call *call)
{
    sq_tick(store, call);
    uint64_t load = sq_log_tail(&store->state.log) - store->upkeep.repacked_bytes +
                    store->upkeep.hauled * HAUL_WEIGHT;
    *self = (janitor){
        .next_tick = sq_steady_time() + SQ_TICK,
        .load = load,
        .idle = load - self->load < store->config.segment_size / 4,
    };
}

static bool do_duties(sq_store *store, janitor *self, sq_call *call)
{
    bool swept = false, worked = false;
    if (!self->sweep_failed && sq_sweep_some(store, &swept, call) != SQ_OK) {
        self->sweep_failed = true;
        note_error(store, call);
    }
    if (!self->upkeep_failed && sq_upkeep_step(store, self->idle, &worked, call) != SQ_OK) {
        self->upkeep_failed = true;
        note_error(store, call);
    }
    if (worked) /* its pages may have taken memory from the stages */
        sq_rebalance(store, call);
    self->idle &= worked;
    return swept || worked;
}

static int64_t next_duty(const sq_store *store, const janitor *self)
{
    if (store->config.manual_clock || self->sweep_failed)
        return self->next_tick;
    int64_t wait = sq_schedule_next(&store->schedule) - sq_now(store), now = sq_steady_time();
    return wait < self->next_tick - now ? now + wait : self->next_tick;
}

static void *run_janitor(void *argument)
{
    sq_store *store = argument;
    sq_call call = {0};
    sq_lock(store, &call);
    janitor self = {.next_tick = sq_steady_time() + SQ_TICK, .load = store->opened_at};
    for (bool was_busy = false; keeps_working(store);) {
        if (sq_steady_time() >= self.next_tick)
            tick(store, &self, &call);
        bool busy = do_duties(store, &self, &call);
        /* A nap gathers work, so that a stream of deadlines is not swept one at a time. It also
         * keeps callers from waking it again and again for a duty that has been put off. */
        bool naps = was_busy || self.upkeep_failed;
        if (!busy)
            rest_until(store, &store->janitor,
                       naps ? sq_steady_time() + NAP : next_duty(store, &self), !naps);
        was_busy = busy;
    }
    sq_unlock(store);
    return NULL;
}

static sq_status start(sq_store *store, sq_worker *worker, void *(*run)(void *), sq_call *call)
{
    int error = sq_thread_start(&worker->thread, run, store);
    worker->started = error == 0;
    return error == 0 ? SQ_OK : sq_fail_os(call, error, "start", "a background thread");
}

sq_status sq_workers_start(sq_store *store, sq_call *call)
{
    SQ_TRY(start(store, &store->writer, run_writer, call));
    SQ_TRY(start(store, &store->committer, run_committer, call));
    return start(store, &store->janitor, run_janitor, call);
}

void sq_workers_join(sq_store *store, sq_call *call)
{
    sq_unlock(store);
    const sq_worker *workers[] = {&store->writer, &store->committer, &store->janitor};
    for (size_t i = 0; i < sizeof workers / sizeof workers[0]; i++)
        if (workers[i]->started)
            pthread_join(workers[i]->thread, NULL);
    sq_lock(store, call);
}
