/* The owner's side of a shared store: a thread that listens and takes the census, and one for each
 * connection. None of them needs anything of the program that it runs in.
 *
 * A connection is read and written by its own thread alone, which holds no lock meanwhile. So a
 * client that sends nonsense, or stops reading, holds up only itself. */
#ifndef SQ_SERVICE_H
#define SQ_SERVICE_H

#include "share/serving.h"

typedef struct sq_connection sq_connection;

typedef struct sq_service {
    sq_store *store;
    const sq_directory *directory;
    sq_catalog catalog;
    sq_census census;
    /* Runs in a connection's thread, when a server has asked for the store. */
    void (*hand_over)(void *context);
    void *context;

    sq_socket listener, wake_up[2];
    pthread_t thread;
    bool has_thread;
    sq_demand *grace; /* see keep_reservations */

    pthread_mutex_t mutex;
    pthread_cond_t idle;
    sq_connection *connections; /* the newest first */
    unsigned connection_count;
    bool is_stopping;
} sq_service;

/* After a takeover this restores the rules. On failure it closes the store. */
sq_status sq_service_new(sq_store *store, const sq_directory *directory, void (*hand_over)(void *),
                         void *context, sq_service **service, sq_call *call);

/* Lets clients in. */
sq_status sq_service_start(sq_service *service, sq_call *call);

/* For a client that is about to exist. */
sq_status sq_service_expect_client(sq_service *service, sq_call *call);

/* Ends every connection and closes the store. With `hands_over`, as sq_store_hand_over does. */
sq_status sq_service_stop(sq_service *service, bool hands_over, sq_call *call);

/* Once it has stopped, and no thread uses it. It leaves the store to the caller. */
void sq_service_free(sq_service *service);

#endif
