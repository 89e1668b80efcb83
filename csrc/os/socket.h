/* Unix stream sockets in a directory. Each function that returns an int returns an errno, or 0. */
#ifndef SQ_SOCKET_H
#define SQ_SOCKET_H

#include <stddef.h>
#include <stdint.h>

#include "os/private.h"

typedef sq_private sq_socket;

/* `path` is that of the directory. It is used only where no short path leads to a descriptor. */
typedef struct sq_address {
    int directory;
    const char *path, *name;
} sq_address;

/* It takes the place of any that is there. */
int sq_socket_listen(sq_socket *listener, sq_address address);
void sq_socket_unlisten(sq_socket *listener, sq_address address);

/* EWOULDBLOCK if nobody is waiting. */
int sq_socket_accept(const sq_socket *listener, sq_socket *accepted);

/* ECONNREFUSED if nobody listens. */
int sq_socket_connect(sq_socket *socket, sq_address address);

/* Two that are connected to each other. */
int sq_socket_pair(sq_socket pair[2]);

/* Sends all of it. */
int sq_socket_send(const sq_socket *socket, const void *data, size_t size);

/* Sends a byte to wake the reader, unless that has others yet to read. It never waits. */
void sq_socket_wake(const sq_socket *socket);

/* Waits for at least a byte, and returns how many. 0 is the end, or an error. */
size_t sq_socket_receive(const sq_socket *socket, void *data, size_t size);

/* Whether it got exactly so many. */
bool sq_socket_receive_all(const sq_socket *socket, void *data, size_t size);

/* One byte, with a copy of the descriptor; or if `error` is not 0, with that in its place. The
 * second returns that error, or EPIPE at the end of the stream. */
bool sq_socket_send_descriptor(const sq_socket *socket, const sq_private *file, int error);
int sq_socket_receive_descriptor(const sq_socket *socket, sq_private *file);

/* Waits until either can be read, or for `timeout`, which is negative for no limit. Returns whether
 * the first can. */
bool sq_sockets_await(const sq_socket *first, const sq_socket *second, int64_t timeout);

/* Ends every wait on it, in any thread. It need not be open. */
void sq_socket_shut(const sq_socket *socket);

#endif
