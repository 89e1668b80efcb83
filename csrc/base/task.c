#include "base/task.h"

#include <stdio.h>
#include <string.h>

enum {
    LONG_CALL = 8 /* turns, after which it is worth telling the caller that the call blocks */
};

bool sq_pause(sq_call *call)
{
    sq_task *task = call->task;
    sq_blocking(call);
    if (!task || !task->may_pause)
        return false;
    task->may_pause = false;
    task->pauser->pause(task);
    return true;
}

void sq_resume(sq_call *call, bool paused)
{
    if (!paused)
        return;
    call->task->pauser->resume(call->task, call);
    call->task->may_pause = true;
    call->task->work = 0;
}

void sq_end_turn(sq_call *call)
{
    sq_task *task = call->task;
    task->work = 0;
    if (++task->turns == LONG_CALL)
        sq_blocking(call);
    if (task->may_pause && task->pauser->is_wanted(task)) {
        task->may_pause = false;
        task->pauser->pause(task);
        sq_resume(call, true);
    }
}

bool sq_is_warm(const sq_task *task, const char *name, uint64_t offset, uint64_t size)
{
    for (unsigned i = 0; i < sq_min(task->warmed, SQ_WARM_RANGES); i++) {
        const sq_file_range *range = &task->warm[i];
        if (offset >= range->offset && offset + size <= range->offset + range->size &&
            strcmp(name, range->name) == 0)
            return true;
    }
    return false;
}

sq_status sq_note_miss(sq_task *task, const char *name, uint64_t offset, uint64_t size)
{
    (void)snprintf(task->missed.name, sizeof task->missed.name, "%s", name);
    task->missed.offset = offset;
    task->missed.size = size;
    task->has_missed = true;
    return SQ_WOULD_BLOCK;
}

bool sq_prepare_retry(sq_call *call)
{
    sq_task *task = call->task;
    if (!sq_defers_io(call) || task->awaits_queue)
        return false;
    task->retries++;
    if (!task->has_missed)
        return true;
    task->has_missed = false;
    bool paused = sq_pause(call);
    task->pauser->warm(task, &task->missed);
    sq_resume(call, paused);
    memmove(task->warm + 1, task->warm, (SQ_WARM_RANGES - 1) * sizeof *task->warm);
    task->warm[0] = task->missed;
    task->warmed += task->warmed < SQ_WARM_RANGES;
    return true;
}
