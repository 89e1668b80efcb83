#include "share/requests.h"

#include <stdlib.h>

enum {
    FIRST_READ = 4096
};

/* ---- Links ---- */

static sq_status take_link(sq_member *m, bool is_leaving, sq_link **taken, sq_call *call)
{
    while (!m->idle_links && m->link_count == SQ_MAX_SLOTS && !m->is_closed)
        pthread_cond_wait(&m->changed, &m->mutex);
    if (m->is_closed && !is_leaving)
        return sq_fail_as_closed(call);
    sq_link *link = m->idle_links;
    if (link) {
        m->idle_links = link->next_idle;
    } else {
        link = calloc(1, sizeof *link);
        if (!link)
            return SQ_FAIL_MEMORY(call);
        link->slot = m->link_count++;
        link->next = m->links;
        m->links = link;
    }
    m->busy_links++;
    *taken = link;
    return SQ_OK;
}

static bool is_leaving(const sq_rpc *rpc)
{
    return rpc->request.verb == SQ_VERB_LEAVE;
}

/* What a fetch takes as the store closes is released with all else that its process holds. */
static bool only_waits(const sq_request_head *request)
{
    return request->verb == SQ_VERB_FETCH || request->verb == SQ_VERB_WAIT_CONFIRMED;
}

sq_status sq_rpc_begin(sq_rpc *rpc, sq_call *call)
{
    sq_member *m = rpc->member;
    sq_blocking(call);
    pthread_mutex_lock(&m->mutex);
    sq_status status = take_link(m, is_leaving(rpc), &rpc->link, call);
    if (status == SQ_OK)
        rpc->link->is_waiting = only_waits(&rpc->request);
    pthread_mutex_unlock(&m->mutex);
    SQ_TRY(status);
    rpc->out = &rpc->link->out;
    SQ_PUT_VALUE(rpc->out, &rpc->request);
    return SQ_OK;
}

void sq_rpc_end(sq_rpc *rpc)
{
    sq_member *m = rpc->member;
    sq_link *link = rpc->link;
    sq_buffer_reset(&link->out);
    sq_buffer_reset(&link->in);
    pthread_mutex_lock(&m->mutex);
    link->is_waiting = false;
    link->next_idle = m->idle_links;
    m->idle_links = link;
    if (m->busy_links-- == SQ_MAX_SLOTS || m->is_closed)
        pthread_cond_broadcast(&m->changed);
    pthread_mutex_unlock(&m->mutex);
}

void sq_rpc_await_all(sq_member *m)
{
    pthread_mutex_lock(&m->mutex);
    for (const sq_link *link = m->links; link; link = link->next)
        if (link->is_waiting)
            sq_socket_shut(&link->socket);
    pthread_cond_broadcast(&m->changed);
    while (m->busy_links > 0)
        pthread_cond_wait(&m->changed, &m->mutex);
    pthread_mutex_unlock(&m->mutex);
}

void sq_rpc_disconnect_all(sq_member *m)
{
    for (sq_link *link = m->links; link; link = link->next)
        sq_member_disconnect(m, link);
}

/* ---- One attempt. Each leaves the reply in the link, or is SQ_WOULD_BLOCK if there is none. ----
 */

static sq_status serve_here(sq_rpc *rpc, sq_service *service)
{
    sq_link *link = rpc->link;
    link->serving.catalog = &service->catalog;
    link->serving.census = &service->census;
    link->serving.peer = service->census.own;
    link->serving.slot = link->slot;
    sq_serve(&link->serving, rpc->request,
             (sq_bytes){link->out.data + sizeof rpc->request, rpc->request.size}, &link->in);
    memcpy(&rpc->reply, link->in.data, sizeof rpc->reply);
    return SQ_OK;
}

static sq_status ask_owner(sq_rpc *rpc, sq_call *call)
{
    sq_link *link = rpc->link;
    sq_buffer *in = &link->in;
    memcpy(link->out.data, &rpc->request, sizeof rpc->request);
    if (!sq_channel_send(&link->channel, link->out.data, link->out.size))
        return SQ_WOULD_BLOCK;
    in->size = 0;
    for (uint64_t wanted = sizeof rpc->reply; in->size < wanted;) {
        if (!sq_buffer_reserve(in, wanted - in->size))
            return SQ_FAIL_MEMORY(call);
        size_t got = sq_channel_receive(&link->channel, sq_buffer_end(in), in->capacity - in->size);
        if (got == 0)
            return SQ_WOULD_BLOCK;
        in->size += got;
        if (in->size >= sizeof rpc->reply) {
            memcpy(&rpc->reply, in->data, sizeof rpc->reply);
            wanted = sizeof rpc->reply + rpc->reply.size;
        }
    }
    return SQ_OK;
}

/* An owner that lives drops a connection only for want of memory. If the call were sent to it again
 * while it is still making it, the call would have its effect twice. */
static sq_status attempt(sq_rpc *rpc, uint64_t *asked_epoch, sq_call *call)
{
    sq_member *m = rpc->member;
    sq_link *link = rpc->link;
    sq_service *service;
    while (!(service = sq_member_borrow_service(m)) && !link->socket.is_open)
        SQ_TRY(sq_member_reach_owner(m, link, is_leaving(rpc), call));
    if (service) {
        sq_status status = serve_here(rpc, service);
        sq_member_return_service(m);
        return status;
    }
    if (link->epoch == *asked_epoch && !is_leaving(rpc))
        return SQ_FAIL(call, SQ_FAILED, "the process that runs the store has dropped a call");
    *asked_epoch = link->epoch;
    sq_status status = ask_owner(rpc, call);
    if (status != SQ_OK || rpc->reply.status == SQ_CLOSED)
        sq_member_disconnect(m, link);
    return status;
}

static sq_status read_reply(sq_rpc *rpc, sq_call *call)
{
    const sq_buffer *in = &rpc->link->in;
    sq_status status = (sq_status)rpc->reply.status;
    size_t error_size = status == SQ_OK ? 0 : SQ_ERROR_SIZE;
    if (rpc->reply.status > SQ_STALE || rpc->reply.size < error_size)
        return SQ_FAIL(call, SQ_FAILED, "a reply from the store's owner makes no sense");
    rpc->in = sq_parse(in->data + sizeof rpc->reply, rpc->reply.size - error_size);
    memcpy((char *)call + offsetof(sq_call, os_error),
           in->data + sizeof rpc->reply + rpc->reply.size - error_size, error_size);
    call->unfinished |= (rpc->reply.flags & SQ_UNFINISHED) != 0;
    call->has_notices |= (rpc->reply.flags & SQ_HAS_NEW_NOTICES) != 0;
    call->moved_letters |= (rpc->reply.flags & SQ_MOVED_LETTERS) != 0;
    call->retry_after = rpc->reply.retry_after;
    return status;
}

sq_status sq_rpc_send(sq_rpc *rpc, sq_call *call)
{
    sq_member *m = rpc->member;
    sq_request_head *request = &rpc->request;
    if (rpc->out->failed || !sq_buffer_reserve(&rpc->link->in, FIRST_READ))
        return SQ_FAIL_MEMORY(call);
    request->size = rpc->out->size - sizeof *request;
    if (request->size > SQ_MAX_REQUEST)
        return SQ_FAIL(call, SQ_INVALID, "one call can store at most 2 GiB: split the batch");
    request->call = ++m->calls;
    request->flags =
        (call->non_blocking ? SQ_NON_BLOCKING : 0) | (m->config.sync_always ? SQ_SYNC_ALWAYS : 0);
    for (uint64_t asked_epoch = 0;; request->flags |= SQ_SENT_BEFORE) {
        sq_status status = attempt(rpc, &asked_epoch, call);
        if (status == SQ_OK && rpc->reply.status != SQ_CLOSED)
            return read_reply(rpc, call);
        if (status != SQ_OK && status != SQ_WOULD_BLOCK)
            return status;
        if (m->is_closed && only_waits(request))
            return sq_fail_as_closed(call);
    }
}

sq_status sq_rpc_call(sq_rpc *rpc, sq_bytes data, void *result, size_t result_size, sq_call *call)
{
    SQ_TRY(sq_rpc_begin(rpc, call));
    sq_put_bytes(rpc->out, data.data, data.size);
    sq_status status = sq_rpc_send(rpc, call);
    if (status == SQ_OK && result)
        sq_get_copy(&rpc->in, result, result_size);
    sq_rpc_end(rpc);
    return status;
}
