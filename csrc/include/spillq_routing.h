/* A router: exchanges, queues and the bindings between them, which say where a message goes.
 *
 * It lives in memory alone, and has no lock, clock or file. Its owner lets one thread in at a time,
 * even to route. Routers share nothing, so each is a namespace of its own.
 *
 * It copies the names, keys and arguments that it is given. A queue is an opaque pointer, which it
 * hands back and never follows. A call that returns a status other than SQ_OK has described the
 * cause in its `sq_call`, and has changed nothing. Only the calls that add something allocate.
 *
 * Headers and arguments are MessagePack maps whose keys are distinct strings, with no extension
 * types. No bytes at all stand for an empty map. */
#ifndef SPILLQ_ROUTING_H
#define SPILLQ_ROUTING_H

#include "spillq.h"

#define SQ_MAX_NAME 255         /* bytes in a name, a routing key or a binding's key */
#define SQ_MAX_HEADERS_DEPTH 32 /* maps and arrays within each other, the outermost included */

typedef struct sq_router sq_router;
typedef struct sq_binding sq_binding;

/* Clients choose the keys of the hash tables, so fill this from the system's random source. */
typedef struct sq_hash_seed {
    uint64_t words[4];
} sq_hash_seed;

/* The caller owns the router, and frees it with sq_router_free. Errors: SQ_NO_MEMORY. */
sq_status sq_router_new(const sq_hash_seed *seed, sq_router **router, sq_call *call);

/* Frees all that is in it too. NULL is allowed. */
void sq_router_free(sq_router *router);

/* ---- Queues and exchanges ---- */

typedef enum sq_exchange_type {
    SQ_EXCHANGE_DIRECT,
    SQ_EXCHANGE_FANOUT,
    SQ_EXCHANGE_TOPIC,
    SQ_EXCHANGE_HEADERS,
} sq_exchange_type;

/* Routes give `queue` for it until it is removed. The default exchange, whose name is empty, routes
 * to it by its name. Errors: SQ_INVALID if the name is empty, too long or taken; SQ_NO_MEMORY. */
sq_status sq_router_add_queue(sq_router *router, sq_bytes name, void *queue, sq_call *call);

/* `alternate` is NULL, or names the exchange that gets what matches no binding, whenever there is
 * one of that name. Errors: as for a queue. */
sq_status sq_router_add_exchange(sq_router *router, sq_bytes name, sq_exchange_type type,
                                 const sq_bytes *alternate, sq_call *call);

/* Keeps the exchange's bindings. Errors: SQ_NOT_FOUND, and SQ_INVALID for too long a name. */
sq_status sq_router_set_alternate(sq_router *router, sq_bytes name, const sq_bytes *alternate,
                                  sq_call *call);

/* Both take constant time, and do nothing if there is no such name. The bindings to and from what
 * was removed become orphans, which are never matched, found or listed. */
void sq_router_remove_queue(sq_router *router, sq_bytes name);
void sq_router_remove_exchange(sq_router *router, sq_bytes name);

/* Frees at most `most` orphans, writes their `numbers`, and returns how many. After a removal, call
 * it until that is less than `most`. Any other call may come in between. */
size_t sq_router_free_orphans(sq_router *router, uint64_t *numbers, size_t most);

/* ---- Bindings ---- */

/* A binding is known by all of this but its number. Arguments are compared byte for byte, so always
 * encode them in the same way. */
typedef struct sq_binding_facts {
    sq_bytes source, destination;
    bool to_exchange; /* or else the destination is a queue */
    sq_bytes key, arguments;
    uint64_t number; /* the caller's, such as that of its record */
} sq_binding_facts;

/* Whether a headers exchange would take these. Errors: SQ_INVALID if they are malformed or too
 * deep, or have an unknown `x-match`. */
sq_status sq_check_headers_arguments(sq_bytes arguments, sq_call *call);

/* Errors: SQ_NOT_FOUND if an end is missing; SQ_INVALID if the binding exists, its key is too long,
 * or a headers exchange does not take its arguments; SQ_NO_MEMORY. */
sq_status sq_router_bind(sq_router *router, const sq_binding_facts *facts, sq_call *call);

/* NULL if there is none. The router owns a binding. A pointer to one is good until it is unbound,
 * or one of its ends is removed. */
sq_binding *sq_router_find_binding(sq_router *router, const sq_binding_facts *facts);

/* The bindings from an exchange, oldest first. NULL is the end. */
const sq_binding *sq_router_first_binding(const sq_router *router, sq_bytes exchange);
const sq_binding *sq_binding_next(const sq_binding *binding);

/* The bytes are the router's, and are good for as long as the pointer to the binding. */
sq_binding_facts sq_binding_describe(const sq_binding *binding);

/* Takes it out of its router, and frees it. */
void sq_binding_remove(sq_binding *binding);

/* ---- Routing ---- */

/* A death of a dead letter. `exchange` is the one by which the message had come to `queue`. */
typedef struct sq_death {
    sq_bytes queue, reason, exchange;
} sq_death;

typedef struct sq_route_request {
    sq_bytes exchange, key;
    sq_bytes headers; /* read only if a headers exchange is on the way */
    /* Both for a dead letter, or else NULL. They give it the headers x-first-death-queue, -reason
     * and -exchange, and x-last-death-* likewise, in place of any that it has of those names. */
    const sq_death *first_death, *last_death;
    /* Optional. Runs once for each binding that matches, in every exchange on the way. It may call
     * sq_binding_describe, and nothing else here. After an error, disregard what it was told. */
    void (*on_match)(void *context, const sq_binding *binding);
    void *context;
} sq_route_request;

/* Each queue once. The array is the router's, and is good until the next call on that. */
typedef struct sq_route {
    void *const *queues;
    size_t count;
} sq_route;

/* Errors: SQ_NOT_FOUND if there is no such exchange; SQ_CORRUPT if the headers are malformed. */
sq_status sq_router_route(sq_router *router, const sq_route_request *request, sq_route *route,
                          sq_call *call);

/* ---- Routes: a router that a store uses too, to move its dead letters ---- */

/* A router and its lock. Its queues are sq_queue handles, which the caller keeps alive while they
 * are in it. */
typedef struct sq_routes sq_routes;

sq_status sq_routes_new(const sq_hash_seed *seed, sq_routes **routes, sq_call *call);

/* No open store may have them. NULL is allowed. */
void sq_routes_free(sq_routes *routes);

/* A store only ever routes, so finding and listing bindings needs no lock against it. */
sq_router *sq_routes_router(const sq_routes *routes);

/* Around a change or a routing. Make no call on a store meanwhile. */
void sq_routes_lock(sq_routes *routes);
void sq_routes_unlock(sq_routes *routes);

typedef struct sq_dead_letter_route {
    sq_bytes queue; /* the name of the queue that the letters come from */
    sq_bytes exchange;
    const sq_bytes *key; /* or NULL, for each letter's own */
    /* For an exchange that the program is yet to bind again: how long from now a letter with no
     * route waits, which may be 0 or SQ_NEVER; and whether one with a route does too. */
    int64_t wait;
    bool all_wait;
    /* Those of the queue's namespace, or NULL for the ones given to sq_store_use_routes. They must
     * live until the queue has another route, is deleted, or its store is closed. */
    sq_routes *routes;
} sq_dead_letter_route;

/* It is copied, and like a policy is not stored. With NULL, the queue's letters are dropped. */
sq_status sq_queue_set_dead_letter_route(sq_queue *queue, const sq_dead_letter_route *route,
                                         sq_call *call);

/* From now on the store moves its dead letters itself, starting with those that wait. The call that
 * causes a death moves the letter before it returns, unless that has to wait. NULL ends that. */
sq_status sq_store_use_routes(sq_store *store, sq_routes *routes, sq_call *call);

/* Call after adding a binding, for the letters that wait for one. */
sq_status sq_store_routes_changed(sq_store *store, sq_call *call);

/* As sq_declare, for a short record which says that a namespace is to go. That frees space, so like
 * the deletion of a queue it may draw on the reserve of a full disk. */
sq_status sq_declare_deletion(sq_store *store, sq_bytes text, uint64_t *number, sq_call *call);

typedef enum sq_notice_kind {
    SQ_NOTICE_NONE,
    /* A letter has been dropped, since */
    SQ_LOST_WITHOUT_ROUTE,     /* its queue has no dead-letter exchange any more */
    SQ_LOST_NO_EXCHANGE,       /* there is no exchange of that name */
    SQ_LOST_UNROUTABLE,        /* the exchange has no route for it */
    SQ_LOST_IN_CYCLE,          /* it would go round in a cycle */
    SQ_LOST_TO_FULL_QUEUE,     /* the queue `target` refuses it */
    SQ_LOST_WITH_QUEUE,        /* its queue was deleted; `losses` is how many went with it */
    SQ_LETTERS_AWAIT_EXCHANGE, /* They are kept, though there is no exchange of that name. */
    SQ_LETTER_IS_DAMAGED,      /* It is routed by what is left of it. */
    SQ_LETTERS_CANNOT_MOVE,    /* They are kept, and `error` says why. */
} sq_notice_kind;

/* Something for the caller's log. Of a queue's losses, the first 10 get one, and every 10,000th. */
typedef struct sq_notice {
    sq_notice_kind kind;
    uint64_t queue, target; /* ids */
    uint64_t letter, losses;
    sq_removal reason;
    char exchange[SQ_MAX_NAME + 1], key[SQ_MAX_NAME + 1];
    char error[400];
} sq_notice;

/* The oldest, or one of the kind SQ_NOTICE_NONE. A store keeps at most 256. */
sq_status sq_next_notice(sq_store *store, sq_notice *notice, sq_call *call);

#endif
