"""Serves the lowering of a module that CuTe DSL has traced, which cute.compile() never caches by itself.

The key has the traced IR, so it covers all that the Python code has done. The result is the lowered module,
with its cubin and the host's code as LLVM's IR.
"""

from __future__ import annotations

import copy
import functools
import inspect
import io
import json
import os
import re
import sys
from types import ModuleType
from typing import Any

from ._framework import Framework
from ._installed import installed_files
from ._results import VARYING, load_or_build
from ._sharing import Files, Unshared, content_of, digest_of

CUTE = Framework("cutlass", "CuTe DSL")

_MODULE = f"module{VARYING}"
_OPTIONS = frozenset("arch enable_debug_info enable_verifier pipeline remark_filter warnings_filter".split())
# With these, a user wants what the compiler has to say.
_STOPPING_OPTIONS = ("collect_compiler_diagnostics", "remark_output", "warnings_as_errors")
_STOPPING_VARIABLES = ("CUTE_DSL_DISABLE_FILE_CACHING", "CUTE_DSL_NO_CACHE")
# These options of the pipeline, or of ptxas in it, print something, write a file or read one.
_SIDE_EFFECTS = re.compile(
    r"[\w-]*(?:dump|print|diagnostic|-path\b|-dir\b|-file\b|-optf\b|-apply-controls)[\w-]*"
)
_LIBRARIES = re.compile(r"link-libraries=(?:'([^']*)'|([^\s}]*))")


@functools.cache
def _compiler() -> str:
    folder, name = os.path.split(str(sys.modules["cutlass._mlir._mlir_libs._cutlass_ir"].__file__))
    return installed_files(folder, "nvidia_cutlass_dsl*", name)


def _key(module: Any, options: dict[str, Any]) -> dict[str, str]:
    stopping = [name for name in _STOPPING_OPTIONS if options.get(name)]
    stopping += (
        name for name in _STOPPING_VARIABLES if os.environ.get(name, "").lower() not in ("", "0", "false")
    )
    pipeline = options["pipeline"]
    for name in stopping + _SIDE_EFFECTS.findall(_LIBRARIES.sub("", pipeline)):
        raise Unshared(f"{name} is set")
    # Only line information and the messages of assertions say where the source lies.
    shows_places = options["enable_debug_info"] or re.search(r"(line-info|assertions)(?!=false)", pipeline)
    text = module.operation.get_asm(enable_debug_info=bool(shows_places), print_generic_op_form=True)
    libraries = [path for found in _LIBRARIES.findall(pipeline) for path in "".join(found).split(",")]
    return {
        "compiler": _compiler(),
        "module": digest_of(text),
        "options": json.dumps(options, sort_keys=True),
        "libraries": json.dumps([content_of(path) for path in libraries]),
    }


def _replace_contents(module: Any, lowered: Any) -> None:
    """Callers go on with the module that they have passed, as the compiler changes that in place."""
    for operation in reversed(list(module.body.operations)):
        operation.operation.erase()
    for operation in list(lowered.body.operations):
        module.body.append(operation.operation.detach_from_parent())
    old, new = module.operation.attributes, lowered.operation.attributes
    for name in [old[index].name for index in range(len(old))]:
        del old[name]
    for index in range(len(new)):
        old[new[index].name] = new[index].attr


def _lower(original: Any, compiler: Any, module: Any, options: dict[str, Any], key: dict[str, str]) -> None:
    said: list[bool] = []

    def notice(_: object) -> bool:
        said.append(True)
        # The other handlers then get the diagnostic too.
        return False

    def build() -> None:
        # The compiler's hook adds to the module, and may do so differently in each process.
        unhooked = copy.copy(compiler)
        unhooked._post_compile_hook = None
        handler = module.context.attach_diagnostic_handler(notice)
        try:
            original(unhooked, module, **options)
        finally:
            handler.detach()

    def save(_: None) -> Files:
        if said:
            raise Unshared("the compiler has given a warning or a remark, which a hit would hide")
        bytecode = io.BytesIO()
        module.operation.write_bytecode(bytecode)
        return {_MODULE: bytecode.getvalue()}

    def load(files: Files) -> None:
        _replace_contents(module, type(module).parse(files[_MODULE], module.context))

    functions = (each for each in module.body.operations if each.operation.name == "func.func")
    name = next((str(each.attributes["sym_name"].value)[:100] for each in functions), "module")
    load_or_build(CUTE, key, name, build=build, save=save, load=load)


def patch(compiler: ModuleType) -> None:
    original = compiler.Compiler.compile
    signature = inspect.signature(original)
    if signature.parameters.keys() - _OPTIONS - {*_STOPPING_OPTIONS} != {"self", "module"}:
        raise Unshared("its Compiler.compile() has other parameters")

    @functools.wraps(original)
    def compile(self: Any, module: Any, *arguments: object, **keywords: object) -> Any:
        key = None
        with CUTE.left_alone_on_failure():
            given = signature.bind(self, module, *arguments, **keywords)
            given.apply_defaults()
            options = dict(list(given.arguments.items())[2:])
            key = _key(module, options)
        if key is None:
            CUTE.note_compile()
            return original(self, module, *arguments, **keywords)
        _lower(original, self, module, options, key)
        if self._post_compile_hook:
            self._post_compile_hook(module)
        return module

    compiler.Compiler.compile = compile
