"""Compiles and links."""

from __future__ import annotations

import ctypes
import dataclasses
import math
import time
import weakref
from collections.abc import Iterable, Sequence
from ctypes import byref, c_char_p, c_size_t, c_void_p
from typing import TYPE_CHECKING, Literal

from . import _clients, _library
from ._arguments import (
    bytes_of,
    c_path,
    c_string,
    choice_of,
    installed_toolkit,
    items_of,
    make_source,
    wrong_type,
)
from ._errors import Error
from ._library import CANCELLED, check, text_of
from ._values import Path, Program, Settings, Source, Text

if TYPE_CHECKING:
    from typing_extensions import Unpack

# A wait for a started compile returns to Python this often, so that signal handlers can run.
_WAIT_STEP_MILLISECONDS = 20


def _read_program(
    handle: c_void_p, status: int, expressions: Iterable[str], is_plain: bool = False
) -> Program:
    """Copies a kcache_program. `is_plain` says that a cubin, if it has one, is its only output."""
    log = text_of(_library.program_log(handle))
    served = _library.SERVED[_library.program_served(handle)]
    program = Program(served, _library.program_key(handle).decode(), log)
    if status != 0:
        program.error = _library.last_error(status, log)
        # The user may now install a toolkit, as with "%pip install" in a notebook, and try again.
        installed_toolkit.cache_clear()
        return program
    data, size = c_void_p(), c_size_t()
    _library.program_output(handle, _library.OUTPUTS["cubin"], byref(data), byref(size))
    program.cubin = ctypes.string_at(data, size.value)
    if not (is_plain and program.cubin):
        _library.program_output(handle, _library.OUTPUTS["ptx"], byref(data), byref(size))
        program.ptx = text_of(ctypes.string_at(data, size.value)).rstrip("\0")
        _library.program_output(handle, _library.OUTPUTS["ltoir"], byref(data), byref(size))
        program.ltoir = ctypes.string_at(data, size.value)
        _library.program_fatbin(handle, byref(data), byref(size))
        program.fatbin = ctypes.string_at(data, size.value)
    for expression in expressions:
        name = c_char_p()
        check(_library.program_lowered_name(handle, bytes_of("a name expression", expression), byref(name)))
        program.lowered_names[expression] = text_of(name.value or b"")
    return program


def _checked(program: Program) -> Program:
    if program.error is not None:
        raise program.error
    return program


def _settled(source: Source) -> Source:
    """Returns the source with name expressions that can be read twice, and that the caller cannot change."""
    if isinstance(source.name_expressions, tuple):
        return source
    expressions = tuple(items_of("name_expressions", source.name_expressions))
    return dataclasses.replace(source, name_expressions=expressions)


def compile(text: Text, **settings: Unpack[Settings]) -> Program:
    """Compiles CUDA source, or gets it from the cache. The settings are the attributes of `Source`.

    Raises:
        Error: The source does not compile, or a setting has a bad value.
        TypeError: A setting is unknown, or has the wrong type.
    """
    source = Source(text, **settings)
    source.name_expressions = tuple(items_of("name_expressions", source.name_expressions))
    handle, program = c_void_p(), c_void_p()
    try:
        make_source(source, handle)
        status = _clients.call(_library.compile, handle, byref(program))
        return _checked(_read_program(program, status, source.name_expressions, source.emit is None))
    finally:
        _library.program_release(program)
        _library.source_release(handle)


def compile_all(sources: Iterable[Source]) -> list[Program]:
    """Compiles the sources in parallel, and returns their programs in order.

    A source that does not compile raises nothing. Its program has an `error` instead.
    """
    settled = []
    for source in items_of("sources", sources):
        if not isinstance(source, Source):
            raise wrong_type("each of the sources", "a kcache.Source", source)
        settled.append(_settled(source))
    handles = [c_void_p() for _ in settled]
    array_type = c_void_p * len(settled)
    programs = array_type()
    try:
        for source, handle in zip(settled, handles):
            make_source(source, handle)
        check(_clients.call(_library.compile_all, len(settled), array_type(*handles), programs))
        return [
            _read_program(program, _library.program_status(program), source.name_expressions)
            for source, program in zip(settled, programs)
        ]
    finally:
        for handle, program in zip(handles, programs):
            _library.source_release(handle)
            _library.program_release(program)


def _add_input(link: c_void_p, number: int, given: object, toolkit: object) -> None:
    name = f"input {number}"
    if isinstance(given, Source):
        handle = c_void_p()
        try:
            make_source(given, handle, toolkit)
            check(_library.link_add_source(link, handle))
        finally:
            _library.source_release(handle)
        return
    if isinstance(given, Program):
        given = _checked(given).fatbin or given.ltoir or given.cubin or given.ptx
    if not isinstance(given, (str, bytes, bytearray, memoryview)):
        raise wrong_type(name, "a Source, a Program, bytes of compiled code or a str of PTX", given)
    kind = _library.INPUT_PTX if isinstance(given, str) else _library.INPUT_ANY
    data = bytes_of(name, given)
    check(_library.link_add_data(link, kind, name.encode(), data, len(data)))


def link(
    inputs: Iterable[Source | Program | Text],
    *,
    arch: str | None = None,
    options: Sequence[str] = (),
    emit: Literal["cubin", "ptx"] | None = None,
    toolkit: Path | None = None,
    driver: str | None = None,
) -> Program:
    """Links with nvJitLink, or gets the result from the cache.

    Each input is a `Source`, which is compiled to LTO-IR first, a `Program`, the bytes of a cubin, a fatbin
    or LTO-IR, or PTX. `options` are for nvJitLink. The other settings are as for a `Source`, and also apply
    to those sources that do not have their own. `emit="ptx"` gives PTX in place of the cubin.
    """
    parts = [_settled(one) if isinstance(one, Source) else one for one in items_of("inputs", inputs)]
    handle, made = c_void_p(), c_void_p()
    try:
        check(_library.link_create(byref(handle)))
        for number, part in enumerate(parts, 1):
            _add_input(handle, number, part, toolkit)
        for option in items_of("options", options):
            check(_library.link_add_option(handle, c_string("an option", option)))
        if arch is not None:
            check(_library.link_set_arch(handle, c_string("arch", arch)))
        if driver is not None:
            check(_library.link_set_driver(handle, c_string("driver", driver)))
        if emit is not None:
            check(_library.link_emit(handle, choice_of("emit", emit, _library.OUTPUTS)))
        folder = (
            installed_toolkit("libnvJitLink", "nvjitlink") if toolkit is None else c_path("toolkit", toolkit)
        )
        if folder is not None:
            check(_library.link_set_toolkit(handle, folder))
        status = _clients.call(_library.link_run, handle, byref(made))
        expressions = [name for part in parts if isinstance(part, Source) for name in part.name_expressions]
        program = _checked(_read_program(made, status, expressions))
    finally:
        _library.program_release(made)
        _library.link_release(handle)
    for part in parts:
        if isinstance(part, Program):
            program.lowered_names.update(part.lowered_names)
    return program


class Pending:
    """A compile that `start` has begun. Any thread may use it."""

    def __init__(self, source: Source) -> None:
        if not isinstance(source, Source):
            raise wrong_type("source", "a kcache.Source", source)
        source = _settled(source)
        self._expressions = source.name_expressions
        self._handle, handle = c_void_p(), c_void_p()
        # A daemon thread may still be waiting when the interpreter exits.
        weakref.finalize(self, _library.pending_release, self._handle).atexit = False
        try:
            make_source(source, handle)
            client = _clients.shared_client(gives_up=True)
            # If too many are under way, the call returns from time to time, so that signal handlers can run.
            while (status := _library.start(client.handle, handle, byref(self._handle))) == CANCELLED:
                pass
            check(status)
        finally:
            _library.source_release(handle)

    def __reduce__(self) -> str:
        raise TypeError("a Pending cannot be copied or pickled")

    def ready(self) -> bool:
        """Returns whether `get` would return at once."""
        return self.wait(0)

    def wait(self, timeout: float | None = None) -> bool:
        """Waits until the compile is ready, for at most `timeout` seconds. Returns whether it is."""
        if timeout is not None and math.isnan(timeout):
            raise Error("timeout is not a number", "invalid_argument")
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            left = max(0.0, deadline - time.monotonic()) * 1000
            if _library.pending_wait_for(self._handle, math.ceil(min(left, _WAIT_STEP_MILLISECONDS))):
                return True
            if left == 0:
                return False

    def get(self) -> Program:
        """Waits for the program. It raises as `compile` does."""
        self.wait()
        program = c_void_p()
        try:
            status = _library.pending_wait(self._handle, byref(program))
            return _checked(_read_program(program, status, self._expressions))
        finally:
            _library.program_release(program)

    def cancel(self) -> None:
        """Makes `get` raise an Error with the code "cancelled", unless the compile has been found ready."""
        check(_library.pending_cancel(self._handle))


def start(text: Text, **settings: Unpack[Settings]) -> Pending:
    """Starts a compile and returns at once. The arguments are those of `compile`."""
    return Pending(Source(text, **settings))
