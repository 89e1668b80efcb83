# cython: language_level=3, auto_pickle=False, annotation_typing=False
# cython: freethreading_compatible=True
# cython: autotestdict=False, binding=False
"""The server's compiled part: frames from bytes and to bytes, and messages to and from the store.

A message's properties are checked, and kept as they came. The store is reached through its C
interface alone.
"""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytearray cimport (
    PyByteArray_AS_STRING, PyByteArray_FromStringAndSize, PyByteArray_GET_SIZE,
)
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.stdint cimport (
    SIZE_MAX, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)
from libc.string cimport memcmp, memcpy, memmove, memset

from spillq import NotFoundError, StaleDeliveryError
from spillq.amqp._wire import arguments as limits
from spillq.amqp._wire.faults import ConnectionFault, Fault, Reply, precondition_failed, unsupported
from spillq.amqp._wire.methods import Method
from spillq.amqp._wire.tables import Timestamp

cdef extern from "Python.h":
    int PyByteArray_Resize(object array, Py_ssize_t size) except -1

cdef enum:
    FRAME_METHOD = 1
    FRAME_HEADER = 2
    FRAME_BODY = 3
    FRAME_HEARTBEAT = 8
    FRAME_END = 0xCE
    FRAME_HEAD_SIZE = 7  # its type, channel and length
    FRAME_OVERHEAD = 8
    CLASS_BASIC = 60
    ACK_SIZE = 9  # the arguments of a basic.ack

GREETING = b"AMQP\x00\x00\x09\x01"

include "../_core_parts/batch_native.pxi"

cdef const sq_batch_api *spillq_api = sq_batch_import()

include "_codec_parts/cursor.pxi"
include "_codec_parts/tables.pxi"
include "_codec_parts/properties.pxi"
include "_codec_parts/message.pxi"
include "_codec_parts/publishes.pxi"
include "_codec_parts/reader.pxi"
include "_codec_parts/deliveries.pxi"
include "_codec_parts/writer.pxi"
include "_codec_parts/unacked.pxi"
