"""The Cython sources use only what CPython's C API manual documents."""

import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "src/spillq"
SOURCES = sorted(file for file in PACKAGE.rglob("*") if file.suffix in (".pyx", ".pxd", ".pxi"))

# Add a name only if https://docs.python.org/3/c-api/ has it for every supported version. The
# structs of objects, such as PyTypeObject, stay out: with them a ready type can be patched.
DOCUMENTED = """
    PYGEN_ERROR PYGEN_NEXT PYGEN_RETURN PyIter_Send PySendResult
    PyBUF_SIMPLE PyBuffer_FillInfo PyBuffer_IsContiguous PyBuffer_Release PyObject_GetBuffer
    Py_buffer PyMemoryView_GET_BUFFER
    PyByteArray_AS_STRING PyByteArray_FromStringAndSize PyByteArray_GET_SIZE PyByteArray_Resize
    PyCapsule_New
    PyBytes_AS_STRING PyBytes_FromStringAndSize PyBytes_GET_SIZE
    PyUnicode_AsUTF8AndSize PyUnicode_DecodeUTF8
    PyErr_CheckSignals PyErr_Clear PyErr_Restore PyErr_WarnEx
    PyEval_RestoreThread PyEval_SaveThread PyThreadState Py_AddPendingCall
    PyMem_Free PyMem_Malloc
    PyObject Py_REFCNT Py_XDECREF Py_XINCREF Py_ssize_t
    PyDescr_NewMember PyMemberDef PyObject_Vectorcall
    PyCFunction PyDescr_NewMethod PyMethodDef
    PyType_FromSpecWithBases PyType_Slot PyType_Spec Py_TPFLAGS_DEFAULT Py_TPFLAGS_IMMUTABLETYPE
    Py_GIL_DISABLED Py_am_send Py_tp_iternext
"""
CPYTHON_NAME = r"\b_*(?:Py[A-Z_]|PY[A-Z_]|[Pp]yx_)\w*"  # Cython's own internals too
STRUCT_FIELD = r"\b(?:tp|am|nb|mp|bf|ob|ml)_[a-z]\w*"
PRIVATE_HEADER = r"\bpycore_\w+|\b(?:internal|cpython)/\w+\.h"
INTERFACE = re.compile(f"{CPYTHON_NAME}|{STRUCT_FIELD}|{PRIVATE_HEADER}")


def undocumented(text):
    code = re.sub(r"(?ms)(?:^|(?<=\s))# [^\n]*|/\*.*?\*/", "", text)
    return set(INTERFACE.findall(code)) - set(DOCUMENTED.split())


def test_the_binding_names_only_documented_interfaces():
    found = {file.name: undocumented(file.read_text("utf-8")) for file in SOURCES}
    assert {"_core.pyx", "_codec.pyx", "awaitables.pxi"} <= found.keys()
    assert {name: names for name, names in found.items() if names} == {}


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("_PyGen_SetStopIterationValue(result)", {"_PyGen_SetStopIterationValue"}),
        ("#define dict_of(type) ((PyTypeObject *)type)->tp_dict", {"PyTypeObject", "tp_dict"}),
        ("kind->tp_as_async->am_send = send;", {"tp_as_async", "am_send"}),
        ("method.ml_meth = shortcut", {"ml_meth"}),
        ("((PyStopIterationObject *)stop)->value = result;", {"PyStopIterationObject"}),
        ("__Pyx_Raise(error)", {"__Pyx_Raise"}),
        ('cdef extern from "internal/pycore_frame.h":', {"internal/pycore_frame.h"}),
        ("PyType_Slot(Py_am_send, send)  # sets am_send", set()),
    ],
)
def test_the_check_tells_private_interfaces_from_documented_ones(line, names):
    assert undocumented(line) == names
