/* How the state is changed: look, write records, then log them and apply them.
 *
 * Looking loads the pages that will change and claims space for them, so nearly all that can go
 * wrong does so before the frame is logged. If applying it fails anyway, the store fails, and the
 * next open applies it. Every call on the journal is made with an sq_journal_task. */
#ifndef SQ_JOURNAL_H
#define SQ_JOURNAL_H

#include "log/append.h"
#include "state/apply.h"
#include "wal/commit.h"
#include "wal/notes.h"
#include "wal/space.h"

typedef struct sq_journal {
    sq_lock *lock;
    sq_state *state;
    sq_commits *commits;
    sq_checkpoints *checkpoints;
    sq_space *space;
    sq_buffer records; /* of the change being made */
    bool has_paused;   /* the call that is making it has, since it began it */
    sq_sleeper writer, timer, maintenance;
    uint64_t long_call_at; /* the number of the latest checkpoint when one last paused */
} sq_journal;

/* See wal/pause.h. */
typedef struct sq_journal_task {
    sq_task task; /* first, so that a call's pointer to it leads here */
    sq_journal *journal;
    uint64_t changes;       /* how many it has made on the general path */
    uint64_t pages_changed; /* by those, roughly */
    bool reclaimed;         /* it has already made what room it can */
    bool is_long;           /* it has paused for the size of its work */
    /* During a pause, the change that it was making: */
    sq_buffer records, contents;
    uint64_t claimed;
} sq_journal_task;

static inline sq_journal_task *sq_task_of(const sq_call *call)
{
    return (sq_journal_task *)call->task;
}

typedef struct sq_change {
    sq_draft draft; /* only its payloads */
    sq_need need;   /* apart from its draft and `reclaimed` */
    /* The persistent messages that it makes, if any, for the commit to confirm. */
    uint64_t first_persistent, persistent_count;
    bool durable;   /* a reopen must see it */
    bool has_notes; /* see wal/notes.h */
    /* Its records depend only on queues that the call holds, so it can pause and be staged. Any
     * other change is SQ_WOULD_BLOCK after a pause, and has to be made again. */
    bool outlasts_pauses;
    /* Optional, if they also depend on something that seldom changes. It is asked after a pause,
     * and may pause itself. If it says no, the change is SQ_WOULD_BLOCK. */
    bool (*still_holds)(void *context, sq_call *call);
    void *context;
    /* See sq_change_gives_ids. */
    uint64_t *next, first, count;
} sq_change;

/* Starts a change. */
static inline sq_buffer *sq_journal_begin(sq_journal *journal)
{
    sq_tree_forget_claims(&journal->state->tree);
    sq_buffer_reset(&journal->records);
    journal->has_paused = false;
    return &journal->records;
}

/* Lets a change give out `count` ids and yet outlast pauses, in which other calls take ids too.
 *
 * It returns a provisional first id, to number the new messages from: in `first_persistent`, and in
 * PUBLISH, MOVE, HISTORY, KEY and LIST records. A run cannot name one of them. The ids are taken
 * only as the change is logged, so they rise along the log, and a RENUMBER makes up any difference.
 * From then on `change->first` is the real first id. */
static inline uint64_t sq_change_gives_ids(sq_journal *journal, sq_change *change, uint64_t count)
{
    change->outlasts_pauses = true;
    change->next = &journal->state->next_id;
    change->count = count;
    return change->first = *change->next;
}

/* The same for the generation in a PURGE, which must be the change's first record. */
static inline uint64_t sq_change_gives_generation(sq_journal *journal, const sq_queue_state *queue,
                                                  sq_change *change)
{
    change->outlasts_pauses = true;
    change->next = sq_counter_for(journal->state, queue->generation);
    return change->first = *change->next;
}

/* Logs the change and applies it. One that neither lasts nor has payloads is logged only for
 * a takeover. */
sq_status sq_journal_write(sq_journal *journal, sq_change *change, sq_call *call);

/* The same in two halves, for a caller that applies the frame itself and reports how that went. */
sq_status sq_journal_log(sq_journal *journal, sq_change *change, sq_frame *frame, sq_call *call);
sq_status sq_journal_applied(sq_journal *journal, sq_status status, sq_call *call);

/* Tells the background threads what the latest frame asks of them. */
static inline void sq_journal_notify(sq_journal *journal, bool durable)
{
    if (durable)
        sq_commit_soon(journal->commits);
    if (sq_log_wants_flush(&journal->state->log))
        sq_wake(journal->lock, &journal->writer);
}

/* For a frame that is in the log, and could not be applied. Fails the store. */
SQ_RARE sq_status sq_journal_fail(sq_journal *journal, sq_status status, sq_call *call);

#endif
