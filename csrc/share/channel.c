#include "share/channel.h"

#include <errno.h>

#include "base/call.h"
#include "os/shared_memory.h"

#define RING_SIZE SQ_CHANNEL_RING_SIZE
#define PIECE (RING_SIZE / 2) /* so that both ends copy a long message at the same time */

/* ---- Opening and closing ---- */

static int map(sq_channel *channel, const sq_socket *socket, const sq_private *file, bool is_owner)
{
    void *start;
    int error = sq_shared_memory_map(file, sizeof(sq_channel_memory), &start);
    if (error != 0)
        return error;
    sq_channel_memory *memory = start;
    *channel = (sq_channel){socket, memory, .in = is_owner ? &memory->requests : &memory->replies,
                            .out = is_owner ? &memory->replies : &memory->requests};
    return 0;
}

int sq_channel_offer(sq_channel *channel, const sq_socket *socket)
{
    sq_private file = {0};
    int error = sq_shared_memory_make(&file, sizeof(sq_channel_memory));
    if (error == 0)
        error = map(channel, socket, &file, true);
    bool is_sent = sq_socket_send_descriptor(socket, &file, error);
    sq_private_close(&file);
    return error != 0 || is_sent ? error : EPIPE;
}

int sq_channel_accept(sq_channel *channel, const sq_socket *socket)
{
    sq_private file = {0};
    int error = sq_socket_receive_descriptor(socket, &file);
    if (error == 0)
        error = map(channel, socket, &file, false);
    sq_private_close(&file);
    return error;
}

void sq_channel_close(sq_channel *channel)
{
    if (channel->memory)
        sq_shared_memory_unmap(channel->memory, sizeof *channel->memory);
    *channel = (sq_channel){0};
}

/* ---- Waiting. Whoever clears `is_awaited` decides whether a byte is sent, and an end that is due
 * one goes no further without it. So if that byte cannot be sent, the news was never used. ---- */

static bool announce(const sq_channel *channel, sq_progress *own, uint64_t bytes)
{
    atomic_store(&own->bytes, bytes);
    return !atomic_load(&own->is_awaited) || !atomic_exchange(&own->is_awaited, false) ||
           sq_socket_send(channel->socket, "!", 1) == 0;
}

/* Returns once the other end may have got past `old`. False if it has gone. */
static bool await(sq_channel *channel, sq_progress *other, uint64_t old)
{
    if (sq_poll_for_change(&channel->poller, &other->bytes, old))
        return true;
    atomic_store(&other->is_awaited, true);
    if (atomic_load(&other->bytes) != old && atomic_exchange(&other->is_awaited, false))
        return true;
    return sq_socket_receive(channel->socket, &(char){0}, 1) == 1;
}

/* ---- Bytes. A piece never goes round the end of its ring. ---- */

static size_t piece_at(uint64_t position, uint64_t available, size_t wanted)
{
    return sq_min(sq_min(available, wanted), sq_min(PIECE, RING_SIZE - position % RING_SIZE));
}

/* Returns how much, or 0 if there will be none. */
static uint64_t await_room(sq_channel *channel)
{
    sq_progress *read = &channel->out->read;
    while (channel->sent - channel->seen_read == RING_SIZE) {
        uint64_t old = channel->seen_read;
        channel->seen_read = atomic_load_explicit(&read->bytes, memory_order_acquire);
        if (channel->seen_read == old && !await(channel, read, old))
            return 0;
    }
    uint64_t unread = channel->sent - channel->seen_read;
    return unread < RING_SIZE ? RING_SIZE - unread : 0;
}

bool sq_channel_send(sq_channel *channel, const void *data, size_t size)
{
    sq_channel_ring *ring = channel->out;
    for (size_t done = 0, piece; done < size; done += piece) {
        piece = piece_at(channel->sent, await_room(channel), size - done);
        memcpy(ring->bytes + channel->sent % RING_SIZE, (const uint8_t *)data + done, piece);
        channel->sent += piece;
        if (piece == 0 || !announce(channel, &ring->written, channel->sent))
            return false;
    }
    return true;
}

size_t sq_channel_receive(sq_channel *channel, void *data, size_t size)
{
    sq_channel_ring *ring = channel->in;
    uint64_t written;
    while ((written = atomic_load_explicit(&ring->written.bytes, memory_order_acquire)) ==
           channel->received)
        if (!await(channel, &ring->written, written))
            return 0;
    uint64_t unread = written - channel->received;
    size_t piece = unread <= RING_SIZE ? piece_at(channel->received, unread, size) : 0;
    memcpy(data, ring->bytes + channel->received % RING_SIZE, piece);
    channel->received += piece;
    return announce(channel, &ring->read, channel->received) ? piece : 0;
}
