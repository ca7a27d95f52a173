"""Loads libkcache.so, and declares the parts of kcache.h that the module uses."""

from __future__ import annotations

import ctypes
import os
from ctypes import c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

from . import _layout
from ._errors import Error, code_of

OUTPUTS = {"cubin": 1, "ptx": 2, "ltoir": 3}
PATH_MODES = {"auto": 0, "portable": 1, "exact": 2}
CANCELLED = 12
SERVED = ("local", "hit", "compiled", "joined")
INPUT_PTX, INPUT_ANY = 2, 10

CancelCallback = ctypes.CFUNCTYPE(c_int, c_void_p)


class ClientOptions(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        ("socket", c_char_p),
        ("no_fallback", c_int),
        ("start_daemon", c_int),
        ("memo_capacity", c_size_t),
        ("timeout_milliseconds", c_uint64),
        ("log", c_void_p),
        ("log_context", c_void_p),
        ("should_cancel", CancelCallback),
        ("cancel_context", c_void_p),
    ]


class NamedBytes(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("data", c_char_p), ("size", c_size_t)]


class Entry(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        ("files", ctypes.POINTER(NamedBytes)),
        ("file_count", c_size_t),
        ("label", c_char_p),
        ("replaces", c_int),
        ("build_milliseconds", c_uint64),
    ]


class BuildRequest(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        ("tool", c_char_p),
        ("key", c_char_p),
        ("key_size", c_size_t),
        ("name", c_char_p),
        ("never_waits", c_int),
        ("key_parts", ctypes.POINTER(NamedBytes)),
        ("key_part_count", c_size_t),
    ]


def _find_prefix() -> str:
    """Returns the nearest folder above the module that has the library."""
    folder = os.path.realpath(__file__)
    while folder != "/":
        folder = os.path.dirname(folder)
        if os.path.exists(os.path.join(folder, _layout.LIB_FOLDER, "libkcache.so.1")):
            return folder
    raise ImportError(
        f"kcache is incomplete: no folder above {__file__} has {_layout.LIB_FOLDER}/libkcache.so.1"
    )


_prefix = _find_prefix()
_path = os.path.join(_prefix, _layout.LIB_FOLDER, "libkcache.so.1")
CACHECTL = os.path.join(_prefix, _layout.BIN_FOLDER, "cachectl")

# Calls through the first release the GIL. Those through the second keep it, which is quicker.
_waiting_calls = ctypes.CDLL(_path)
_quick_calls = ctypes.PyDLL(_path)


def _declare(name: str, *parameters: Any, returns: Any = c_int, waits: bool = False) -> Any:
    function = (_waiting_calls if waits else _quick_calls)["kcache_" + name]
    function.argtypes = parameters
    function.restype = returns
    return function


_last_error = _declare("last_error", returns=c_char_p)
_version = _declare("version", returns=c_char_p)
client_create = _declare("client_create", c_void_p, c_void_p)
client_release = _declare("client_release", c_void_p, returns=None)

source_create = _declare("source_create", c_char_p, c_char_p, c_size_t, c_void_p)
source_release = _declare("source_release", c_void_p, returns=None)
source_add_option = _declare("source_add_option", c_void_p, c_char_p)
source_add_name_expression = _declare("source_add_name_expression", c_void_p, c_char_p)
source_add_header = _declare("source_add_header", c_void_p, c_char_p, c_char_p, c_size_t)
source_add_fatbin_arch = _declare("source_add_fatbin_arch", c_void_p, c_char_p)
source_add_toolkit_includes = _declare("source_add_toolkit_includes", c_void_p)
source_add_standard_headers = _declare("source_add_standard_headers", c_void_p)
source_set_arch = _declare("source_set_arch", c_void_p, c_char_p)
source_set_driver = _declare("source_set_driver", c_void_p, c_char_p)
source_set_toolkit = _declare("source_set_toolkit", c_void_p, c_char_p)
source_set_paths = _declare("source_set_paths", c_void_p, c_int)
source_emit = _declare("source_emit", c_void_p, c_int)

link_create = _declare("link_create", c_void_p)
link_release = _declare("link_release", c_void_p, returns=None)
link_add_source = _declare("link_add_source", c_void_p, c_void_p)
link_add_data = _declare("link_add_data", c_void_p, c_int, c_char_p, c_char_p, c_size_t)
link_add_option = _declare("link_add_option", c_void_p, c_char_p)
link_set_arch = _declare("link_set_arch", c_void_p, c_char_p)
link_set_driver = _declare("link_set_driver", c_void_p, c_char_p)
link_set_toolkit = _declare("link_set_toolkit", c_void_p, c_char_p)
link_emit = _declare("link_emit", c_void_p, c_int)

compile = _declare("compile", c_void_p, c_void_p, c_void_p, waits=True)
compile_all = _declare("compile_all", c_void_p, c_size_t, c_void_p, c_void_p, waits=True)
link_run = _declare("link_run", c_void_p, c_void_p, c_void_p, waits=True)
start = _declare("start", c_void_p, c_void_p, c_void_p, waits=True)
pending_wait_for = _declare("pending_wait_for", c_void_p, c_uint64, waits=True)
pending_wait = _declare("pending_wait", c_void_p, c_void_p, waits=True)
pending_cancel = _declare("pending_cancel", c_void_p)
pending_release = _declare("pending_release", c_void_p, returns=None)

program_release = _declare("program_release", c_void_p, returns=None)
program_status = _declare("program_status", c_void_p)
program_log = _declare("program_log", c_void_p, returns=c_char_p)
program_key = _declare("program_key", c_void_p, returns=c_char_p)
program_served = _declare("program_served", c_void_p)
program_output = _declare("program_output", c_void_p, c_int, c_void_p, c_void_p)
program_fatbin = _declare("program_fatbin", c_void_p, c_void_p, c_void_p)
program_lowered_name = _declare("program_lowered_name", c_void_p, c_char_p, c_void_p)

build_begin = _declare("build_begin", c_void_p, c_void_p, c_void_p, waits=True)
rebuild_begin = _declare("rebuild_begin", c_void_p, c_void_p, c_void_p, waits=True)
build_finish = _declare("build_finish", c_void_p, c_void_p, waits=True)
build_release = _declare("build_release", c_void_p, returns=None)
build_is_done = _declare("build_is_done", c_void_p)
build_add_file = _declare("build_add_file", c_void_p, c_char_p, c_char_p, c_size_t, waits=True)
build_depend_on = _declare("build_depend_on", c_void_p, c_char_p, waits=True)
build_file_count = _declare("build_file_count", c_void_p, returns=c_size_t)
build_file = _declare("build_file", c_void_p, c_size_t, c_void_p, c_void_p, c_void_p)
build_bypass_reason = _declare("build_bypass_reason", c_void_p, returns=c_char_p)
build_label = _declare("build_label", c_void_p, returns=c_char_p)
get_many = _declare("get_many", c_void_p, c_void_p, c_size_t, c_void_p, waits=True)
get_all = _declare("get_all", c_void_p, c_void_p, c_void_p, waits=True)
put = _declare("put", c_void_p, c_void_p, c_void_p, c_void_p, waits=True)
build_list_size = _declare("build_list_size", c_void_p, returns=c_size_t)
build_list_at = _declare("build_list_at", c_void_p, c_size_t, returns=c_void_p)
build_list_release = _declare("build_list_release", c_void_p, returns=None)

get_counters = _declare("get_counters", c_void_p)
get_stats = _declare("get_stats", c_void_p, c_void_p, waits=True)
report_size = _declare("report_size", c_void_p, returns=c_size_t)
report_name = _declare("report_name", c_void_p, c_size_t, returns=c_char_p)
report_value = _declare("report_value", c_void_p, c_size_t, returns=c_char_p)
report_release = _declare("report_release", c_void_p, returns=None)

cancel_if_not_null = CancelCallback(("kcache_cancel_if_not_null", _waiting_calls))
attach = _declare("attach", c_void_p, waits=True)
attached_function = _declare("attached_function", c_void_p, returns=c_void_p)


def text_of(data: bytes) -> str:
    return data.decode(errors="replace")


def version() -> str:
    return text_of(_version())


def last_error(status: int, log: str = "") -> Error:
    return Error(text_of(_last_error()), code_of(status), log)


def check(status: int) -> None:
    if status != 0:
        raise last_error(status)
