#include "store/workers.h"

#include <stdio.h>

#include "queue/expiry.h"
#include "queue/forwarding.h"
#include "queue/notices.h"
#include "queue/perform.h"
#include "queue/removal.h"

#define COMMIT_DELAY (5 * SQ_MILLISECOND)
#define RETRY_DELAY (100 * SQ_MILLISECOND)
#define NAP (5 * SQ_MILLISECOND)
#define LONG_SLEEP (60 * SQ_SECOND)
#define STILL_TICKS 6   /* so that a pause between bursts does not shrink the files */
#define FETCH_WEIGHT 64 /* about the bytes of log that a message takes if it is fetched alone */

typedef struct worker {
    sq_maintenance *maintenance;
    sq_journal *journal;
    sq_sleeper *sleeper;
    bool was_busy; /* in its last step */
    sq_call call;
} worker;

static worker start_work(void *argument)
{
    sq_maintenance *maintenance = argument;
    worker self = {maintenance, .journal = maintenance->engine->journal};
    sq_take_lock(self.journal->lock, &self.call);
    return self;
}

static bool keeps_working(const worker *self)
{
    return sq_takes_calls(self->journal->lock);
}

static void rest_until(worker *self, int64_t deadline, bool wakeable)
{
    self->sleeper->wants_waking = wakeable;
    if (keeps_working(self))
        sq_wait(self->journal->lock, &self->sleeper->condition, deadline, &self->call);
    self->sleeper->wants_waking = false;
}

static void note_error(const worker *self)
{
    (void)snprintf(self->maintenance->error, sizeof self->maintenance->error, "%s",
                   self->call.message);
}

static void recover(worker *self)
{
    note_error(self);
    for (int64_t until = sq_steady_time() + RETRY_DELAY;
         keeps_working(self) && sq_steady_time() < until;)
        rest_until(self, until, false);
}

/* A step of the wall clock needs a checkpoint, so until the maintenance thread runs, the committer
 * and the timer thread look out for one. Returns how long they may then sleep. */
static int64_t watch_clock(const worker *self)
{
    sq_sleeper *thread = &self->journal->maintenance;
    if (thread->is_unstarted &&
        sq_clock_skew(&self->maintenance->engine->clock) != self->maintenance->skew)
        sq_wake(self->journal->lock, thread);
    return thread->is_unstarted ? SQ_TICK : LONG_SLEEP;
}

/* ---- The writer ---- */

static void flush(worker *self)
{
    sq_lock *lock = self->journal->lock;
    sq_drop_lock(lock);
    sq_status status = sq_log_flush(&self->journal->state->log, &self->call);
    sq_take_lock(lock, &self->call);
    if (status == SQ_FAILED)
        sq_fail_store(lock, &self->call);
    if (status != SQ_OK)
        recover(self);
}

static void read_ahead(worker *self, sq_pages *pages)
{
    sq_page_range range = sq_scan_take(&pages->scan);
    sq_drop_lock(self->journal->lock);
    sq_pages_expect(pages, range, &self->call);
    sq_take_lock(self->journal->lock, &self->call);
}

/* It also reads the index ahead, since a drain leaves it nothing to write. */
static void *run_writer(void *argument)
{
    worker self = start_work(argument);
    sq_state *state = self.journal->state;
    self.sleeper = &self.journal->writer;
    while (keeps_working(&self)) {
        if (sq_log_wants_flush(&state->log))
            flush(&self);
        else if (sq_scan_wants_more(&state->tree.nodes.pages.scan))
            read_ahead(&self, &state->tree.nodes.pages);
        else
            rest_until(&self, sq_steady_time() + LONG_SLEEP, true);
    }
    sq_drop_lock(self.journal->lock);
    return NULL;
}

/* ---- The committer ---- */

static void *run_committer(void *argument)
{
    worker self = start_work(argument);
    sq_commits *commits = self.journal->commits;
    self.sleeper = &commits->committer;
    while (keeps_working(&self)) {
        int64_t longest_sleep = watch_clock(&self);
        int64_t since = commits->waiting_since, now = sq_steady_time();
        if (commits->wanted_at_once || (since != 0 && now >= since + COMMIT_DELAY)) {
            commits->wanted_at_once = false;
            if (sq_commit(commits, commits->wanted, &self.call) != SQ_OK)
                recover(&self);
        } else if (since != 0 || self.was_busy) {
            /* Staying up a little spares a busy caller the system call that wakes a sleeper. */
            rest_until(&self, (since != 0 ? since : now) + COMMIT_DELAY, false);
        } else {
            rest_until(&self, now + longest_sleep, true);
            since = now;
        }
        self.was_busy = since != 0;
    }
    sq_drop_lock(self.journal->lock);
    return NULL;
}

/* ---- What the other two share: each step is an operation, as a call is ---- */

static void begin_step(worker *self, sq_operation *operation)
{
    sq_operation_begin(self->maintenance->engine, operation, &self->call);
    operation->is_background = true;
}

static void end_step(worker *self)
{
    sq_engine *engine = self->maintenance->engine;
    sq_operation_end(engine, SQ_OK, &self->call);
    if (self->call.has_notices)
        sq_announce_notices(engine);
    self->call.has_notices = false;
}

/* A nap gathers work, so that a stream of deadlines is not swept one at a time. It also keeps
 * callers from waking the thread again and again for a duty that has been put off. */
static void rest_after_step(worker *self, bool busy, bool put_off, int64_t next_duty)
{
    bool naps = self->was_busy || put_off;
    self->was_busy = busy;
    if (busy)
        sq_give_way(self->journal->lock, &self->call);
    else
        rest_until(self, naps ? sq_steady_time() + NAP : next_duty, !naps);
}

/* ---- The timer thread ---- */

/* Returns whether one was due. If it fails, the next is put off by a tick. */
static bool sweep(worker *self, int64_t *put_off_until)
{
    sq_engine *engine = self->maintenance->engine;
    uint64_t expired = 0;
    if (engine->clock.manual || sq_steady_time() < *put_off_until ||
        sq_schedule_next(&engine->schedule) > sq_now(engine))
        return false;
    sq_status status = sq_attempt(engine, sq_sweep_some,
                                  &(sq_sweep){.limit = SQ_STEP, .expired = &expired}, &self->call);
    if (status == SQ_FAILED)
        sq_fail_store(engine->lock, &self->call);
    if (status != SQ_OK) {
        *put_off_until = sq_steady_time() + SQ_TICK;
        note_error(self);
    }
    return true;
}

static int64_t next_sweep(const sq_engine *engine, int64_t put_off_until)
{
    int64_t now = sq_steady_time();
    if (engine->clock.manual)
        return now + LONG_SLEEP;
    /* Steady time stands still while the machine is suspended, so it looks again every tick. */
    int64_t wait = sq_schedule_next(&engine->schedule) - sq_now(engine);
    return now < put_off_until ? put_off_until : now + (wait < SQ_TICK ? wait : SQ_TICK);
}

static void *run_timers(void *argument)
{
    worker self = start_work(argument);
    sq_engine *engine = self.maintenance->engine;
    self.sleeper = &self.journal->timer;
    for (int64_t put_off_until = 0; keeps_working(&self);) {
        sq_operation operation;
        (void)watch_clock(&self);
        begin_step(&self, &operation);
        bool busy = sweep(&self, &put_off_until);
        if (engine->has_letters_to_move)
            sq_adopt_waiting(engine, 1U << SQ_AWAITS_TURN, &self.call);
        busy |= sq_forward_letters(engine, &self.call) > 0;
        end_step(&self);
        /* It has put off only the queue with a backlog, and a nap would put off all. */
        self.was_busy &= !sq_timer_is_slowed(engine);
        rest_after_step(&self, busy, engine->has_letters_to_move,
                        next_sweep(engine, put_off_until));
    }
    sq_drop_lock(engine->lock);
    return NULL;
}

/* ---- The maintenance thread ---- */

typedef struct duties {
    int64_t next_tick;
    uint64_t load;  /* of callers, in bytes of log, up to the last tick */
    bool idle;      /* they did little before that tick, and work is left from it */
    unsigned still; /* for how many ticks they have done next to nothing */
    bool failed;    /* so further steps are put off until the next tick */
} duties;

static void tick(worker *self, duties *d)
{
    const sq_log *log = &self->journal->state->log;
    sq_tick(self->maintenance, &self->call);
    uint64_t load = sq_log_tail(log) - self->maintenance->compactor.copied_bytes +
                    self->maintenance->engine->fetched_in_batches * FETCH_WEIGHT +
                    self->journal->state->fanned_out * sizeof(sq_item);
    *d = (duties){
        .next_tick = sq_steady_time() + SQ_TICK,
        .load = load,
        .idle = load - d->load < log->sizes.full_segment / 4,
        .still = load - d->load < log->sizes.least_segment / 4 ? d->still + 1 : 0,
    };
    self->maintenance->is_still = d->still >= STILL_TICKS;
}

static void *run_maintenance(void *argument)
{
    worker self = start_work(argument);
    const sq_engine *engine = self.maintenance->engine;
    duties d = {.next_tick = sq_steady_time() + SQ_TICK, .load = sq_log_tail(&engine->state->log)};
    self.sleeper = &self.journal->maintenance;
    self.maintenance->skew = sq_clock_skew(&engine->clock);
    while (keeps_working(&self)) {
        sq_operation operation;
        bool worked = false;
        begin_step(&self, &operation);
        if (sq_steady_time() >= d.next_tick)
            tick(&self, &d);
        if (sq_needs_rebalancing(engine->paging))
            sq_rebalance(engine->paging, &self.call);
        sq_status status =
            d.failed ? SQ_OK : sq_maintenance_step(self.maintenance, d.idle, &worked, &self.call);
        engine->lock->has_met_damage |= status == SQ_CORRUPT;
        if (status != SQ_OK) {
            d.failed = true;
            note_error(&self);
        }
        d.idle &= worked;
        end_step(&self);
        rest_after_step(&self, worked, d.failed, d.next_tick);
    }
    sq_drop_lock(engine->lock);
    return NULL;
}

/* ---- Starting and stopping ---- */

/* An open does not know whether there is garbage. Where nothing else needs the thread, it looks. */
static sq_status look_for_garbage(sq_engine *engine, sq_call *call)
{
    sq_status status = sq_reap_some(engine->journal->space, call);
    engine->state->has_garbage |= status != SQ_OK; /* for the thread to meet, and report */
    return status == SQ_FAILED ? status : SQ_OK;
}

sq_status sq_workers_enable(sq_maintenance *maintenance, sq_call *call)
{
    sq_engine *engine = maintenance->engine;
    sq_journal *journal = engine->journal;
    sq_sleeper *sleepers[SQ_WORKERS] = {&journal->writer, &journal->commits->committer,
                                        &journal->timer, &journal->maintenance};
    if (engine->state->has_garbage && !sq_needs_ticks(engine))
        SQ_TRY(look_for_garbage(engine, call));
    maintenance->has_thread = journal->commits->has_committer = true;
    for (unsigned i = 0; i < SQ_WORKERS; i++)
        sleepers[i]->wants_waking = sleepers[i]->is_unstarted = true;
    if (engine->state->has_garbage || sq_needs_ticks(engine))
        sq_wake(engine->lock, &journal->maintenance);
    return sq_check_healthy(engine->lock, call);
}

void sq_workers_start(sq_workers *workers, sq_maintenance *maintenance, const sq_sleeper *sleeper)
{
    const sq_journal *journal = maintenance->engine->journal;
    void *(*run)(void *) = sleeper == &journal->writer        ? run_writer
                           : sleeper == &journal->timer       ? run_timers
                           : sleeper == &journal->maintenance ? run_maintenance
                                                              : run_committer;
    int error = sq_thread_start(&workers->threads[workers->started], run, maintenance);
    if (error == 0) {
        workers->started++;
        return;
    }
    worker unstarted = {.maintenance = maintenance};
    (void)sq_fail_os(&unstarted.call, error, "start", "a background thread");
    if (run == run_writer)
        note_error(&unstarted);
    else
        sq_fail_store(journal->lock, &unstarted.call);
}

void sq_workers_join(sq_workers *workers, sq_lock *lock, sq_call *call)
{
    sq_drop_lock(lock);
    for (unsigned i = 0; i < workers->started; i++)
        pthread_join(workers->threads[i], NULL);
    sq_take_lock(lock, call);
}
