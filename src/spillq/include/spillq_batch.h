/* Publishing, fetching and settling in batches, from a CPython extension, with no Python object for
 * a message. docs/c-interface.md is the manual.
 *
 * Include this after Python.h, and link with nothing. Call each function with the GIL held. It may
 * drop the GIL while it waits for the disk, so what it was given must stay as it is until it
 * returns. It fails by returning -1 or NULL, with the exception that the Python API would raise.
 *
 * A later version only adds functions to the end of the table, and changes no structure. */
#ifndef SPILLQ_BATCH_H
#define SPILLQ_BATCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SQ_BATCH_VERSION 1
#define SQ_BATCH_CAPSULE "spillq._core._batch_api"
#define SQ_BATCH_NO_TTL INT64_MAX

typedef struct sq_span {
    const char *data; /* NULL for something that is absent */
    size_t size;
} sq_span;

typedef struct sq_batch_message {
    sq_span exchange, routing_key; /* UTF-8 */
    sq_span body, properties;
    /* The fields of an AMQP 0-9-1 table, without the length before them. They must lie within
     * `properties`, so that they are stored once. */
    sq_span headers;
    int64_t ttl; /* in microseconds, or SQ_BATCH_NO_TTL */
    int32_t priority;
    bool persistent;
    /* Set by `publish`: */
    uint64_t id;
    size_t accepted, rejected; /* queues */
} sq_batch_message;

/* Names one delivery to the queue that made it. It may be copied, and needs no release. */
typedef struct sq_batch_receipt {
    uint64_t id;
    uint64_t opaque;
} sq_batch_receipt;

/* The spans are good until the batch is freed, or this delivery is taken from it. */
typedef struct sq_batch_delivery {
    sq_batch_receipt receipt;
    sq_span exchange, routing_key; /* absent for a dead letter: `take` gives them, and its deaths */
    sq_span body;                  /* absent, but with its size, if it was left in the store */
    sq_span properties;
    int32_t priority;
    bool redelivered, is_dead_letter;
} sq_batch_delivery;

typedef enum sq_batch_settlement {
    SQ_BATCH_ACK,
    SQ_BATCH_REJECT,
    SQ_BATCH_REQUEUE,
} sq_batch_settlement;

/* `store` is a spillq.Store or Namespace, and `queue` is a spillq.Queue. Under asyncio, each is
 * what `run_batch` passes to its function. */
typedef struct sq_batch_api {
    unsigned version;

    /* Routes and stores the messages from `*done` up to `count`, in order, and advances `*done`
     * past each. A queue that is full refuses that message alone. After an error, `*done` is at the
     * message that caused it, which has not been stored. Under asyncio it may also succeed with
     * messages left, for the next `run_batch`. */
    int (*publish)(PyObject *store, sq_batch_message *messages, size_t count, size_t *done);

    /* As Queue.fetch_many with no timeout. A `stream_from` of 0 loads every body. Returns a new
     * reference to a batch, whose length PyObject_Length gives. */
    PyObject *(*fetch)(PyObject *queue, size_t count, uint64_t max_bytes, uint64_t stream_from);

    int (*read)(PyObject *batch, size_t index, sq_batch_delivery *delivery);

    /* Moves a message's payload into a new spillq.Delivery, for what only that can do. */
    PyObject *(*take)(PyObject *batch, size_t index);

    /* Settles all of the deliveries, or none if one is stale. */
    int (*settle)(PyObject *queue, sq_batch_settlement how, const sq_batch_receipt *receipts,
                  size_t count);

    /* A new spillq.Delivery with no payload, for a transaction to ack. */
    PyObject *(*delivery_of)(PyObject *queue, sq_batch_receipt receipt);
} sq_batch_api;

/* Call it once, when the extension is imported. The table lasts as long as the process. */
static inline const sq_batch_api *sq_batch_import(void)
{
    const sq_batch_api *api = (const sq_batch_api *)PyCapsule_Import(SQ_BATCH_CAPSULE, 0);
    if (api && api->version < SQ_BATCH_VERSION) {
        PyErr_Format(PyExc_ImportError,
                     "spillq has version %u of its C interface, and %d is needed", api->version,
                     SQ_BATCH_VERSION);
        return NULL;
    }
    return api;
}

#endif
