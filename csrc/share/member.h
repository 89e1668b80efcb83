/* One process's part in a shared store: finding the owner, becoming it, and giving it up.
 *
 * The binding's handle is the *front* store. In a process that got the store's lock as it opened,
 * that is the engine itself, and calls on messages go straight to it. In any other case it is a
 * closed store, and each call is a request: to the owner's process, or to the service of this
 * process if it has taken over.
 *
 * Locks are taken in the order `standing_mutex`, `joining`, `mutex`. */
#ifndef SQ_MEMBER_H
#define SQ_MEMBER_H

#include <stdatomic.h>

#include "share/channel.h"
#include "share/service.h"

/* A slot, with its connection. One call at a time has it. */
typedef struct sq_link {
    uint32_t slot;
    sq_socket socket;
    sq_channel channel;
    uint64_t epoch;  /* of the owner that it is connected to */
    bool is_waiting; /* in a call that a close ends; under the member's mutex */
    sq_buffer out, in;
    sq_arena arena;
    sq_serving serving; /* for a call on this process's own service */
    struct sq_link *next_idle, *next;
} sq_link;

typedef struct sq_member sq_member;
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): one for each store, read by topic */
struct sq_member {
    sq_store *front;
    sq_directory directory;
    sq_config config;
    sq_role role;
    uint64_t session;
    int64_t skew;
    sq_client_lock *own, *childs; /* the second only during a fork */
    sq_file_lock server_lock, catalog_lock;
    atomic_bool runs_front; /* the front store is the engine, or was until it closed */
    atomic_bool is_closed, has_called;
    _Atomic uint64_t calls; /* made so far */

    pthread_mutex_t joining;                    /* held to connect, to take over and to hand over */
    char failure[sizeof((sq_call){0}).message]; /* why it can never join again, or empty */

    pthread_mutex_t mutex;
    pthread_cond_t changed;
    sq_service *service; /* while it is the owner */
    unsigned service_users, busy_links, link_count;
    sq_link *idle_links, *links;
    pthread_t handing_thread;
    bool has_handing_thread, is_handing_over;
    uint64_t last_confirmed; /* at its close */
    bool is_closing, closed_cleanly;

    /* See share/standing.h. */
    pthread_mutex_t standing_mutex;
    sq_map standing;
    uint64_t watches_started;
    sq_link wake_up;
    pthread_t listener;
    atomic_bool has_listener;
    void (*after_handing_over)(sq_member *member);

    sq_member *next; /* in this process */
};

/* As sq_shared_open. The member comes from calloc, with only `after_handing_over` set. Free it even
 * after an error. */
sq_status sq_member_open(sq_member *member, const char *path, const sq_config *config, sq_role role,
                         bool *is_first, sq_call *call);

/* Drops the locks which say that it lives. */
void sq_member_leave(sq_member *member);

/* Stops its service, if it has one. */
sq_status sq_member_step_down(sq_member *member, bool hands_over, sq_call *call);

/* It has been closed, and no thread uses it. The front store is left to the caller. */
void sq_member_free(sq_member *member);

/* The service of this process, or NULL. Give one back. */
sq_service *sq_member_borrow_service(sq_member *member);
void sq_member_return_service(sq_member *member);

/* Returns when the link is connected, or this process is the owner and the link is for calls. With
 * `is_leaving` it goes on though the member is closed. */
sq_status sq_member_reach_owner(sq_member *member, sq_link *link, bool is_leaving, sq_call *call);

void sq_member_disconnect(sq_member *member, sq_link *link);

static inline sq_status sq_fail_as_closed(sq_call *call)
{
    return SQ_FAIL(call, SQ_CLOSED, "the store is closed");
}

#endif
