/* An extension on spillq's C interface. docs/c-interface.md says how to build it.
 *
 * relay.forward(queue, store, exchange, routing_key) publishes a batch of a queue's messages again,
 * and returns how many it has moved. Those that no queue takes stay where they were. */
#include <Python.h>

#include "spillq_batch.h"

enum {
    BATCH = 256
};

static const sq_batch_api *spillq;

static int describe(PyObject *batch, size_t count, sq_batch_message common,
                    sq_batch_message *messages, sq_batch_receipt *receipts)
{
    for (size_t i = 0; i < count; i++) {
        sq_batch_delivery delivery;
        if (spillq->read(batch, i, &delivery) < 0)
            return -1;
        receipts[i] = delivery.receipt;
        messages[i] = common;
        messages[i].body = delivery.body;
        messages[i].properties = delivery.properties;
        messages[i].priority = delivery.priority;
    }
    return 0;
}

/* Acks those that a queue has accepted, and requeues the rest. */
static PyObject *settle(PyObject *queue, size_t count, const sq_batch_message *messages,
                        const sq_batch_receipt *receipts)
{
    sq_batch_receipt moved[BATCH], kept[BATCH];
    size_t moved_count = 0, kept_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (messages[i].accepted > 0)
            moved[moved_count++] = receipts[i];
        else
            kept[kept_count++] = receipts[i];
    }
    if (spillq->settle(queue, SQ_BATCH_ACK, moved, moved_count) < 0 ||
        spillq->settle(queue, SQ_BATCH_REQUEUE, kept, kept_count) < 0)
        return NULL;
    return PyLong_FromSize_t(moved_count);
}

static PyObject *forward(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *queue, *store;
    const char *exchange, *key;
    if (!PyArg_ParseTuple(arguments, "OOss", &queue, &store, &exchange, &key))
        return NULL;
    PyObject *batch = spillq->fetch(queue, BATCH, UINT64_MAX, 0);
    if (!batch)
        return NULL;

    sq_batch_message messages[BATCH];
    sq_batch_receipt receipts[BATCH];
    const sq_batch_message common = {.exchange = {exchange, strlen(exchange)},
                                     .routing_key = {key, strlen(key)},
                                     .ttl = SQ_BATCH_NO_TTL,
                                     .persistent = true};
    size_t count = (size_t)PyObject_Length(batch), done = 0;
    PyObject *result = NULL;
    if (describe(batch, count, common, messages, receipts) == 0) {
        /* Whatever has become of the publish, each delivery is settled before its error is raised.
         */
        PyObject *kind, *error, *traceback;
        (void)spillq->publish(store, messages, count, &done);
        PyErr_Fetch(&kind, &error, &traceback);
        result = settle(queue, count, messages, receipts);
        if (kind) {
            Py_CLEAR(result);
            PyErr_Restore(kind, error, traceback);
        }
    }
    Py_DECREF(batch);
    return result;
}

static PyMethodDef functions[] = {{"forward", forward, METH_VARARGS, NULL}, {0}};
static PyModuleDef_Slot slots[] = {
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0},
};
static PyModuleDef relay = {PyModuleDef_HEAD_INIT, .m_name = "relay", .m_methods = functions,
                            .m_slots = slots};

PyMODINIT_FUNC PyInit_relay(void)
{
    spillq = sq_batch_import();
    return spillq ? PyModuleDef_Init(&relay) : NULL;
}
