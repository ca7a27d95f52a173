"""Tells "cachectl run" of each graph that Inductor compiles, whatever has become of its caches."""

from __future__ import annotations

import functools
from typing import Any

from .._framework import run_folder
from .._sharing import Unshared
from . import TORCH
from .settings import check_caches_are_on, setting


def watch(compile_fx: Any) -> None:
    if not run_folder():
        return
    original = compile_fx.fx_codegen_and_compile

    @functools.wraps(original)
    def fx_codegen_and_compile(*arguments: object, **keywords: object) -> object:
        TORCH.note_compile()
        # No lookup has come before such a compile, so nothing else would name it.
        with TORCH.left_alone_on_failure():
            check_caches_are_on()
            if not setting("_inductor.config.fx_graph_cache"):
                raise Unshared("Inductor's fx_graph_cache is off")
        return original(*arguments, **keywords)

    compile_fx.fx_codegen_and_compile = fx_codegen_and_compile
