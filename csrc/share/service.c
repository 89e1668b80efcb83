#include "share/service.h"

#include <stdlib.h>

#include "os/process.h"
#include "share/channel.h"
#include "store/open.h"

#define FIRST_LOOK SQ_MILLISECOND /* a dying process drops its lock just after its sockets */
#define LAST_LOOK (100 * SQ_MILLISECOND)
#define GRACE SQ_SECOND

enum {
    MAX_CONNECTIONS = 8192,
    MAX_STRANGERS = 128, /* connections that have yet to say hello */
    FIRST_READ = 4096,
};

struct sq_connection {
    sq_service *service;
    sq_socket socket;
    sq_channel channel;
    bool is_stranger;
    sq_connection *next;
    sq_serving serving;
    sq_buffer in, out;
};

/* ---- One connection ---- */

/* Half of the process's descriptors are left to the store and the program. */
static unsigned most_connections(void)
{
    return (unsigned)sq_min(MAX_CONNECTIONS, sq_most_descriptors() / 2);
}

static bool admit(sq_connection *c, const sq_hello *hello, sq_welcome *welcome)
{
    sq_service *service = c->service;
    pthread_mutex_lock(&service->mutex);
    c->is_stranger = false;
    bool is_full = service->connection_count > most_connections();
    pthread_mutex_unlock(&service->mutex);
    if (hello->session != 0 && hello->session != welcome->session) {
        welcome->admission = SQ_OTHER_SESSION;
        return true;
    }
    unsigned most = (unsigned)sq_min(SQ_MAX_SLOTS + 1, most_connections() / 2);
    sq_status status = is_full ? SQ_REFUSED
                               : sq_census_admit(&service->census, hello->client, c->serving.slot,
                                                 most, &c->serving.peer, &(sq_call){0});
    welcome->admission = status == SQ_OK ? SQ_ADMITTED : SQ_TOO_MANY_CONNECTIONS;
    return status == SQ_OK || status == SQ_REFUSED;
}

static bool greet(sq_connection *c)
{
    sq_store *store = c->service->store;
    sq_hello hello;
    sq_welcome welcome = {sq_own_greeting(), .session = store->state.session.id,
                          .epoch = store->state.log.epoch,
                          .skew = sq_clock_skew(&store->engine.clock)};
    if (!sq_socket_receive_all(&c->socket, &hello.greeting, sizeof hello.greeting))
        return false;
    if (memcmp(&hello.greeting, &welcome.greeting, sizeof hello.greeting) != 0) {
        (void)sq_socket_send(&c->socket, &welcome.greeting, sizeof welcome.greeting);
        return false;
    }
    if (!sq_socket_receive_all(&c->socket, (char *)&hello + sizeof hello.greeting,
                               sizeof hello - sizeof hello.greeting) ||
        hello.slot > SQ_WAKE_UP_SLOT)
        return false;
    c->serving.slot = (uint32_t)hello.slot;
    return admit(c, &hello, &welcome) &&
           sq_socket_send(&c->socket, &welcome, sizeof welcome) == 0 && c->serving.peer;
}

/* Memory is taken as bytes arrive, and not as the head claims. */
static bool receive_request(sq_connection *c, sq_request_head *head)
{
    sq_buffer *in = &c->in;
    sq_buffer_reset(in);
    for (uint64_t wanted = sizeof *head; in->size < wanted;) {
        if (in->size == in->capacity && !sq_buffer_reserve(in, FIRST_READ))
            return false;
        size_t got = sq_channel_receive(&c->channel, sq_buffer_end(in), in->capacity - in->size);
        in->size += got;
        if (in->size >= sizeof *head) {
            memcpy(head, in->data, sizeof *head);
            wanted = head->size <= SQ_MAX_REQUEST ? sizeof *head + head->size : 0;
        }
        if (got == 0 || in->size > wanted)
            return false;
    }
    return true;
}

static void serve_requests(sq_connection *c)
{
    sq_request_head head = {0};
    while (receive_request(c, &head) && sq_buffer_reserve(&c->out, SQ_LEAST_REPLY)) {
        sq_serve(&c->serving, head, (sq_bytes){c->in.data + sizeof head, head.size}, &c->out);
        if (!sq_channel_send(&c->channel, c->out.data, c->out.size)) {
            sq_serving_take_back(&c->serving);
            return;
        }
        sq_buffer_reset(&c->out);
        if (head.verb == SQ_VERB_HAND_OVER)
            c->service->hand_over(c->service->context);
    }
}

static void end_connection(sq_connection *c)
{
    sq_service *service = c->service;
    if (c->serving.peer)
        sq_census_leave(&service->census, c->serving.peer, c->serving.slot);
    sq_channel_close(&c->channel);
    sq_serving_free(&c->serving);
    sq_buffer_free(&c->in);
    sq_buffer_free(&c->out);
    pthread_mutex_lock(&service->mutex);
    sq_connection **link = &service->connections;
    while (*link != c)
        link = &(*link)->next;
    *link = c->next;
    service->connection_count--;
    sq_private_close(&c->socket);
    if (c->serving.peer)
        sq_socket_wake(&service->wake_up[1]);
    free(c);
    pthread_cond_signal(&service->idle);
    pthread_mutex_unlock(&service->mutex);
}

static void *run_connection(void *argument)
{
    sq_connection *c = argument;
    bool is_admitted = greet(c);
    if (is_admitted && c->serving.slot == SQ_WAKE_UP_SLOT) {
        sq_peer_set_wake_up(c->serving.peer, &c->socket, true);
        (void)sq_socket_receive(&c->socket, &(char){0}, 1);
        sq_peer_set_wake_up(c->serving.peer, &c->socket, false);
    } else if (is_admitted && sq_channel_offer(&c->channel, &c->socket) == 0) {
        serve_requests(c);
    }
    end_connection(c);
    return NULL;
}

/* ---- Listening ---- */

/* A client that is dropped here, though it was only slow, connects again. */
static void drop_oldest_strangers(const sq_service *service)
{
    uint64_t strangers = 0, most = sq_min(MAX_STRANGERS, most_connections() / 4);
    for (const sq_connection *c = service->connections; c; c = c->next)
        if (c->is_stranger && ++strangers > most)
            sq_socket_shut(&c->socket);
}

static bool accept_one(sq_service *service)
{
    sq_connection *c = calloc(1, sizeof *c);
    pthread_t thread;
    if (!c || sq_socket_accept(&service->listener, &c->socket) != 0) {
        free(c);
        return false;
    }
    c->service = service;
    c->serving.catalog = &service->catalog;
    c->serving.census = &service->census;
    c->is_stranger = true;
    pthread_mutex_lock(&service->mutex);
    c->next = service->connections;
    service->connections = c;
    service->connection_count++;
    drop_oldest_strangers(service);
    pthread_mutex_unlock(&service->mutex);
    if (sq_thread_start(&thread, run_connection, c) != 0) {
        end_connection(c);
        return false;
    }
    pthread_detach(thread);
    return true;
}

static bool is_stopping(sq_service *service)
{
    pthread_mutex_lock(&service->mutex);
    bool stops = service->is_stopping;
    pthread_mutex_unlock(&service->mutex);
    return stops;
}

static void end_grace(sq_service *service)
{
    if (service->grace)
        (void)sq_demand_close(service->grace, &(sq_call){0});
    service->grace = NULL;
}

static void *run_listener(void *argument)
{
    sq_service *service = argument;
    int64_t grace_end = sq_steady_time() + GRACE;
    for (int64_t pause = FIRST_LOOK; !is_stopping(service);) {
        char signals[64];
        if (sq_steady_time() >= grace_end)
            end_grace(service);
        bool is_due_again = sq_census_take(&service->census) || service->grace;
        if (sq_sockets_await(&service->listener, &service->wake_up[0], is_due_again ? pause : -1) &&
            !accept_one(service))
            sq_sleep(SQ_MILLISECOND); /* as for want of a descriptor */
        bool has_news = sq_socket_receive(&service->wake_up[0], signals, sizeof signals) > 0;
        pause = has_news ? FIRST_LOOK : (int64_t)sq_min(2 * (uint64_t)pause, LAST_LOOK);
    }
    return NULL;
}

/* ---- Starting and stopping ---- */

/* Reservations are not logged, so a takeover finds those messages ready, and past their queues'
 * limits. This demand has them reserved again, until their consumers have had time to come back. */
static sq_status keep_reservations(sq_service *service, sq_call *call)
{
    const sq_queue_table *queues = &service->store->state.queues;
    return sq_demand_open(service->store, (sq_queue *const *)queues->items, queues->count,
                          SQ_MAX_RESERVED, &service->grace, call);
}

static sq_status prepare(sq_service *service, sq_call *call)
{
    sq_store *store = service->store;
    sq_status counted = sq_census_init(&service->census, store, service->directory, call);
    SQ_TRY(sq_catalog_init(&service->catalog, store, service->directory->page, call));
    SQ_TRY(counted);
    if (!store->state.is_shared)
        return SQ_OK;
    SQ_TRY(keep_reservations(service, call));
    SQ_TRY(sq_rules_restore(&service->catalog.rules, call));
    sq_demand_set_room(service->grace, 0);
    return SQ_OK;
}

sq_status sq_service_new(sq_store *store, const sq_directory *directory, void (*hand_over)(void *),
                         void *context, sq_service **made, sq_call *call)
{
    sq_service *service = calloc(1, sizeof *service);
    if (!service) {
        (void)sq_store_close(store, &(sq_call){0});
        return SQ_FAIL_MEMORY(call);
    }
    service->store = store;
    service->directory = directory;
    service->hand_over = hand_over;
    service->context = context;
    pthread_mutex_init(&service->mutex, NULL);
    sq_condition_init(&service->idle);
    sq_status status = prepare(service, call);
    if (status == SQ_OK) {
        *made = service;
        return SQ_OK;
    }
    (void)sq_service_stop(service, false, &(sq_call){0});
    sq_service_free(service);
    return status;
}

sq_status sq_service_start(sq_service *service, sq_call *call)
{
    SQ_TRY(sq_rules_start_routing(&service->catalog.rules, call));
    (void)sq_census_take(&service->census);
    int error = sq_socket_pair(service->wake_up);
    if (error == 0)
        error = sq_socket_listen(&service->listener, sq_address_of(service->directory));
    if (error == 0)
        error = sq_thread_start(&service->thread, run_listener, service);
    service->has_thread = error == 0;
    return error == 0 ? SQ_OK : sq_fail_os(call, error, "listen in", SQ_SHARED_DIRECTORY);
}

sq_status sq_service_expect_client(sq_service *service, sq_call *call)
{
    SQ_TRY(sq_census_share(&service->census, NULL, call));
    sq_socket_wake(&service->wake_up[1]);
    return SQ_OK;
}

sq_status sq_service_stop(sq_service *service, bool hands_over, sq_call *call)
{
    pthread_mutex_lock(&service->mutex);
    service->is_stopping = true;
    pthread_mutex_unlock(&service->mutex);
    if (service->has_thread) {
        sq_socket_wake(&service->wake_up[1]);
        pthread_join(service->thread, NULL);
    }
    sq_socket_unlisten(&service->listener, sq_address_of(service->directory));
    pthread_mutex_lock(&service->mutex);
    for (const sq_connection *c = service->connections; c; c = c->next)
        sq_socket_shut(&c->socket);
    pthread_mutex_unlock(&service->mutex);
    sq_status status = hands_over ? sq_store_hand_over(service->store, call)
                                  : sq_store_close(service->store, call);
    pthread_mutex_lock(&service->mutex);
    while (service->connections)
        pthread_cond_wait(&service->idle, &service->mutex);
    pthread_mutex_unlock(&service->mutex);
    return status;
}

void sq_service_free(sq_service *service)
{
    end_grace(service);
    sq_census_free(&service->census);
    sq_catalog_free(&service->catalog);
    sq_private_close(&service->wake_up[0]);
    sq_private_close(&service->wake_up[1]);
    pthread_cond_destroy(&service->idle);
    pthread_mutex_destroy(&service->mutex);
    free(service);
}
