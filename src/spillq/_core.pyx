# cython: language_level=3, auto_pickle=False, annotation_typing=False
# cython: freethreading_compatible=True
# cython: autotestdict=False
# cython: binding=False, embedsignature=True, embedsignature.format=clinic
"""The binding of the C core. The hot calls of Queue and Delivery run no Python frame."""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo, PyBuffer_IsContiguous
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.exc cimport PyErr_CheckSignals, PyErr_Clear
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_New
from cpython.pystate cimport PyThreadState
from cpython.ref cimport Py_XDECREF, Py_XINCREF
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.math cimport INFINITY, isnan, llround
from libc.stdint cimport (
    INT32_MAX, INT32_MIN, SIZE_MAX, UINT64_MAX, int32_t, int64_t, uint8_t, uint32_t, uint64_t,
)
from libc.stdlib cimport free
from libc.string cimport memcpy, memmove, memset
from posix.unistd cimport write

from spillq._native cimport *

import datetime
import logging
import numbers
import operator
import os
import sys
import threading
from collections.abc import Mapping
from functools import partial
from hashlib import blake2b
from itertools import islice
from time import monotonic
from types import MappingProxyType

import msgspec

from spillq._data import _errors, _facts, _history
from spillq._data._reports import QueueStats, Stages, StoreStats, Waits

include "_core_parts/calls.pxi"
include "_core_parts/non_blocking.pxi"
include "_core_parts/arguments.pxi"
include "_core_parts/clock.pxi"
include "_core_parts/router_native.pxi"
include "_core_parts/shared_native.pxi"
include "_core_parts/replica_native.pxi"
include "_core_parts/names.pxi"
include "_core_parts/envelope.pxi"
include "_core_parts/keys.pxi"
include "_core_parts/outgoing.pxi"
include "_core_parts/origin.pxi"
include "_core_parts/delivery.pxi"
include "_core_parts/route.pxi"
include "_core_parts/router.pxi"
include "_core_parts/notices.pxi"
include "_core_parts/engine.pxi"
include "_core_parts/demand.pxi"
include "_core_parts/queue_handle.pxi"
include "_core_parts/posting.pxi"
include "_core_parts/enqueue.pxi"
include "_core_parts/fetch.pxi"
include "_core_parts/settle.pxi"
include "_core_parts/short_cut.pxi"
include "_core_parts/lookup.pxi"
include "_core_parts/stats.pxi"
include "_core_parts/queue.pxi"
include "_core_parts/declaring.pxi"
include "_core_parts/sharing.pxi"
include "_core_parts/publishing.pxi"
include "_core_parts/transaction.pxi"
include "_core_parts/batch_native.pxi"
include "_core_parts/batch_publishing.pxi"
include "_core_parts/batch_api.pxi"
include "_core_parts/table.pxi"
include "_core_parts/dead_letters.pxi"
include "_core_parts/watches.pxi"
include "_core_parts/awaitables.pxi"
include "_core_parts/paging.pxi"
include "_core_parts/replica.pxi"
include "_core_parts/inspect_native.pxi"
include "_core_parts/inspect.pxi"
include "_core_parts/inspect_following.pxi"
include "_core_parts/inspect_restore.pxi"
