/* A binding, and the queue or exchange that it leads to.
 *
 * A binding is owned by its source exchange, and is always on the lists of both of its ends. An end
 * that has been removed keeps its memory until those lists are empty. */
#ifndef SQ_ROUTING_BINDING_H
#define SQ_ROUTING_BINDING_H

#include "routing/hash_table.h"
#include "routing/list.h"

/* A queue, or the start of an exchange. The router owns it. */
typedef struct sq_destination {
    sq_hash_entry name;
    bool is_exchange : 1, removed : 1;
    uint64_t stamp : 62; /* of the latest traversal that reached it */
    union {
        void *queue;                          /* the caller's */
        struct sq_destination *next_to_visit; /* of an exchange, in that traversal */
    };
    sq_list inbound; /* bindings, oldest first */
    sq_list in_router;
} sq_destination;

struct sq_binding {
    /* Its scope is the destination. Its bytes are the key's size, the key and the arguments. */
    sq_hash_entry identity;
    sq_destination *source, *destination;
    sq_list in_source, in_destination;
    uint64_t number;
    /* These are for the index of the source's type. */
    sq_list in_index;
    void *place;
    uint64_t stamp;
};

static inline sq_bytes sq_binding_key(const sq_binding *binding)
{
    const uint8_t *identity = binding->identity.key.data;
    return (sq_bytes){identity + 1, identity[0]};
}

static inline sq_bytes sq_binding_arguments(const sq_binding *binding)
{
    const uint8_t *identity = binding->identity.key.data;
    size_t start = 1 + (size_t)identity[0];
    return (sq_bytes){identity + start, binding->identity.key.size - start};
}

#endif
