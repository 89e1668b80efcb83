/* What every call into the core takes and returns.
 *
 * A function that returns a status other than SQ_OK has described the cause in its `sq_call`. Only
 * SQ_FAILED leaves the outcome in doubt: after any other error the call has stored and removed
 * nothing, unless its comment says otherwise. */
#ifndef SPILLQ_CALL_H
#define SPILLQ_CALL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum sq_status {
    SQ_OK,
    SQ_INVALID,      /* a wrong argument */
    SQ_NO_MEMORY,    /* an allocation failed */
    SQ_IO,           /* a system call failed; the store is still usable */
    SQ_DISK_FULL,    /* no room; the store can still be drained */
    SQ_CORRUPT,      /* stored bytes are damaged */
    SQ_NEWER_FORMAT, /* a later release wrote this store */
    SQ_LOCKED,       /* the store is open elsewhere */
    SQ_CLOSED,       /* the store is closed, or was inherited through fork */
    SQ_FAILED,       /* the store takes no more calls until it is reopened */
    SQ_NOT_FOUND,    /* the queue was deleted */
    SQ_WOULD_BLOCK,  /* a non-blocking call would have had to wait; it has no message */
    SQ_REFUSED,      /* a queue is full */
    SQ_STALE,        /* the delivery is already settled, or its queue is gone */
} sq_status;

typedef struct sq_task sq_task;

/* Owned by the caller, who sets the first three fields, and zeros the next six. The rest is
 * written only on error. */
typedef struct sq_call {
    /* Optional. Runs at most once, before the call first waits for a lock or the disk, or starts
     * long work. It must not call into the core. A binding drops its interpreter lock here. */
    void (*before_blocking)(struct sq_call *call);
    void *context;
    /* For an event loop: rather than wait for the disk, or long for the lock, the call is
     * SQ_WOULD_BLOCK. It never waits for a commit either. Only the calls on messages, transactions,
     * demand and watches, sq_queue_length and sq_store_confirmed may be non-blocking. */
    bool non_blocking;
    /* Set, whatever the status, if a non-blocking call has left work for sq_store_catch_up, and if
     * there is something for sq_next_notice. */
    bool unfinished, has_notices;
    bool moved_letters;  /* set if it has moved a dead letter, which may be due where it is now */
    bool insists;        /* the core's, while a change cannot be given up */
    bool has_caller;     /* the core's: it is made for another process, which `context` names */
    sq_task *task;       /* the core's */
    double retry_after;  /* in seconds; written when a queue refuses a message */
    int os_error;        /* errno, or 0 */
    uint64_t message_id; /* the damaged message, or 0 */
    uint64_t offset;     /* where in `file` the damage is */
    char file[32];       /* relative to the store, or empty */
    char message[400];
} sq_call;

typedef struct sq_bytes {
    const void *data;
    size_t size;
} sq_bytes;

#endif
