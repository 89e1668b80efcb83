/* What the core knows of a call while it holds the store's lock, and how that call lets go of it.
 *
 * The lock is never held while the disk is read, nor for more than a short turn of work. A call has
 * two ways to let others in:
 *
 * - It *pauses*: it drops the lock but keeps the queues that it has used, so other calls on those
 *   wait, and calls on any other queue go on. After a pause no pointer into the index is valid, and
 *   no number that it has read from the store, such as the next id, is still the next.
 * - It gives up with SQ_WOULD_BLOCK, having changed nothing. A read that the page cache cannot
 *   answer does that, and notes what it missed. The nearest SQ_TRY_IO then pauses, reads that range
 *   into the page cache, and tries again.
 *
 * A call that has no task, such as recovery, just waits for the disk. */
#ifndef SQ_TASK_H
#define SQ_TASK_H

#include "base/call.h"

enum {
    SQ_TURN = 1024,           /* units of work, each about one entry of the index */
    SQ_BYTES_TO_A_UNIT = 256, /* copied and checked */
    /* Past so many for one step the cache is too small to keep what it reads, so it waits. */
    SQ_MOST_RETRIES = 16,
    SQ_WARM_RANGES = 4,
};

typedef struct sq_file_range {
    char name[32];
    uint64_t offset, size;
} sq_file_range;

/* Given by the owner of the lock. */
typedef struct sq_pauser {
    bool (*is_wanted)(const sq_task *task); /* whether another thread waits for the lock */
    void (*pause)(sq_task *task);
    void (*resume)(sq_task *task, sq_call *call);
    void (*warm)(const sq_task *task, const sq_file_range *range); /* during a pause */
} sq_pauser;

struct sq_task {
    const sq_pauser *pauser;
    uint64_t serial; /* unique in its store */
    uint32_t work, turns;
    uint8_t retries, warmed;
    bool has_missed;   /* `missed` is yet to be read */
    bool awaits_queue; /* it has given up since a paused call has that */
    bool may_pause;
    bool has_ticked; /* so the page-outs that the RAM controller has ordered are its work */
    sq_task *next_paused;
    sq_file_range missed, warm[SQ_WARM_RANGES];
};

/* Whether the call can pause rather than wait for the disk under the lock. */
static inline bool sq_defers_io(const sq_call *call)
{
    return call->task && call->task->may_pause && !call->insists && !call->non_blocking &&
           call->task->retries < SQ_MOST_RETRIES;
}

/* Around work that needs no lock. They do nothing, and the first is false, if it may not pause. */
bool sq_pause(sq_call *call);
void sq_resume(sq_call *call, bool paused);

SQ_RARE void sq_end_turn(sq_call *call);

/* Call in any loop whose length the user decides, where a pause is safe. */
static inline void sq_count_work(sq_call *call, uint32_t units)
{
    if (!call->task)
        return;
    call->task->work += units;
    if (call->task->work >= SQ_TURN)
        sq_end_turn(call);
}

/* Of freeing a body. The system takes back a large one a page at a time. */
static inline uint32_t sq_work_to_free(uint32_t size)
{
    return 1 + size / 4096;
}

/* Whether that range has just been brought into the page cache. */
bool sq_is_warm(const sq_task *task, const char *name, uint64_t offset, uint64_t size);

/* Notes it, and returns SQ_WOULD_BLOCK. */
sq_status sq_note_miss(sq_task *task, const char *name, uint64_t offset, uint64_t size);

/* After SQ_WOULD_BLOCK. Reads what was missed, and says whether to try again. */
SQ_RARE bool sq_prepare_retry(sq_call *call);

/* Sets `status` to that of the expression, which is tried again after each miss. */
#define SQ_WITH_IO(status, call, expression)                                                       \
    do {                                                                                           \
        uint8_t retried = 0;                                                                       \
        while (((status) = (expression)) == SQ_WOULD_BLOCK && sq_prepare_retry(call))              \
            retried++;                                                                             \
        if (retried)                                                                               \
            (call)->task->retries -= retried;                                                      \
    } while (0)

#define SQ_TRY_IO(call, expression)                                                                \
    do {                                                                                           \
        sq_status outcome;                                                                         \
        SQ_WITH_IO(outcome, call, expression);                                                     \
        SQ_TRY(outcome);                                                                           \
    } while (0)

/* The same for a step that only looks, amid a change that cannot be given up. The call insists, yet
 * it may pause here rather than wait for the disk. */
#define SQ_TRY_IO_AMID_CHANGE(call, expression)                                                    \
    do {                                                                                           \
        sq_status outcome;                                                                         \
        bool insisted = (call)->insists;                                                           \
        (call)->insists &= (call)->non_blocking;                                                   \
        SQ_WITH_IO(outcome, call, expression);                                                     \
        (call)->insists = insisted;                                                                \
        SQ_TRY(outcome);                                                                           \
    } while (0)

/* Returns what it was, for the caller to put back. */
static inline bool sq_allow_pauses(sq_call *call, bool allowed)
{
    bool before = call->task && call->task->may_pause;
    if (call->task)
        call->task->may_pause = allowed;
    return before;
}

#endif
