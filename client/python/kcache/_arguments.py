"""Checks the caller's arguments, and passes them to the library's handles."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterable, Mapping
from ctypes import CDLL, byref, c_void_p
from typing import TypeVar

from . import _library
from ._errors import Error
from ._library import check
from ._values import Source

T = TypeVar("T")


def wrong_type(what: str, wanted: str, value: object) -> TypeError:
    return TypeError(f"{what} must be {wanted}, not {type(value).__name__}")


def bytes_of(what: str, value: object) -> bytes:
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    if isinstance(value, (bytes, bytearray, memoryview)):
        return bytes(value)
    raise wrong_type(what, "str or bytes", value)


def c_string(what: str, value: object) -> bytes:
    data = bytes_of(what, value)
    if 0 in data:
        raise Error(f"{what} has a NUL character", "invalid_argument")
    return data


def c_path(what: str, value: object) -> bytes:
    return c_string(
        what,
        value if isinstance(value, (str, bytes)) or not isinstance(value, os.PathLike) else os.fspath(value),
    )


def items_of(what: str, values: Iterable[T]) -> Iterable[T]:
    """Refuses a single string, which would be taken letter by letter, and a set, which has no order."""
    if isinstance(values, (list, tuple)):
        return values
    if isinstance(values, (str, bytes, bytearray, set, frozenset, Mapping)) or not isinstance(
        values, Iterable
    ):
        raise wrong_type(what, "a list", values)
    return values


def choice_of(what: str, value: object, numbers: Mapping[str, int]) -> int:
    if not isinstance(value, str) or value not in numbers:
        raise Error(f"{what} must be one of {', '.join(numbers)}, not {value!r}", "invalid_argument")
    return numbers[value]


def _is_loaded(library: str) -> bool:
    try:
        CDLL(os.path.abspath(library), os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


@functools.cache
def installed_toolkit(library: str, cuda_12_wheel: str) -> bytes | None:
    """Returns the folder in which pip or conda has put the library for this Python, if either has."""
    candidates = []
    for packages in sys.path:
        candidates.append(f"{packages or '.'}/nvidia/cu13/lib/{library}.so.13")
        candidates.append(f"{packages or '.'}/nvidia/{cuda_12_wheel}/lib/{library}.so.12")
    if os.path.isdir(f"{sys.prefix}/conda-meta"):
        candidates += [f"{sys.prefix}/lib/{library}.so.{major}" for major in (13, 12)]
    # If there are several, one that another library has loaded comes first.
    found = sorted(filter(os.path.exists, candidates), key=lambda path: not _is_loaded(path))
    return os.fsencode(os.path.dirname(os.path.abspath(found[0]))) if found else None


def make_source(source: Source, handle: c_void_p, default_toolkit: object = None) -> None:
    """Makes a kcache_source in `handle`. The caller must release that, even if this raises."""
    text = bytes_of("text", source.text)
    check(_library.source_create(c_path("name", source.name), text, len(text), byref(handle)))
    if isinstance(source.arch, str):
        check(_library.source_set_arch(handle, c_string("arch", source.arch)))
    elif source.arch is not None:
        if not isinstance(source.arch, Iterable):
            raise wrong_type("arch", "a str or a list", source.arch)
        archs = [c_string("an architecture", arch) for arch in items_of("arch", source.arch)]
        if not archs:
            raise Error("arch is an empty list", "invalid_argument")
        for arch in archs:
            check(_library.source_add_fatbin_arch(handle, arch))
    for option in items_of("options", source.options):
        check(_library.source_add_option(handle, c_string("an option", option)))
    for expression in items_of("name_expressions", source.name_expressions):
        check(_library.source_add_name_expression(handle, c_string("a name expression", expression)))
    if source.headers is not None:
        _add_headers(source.headers, handle)
    if source.emit is not None:
        check(_library.source_emit(handle, choice_of("emit", source.emit, _library.OUTPUTS)))
    if source.toolkit_includes:
        check(_library.source_add_toolkit_includes(handle))
    if source.standard_headers:
        check(_library.source_add_standard_headers(handle))
    if source.driver is not None:
        check(_library.source_set_driver(handle, c_string("driver", source.driver)))
    if source.paths is not None:
        check(_library.source_set_paths(handle, choice_of("paths", source.paths, _library.PATH_MODES)))
    named = source.toolkit if source.toolkit is not None else default_toolkit
    toolkit = c_path("toolkit", named) if named is not None else installed_toolkit("libnvrtc", "cuda_nvrtc")
    if toolkit is not None:
        check(_library.source_set_toolkit(handle, toolkit))


def _add_headers(headers: object, handle: c_void_p) -> None:
    if not isinstance(headers, Mapping):
        raise wrong_type("headers", "a dict of names and texts", headers)
    for name, text in headers.items():
        data = bytes_of(f"the header {name!r}", text)
        check(_library.source_add_header(handle, c_string("a header's name", name), data, len(data)))
