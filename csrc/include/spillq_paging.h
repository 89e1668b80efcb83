/* Paging strategies: the table of hooks that decides which of a queue's messages stay in RAM.
 *
 * Each ready message is in one stage. Stage 0 is the disk. In any other the message's position is
 * in RAM, and perhaps its body. A strategy only moves messages between stages, and the engine
 * writes whatever would otherwise be lost, so no strategy can change what a queue delivers.
 *
 * A library exports one `const sq_strategy spillq_strategy`, and links against nothing. Its hooks
 * run one at a time for a store, in a thread that has just made a call, with no lock held. Only
 * `open` and `close` may run beside another.
 */
#ifndef SPILLQ_PAGING_H
#define SPILLQ_PAGING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SQ_STRATEGY_VERSION 1
#define SQ_UNLIMITED 0xffffffffffffffff

/* Every stage is in order of id, which is the order of delivery. */
enum {
    SQ_STAGE_DISK,     /* nothing of the message is in RAM */
    SQ_STAGE_ARRIVED,  /* new messages start here, with their bodies, if `keep_arrivals` is set */
    SQ_STAGE_REQUEUED, /* requeued ones come back here, with their bodies if they were held so */
    SQ_STAGE_HELD,     /* unacked messages whose bodies were in RAM when they were fetched */
    SQ_STAGE_Q1,       /* these four are the strategy's own, to use as it likes */
    SQ_STAGE_Q2,
    SQ_STAGE_Q3,
    SQ_STAGE_Q4,
    SQ_STAGES
};

typedef struct sq_stage_size {
    uint64_t messages;
    uint64_t bodies;   /* in RAM */
    uint64_t embedded; /* those of them that are smaller than `embed_below` */
    uint64_t bytes;    /* that the bodies take, counting a shared one in full */
} sq_stage_size;

/* In messages a second, with a half-life of 5 seconds. */
typedef struct sq_rates {
    double readied; /* arrived or requeued */
    double fetched;
    double settled; /* unacked messages that were removed */
} sq_rates;

typedef struct sq_view {
    sq_stage_size stages[SQ_STAGES];
    uint64_t ram_target;                /* in bodies, or SQ_UNLIMITED; a strategy may ignore it */
    uint64_t memory_used, memory_limit; /* by the stages of all queues; the limit is enforced */
    sq_rates rates;
    uint32_t priority; /* each has its own stages, and a hook is for one of them */
    double drop_rate; /* as in `rates`, of ready messages that left unfetched, but not by a purge */
} sq_view;

/* What has happened since the last `rebalance`, in messages. */
typedef struct sq_activity {
    uint64_t arrived, requeued, fetched, settled;
    uint64_t dropped;   /* ready ones that expired, or were cancelled or purged */
    uint64_t missed;    /* fetched with the body on disk */
    uint64_t evicted;   /* put or left on disk by the engine, for want of memory */
    uint64_t first_seq; /* of the arrivals */
    bool target_lowered;
} sq_activity;

typedef struct sq_message {
    uint64_t id;
    uint64_t seq;  /* each arrival takes the next of its priority */
    uint32_t size; /* of its body, headers and properties */
    bool has_body;
} sq_message;

/* Messages from one end of a stage. Apart from `most`, a bound of 0 is none. */
typedef struct sq_choice {
    uint32_t stage;
    bool newest_first; /* not from the disk */
    uint64_t most;
    uint64_t first_id, end_id;   /* only the ids in [first_id, end_id) */
    uint64_t first_seq, end_seq; /* stop at the first message outside [first_seq, end_seq) */
    uint32_t min_size;           /* pass over smaller ones; not from the disk */
} sq_choice;

/* Which bodies are in RAM after a move. The others are released. */
enum {
    SQ_BODIES_EMBEDDED,
    SQ_BODIES_ALL,
    SQ_BODIES_NONE
};

/* To the disk or to one of the strategy's own stages, which may be the one that they are in.
 * Held messages can only go to the disk, where they are not counted. */
typedef struct sq_move {
    sq_choice from;
    uint32_t to, bodies;
    uint64_t most_released, most_freed; /* stop once so many bodies, or bytes, have left RAM */
} sq_move;

/* The move may have got some way, whatever the outcome. */
enum {
    SQ_MOVED,
    SQ_MOVE_NO_ROOM, /* the memory budget allows no more to be read */
    SQ_MOVE_FAILED,  /* for a full or failing disk, or a queue that is gone; try again later */
    SQ_MOVE_INVALID  /* nothing was done */
};

typedef struct sq_moved {
    uint32_t outcome;
    uint64_t messages, released, freed;
    uint64_t lowest_seq, highest_seq; /* if any moved */
} sq_moved;

/* One queue, as a strategy sees it. It may be used only inside a hook, by the hook's thread. */
typedef struct sq_pager sq_pager;
struct sq_pager {
    const sq_view *view; /* up to date as a hook starts, and after each move */
    sq_moved (*move)(sq_pager *pager, const sq_move *move);
    /* Fills in up to `choice->most` messages. Returns how many, or -1 on any failure. */
    int64_t (*list)(sq_pager *pager, const sq_choice *choice, sq_message *messages);
};

typedef struct sq_setup {
    void *state;          /* passed to each hook */
    uint32_t batch;       /* `rebalance` waits until so many messages have come or gone */
    uint32_t embed_below; /* in bytes */
    bool keep_arrivals;   /* if so, a transient message is not written until its body leaves RAM */
} sq_setup;

/* Every hook is optional. Each returns NULL, or else says what went wrong, in a string that lasts
 * until the next hook. After that only `close` is called, and the queue goes on as under v2. */
typedef struct sq_strategy {
    uint32_t version; /* SQ_STRATEGY_VERSION */

    /* Runs for each queue that takes the strategy, whose messages are then all on disk. */
    const char *(*open)(const void *settings, sq_setup *setup);
    void (*close)(void *state);

    /* Runs after `open`, and then by batch; sooner after an eviction or a lowered target. */
    const char *(*rebalance)(void *state, sq_pager *pager, const sq_activity *activity);

    /* A fetch of `count` messages is about to start, and may find some of them on disk. */
    const char *(*prefetch)(void *state, sq_pager *pager, uint64_t count);

    /* Memory is short: free about `bytes`. At the limit the engine evicts the newest messages. */
    const char *(*shed)(void *state, sq_pager *pager, uint64_t bytes);

    /* The program has called `page_out`. */
    const char *(*settle)(void *state, sq_pager *pager);
} sq_strategy;

#endif
