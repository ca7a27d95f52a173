"""client/preload/python_hook.c runs this when Python, as it starts, imports the module sitecustomize.

It installs kcache's hooks, and then gives way to the program's own sitecustomize.
"""

import _imp
import os
import sys
from _frozen_importlib_external import FileFinder, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType

__name__, __package__ = "_kcache_run.sitecustomize", "_kcache_run"


class _Loader(SourceFileLoader):
    """Names the hooks' code as if it had no file, so that tools such as coverage.py leave it out."""

    def get_code(self, fullname: str) -> "CodeType | None":
        if self.is_package(fullname):
            _load_from(os.path.dirname(self.path))
        code = super().get_code(fullname)
        if code is not None:
            _imp._fix_co_filename(code, f"<{fullname}>")  # type: ignore[attr-defined]
        return code


def _load_from(folder: str) -> str:
    sys.path_importer_cache[folder] = FileFinder(folder, (_Loader, [".py"]))
    return folder


_folder = _load_from(os.path.join(os.path.dirname(__file__), "_kcache_run"))
sys.modules.setdefault("_kcache_run", type(sys)("_kcache_run")).__path__ = [_folder]
__import__("_kcache_run.hooks", fromlist=["install"]).install()

sys.builtin_module_names = tuple(name for name in sys.builtin_module_names if name != "sitecustomize")


class _HandOver:
    """Is the loader of the built-in module. An import returns whatever its loader leaves in sys.modules."""

    def exec_module(self, module: object) -> None:
        sys.modules.pop("sitecustomize", None)
        __import__("sitecustomize")


_frame = sys._getframe()
while "spec" not in _frame.f_locals and _frame.f_back is not None:
    _frame = _frame.f_back
_frame.f_locals["spec"].loader = _HandOver()
del _frame
