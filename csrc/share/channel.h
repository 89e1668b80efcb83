/* A stream of bytes each way between a client and the owner, through two rings in shared memory.
 *
 * While calls follow each other closely, neither end sleeps or sends anything on the socket. An end
 * that has to wait for longer says so in the ring, and sleeps on the socket until the other sends a
 * byte. The socket is also what tells that the other end has gone.
 *
 * Neither end trusts the memory. Each keeps its own positions, and copies bytes out before it looks
 * at them. One thread at a time may use an end. */
#ifndef SQ_CHANNEL_H
#define SQ_CHANNEL_H

#include "os/polling.h"
#include "os/socket.h"

#define SQ_CHANNEL_RING_SIZE (UINT64_C(64) << 10)

/* How far one end has got in a ring. The other sets `is_awaited` before it sleeps. */
typedef struct sq_progress {
    _Alignas(64) _Atomic uint64_t bytes;
    _Atomic uint32_t is_awaited;
} sq_progress;

typedef struct sq_channel_ring {
    sq_progress written, read;
    uint8_t bytes[SQ_CHANNEL_RING_SIZE];
} sq_channel_ring;

typedef struct sq_channel_memory {
    sq_channel_ring requests, replies;
} sq_channel_memory;

/* All zeros when closed. */
typedef struct sq_channel {
    const sq_socket *socket;
    sq_channel_memory *memory;
    sq_channel_ring *in, *out;
    uint64_t received, sent;
    uint64_t seen_read; /* of what it has sent, when it last looked */
    sq_poller poller;
} sq_channel;

/* The owner makes the memory and sends it, and the client receives it. Each returns an errno, which
 * is EPIPE if the other end has gone. The socket must outlast the channel. */
int sq_channel_offer(sq_channel *channel, const sq_socket *socket);
int sq_channel_accept(sq_channel *channel, const sq_socket *socket);

/* It need not be open. */
void sq_channel_close(sq_channel *channel);

/* Sends all of it. After false, the other end will never have received the last of it. */
bool sq_channel_send(sq_channel *channel, const void *data, size_t size);

/* Waits for at least a byte, and returns how many. 0 is the end, or a ring that makes no sense. */
size_t sq_channel_receive(sq_channel *channel, void *data, size_t size);

#endif
