"""Python runs this as it starts under "cachectl run", which puts this folder first on PYTHONPATH.

It installs kcache's hook for Triton, and then runs the sitecustomize that it hides, if there is one. Every
Python runs it, however old, so it has no syntax that Python 2 lacks.
"""

import os
import sys

if sys.hexversion >= 0x03090000:
    __import__("_kcache_run._triton_hook", fromlist=["install"]).install()

_folder = os.path.dirname(os.path.abspath(__file__))
_places = [_place for _place, _entry in enumerate(sys.path) if os.path.abspath(_entry) == _folder]
# A program may hand sys.path to its children as their PYTHONPATH, so the folder is put back afterwards.
for _place in reversed(_places):
    del sys.path[_place]
_this_module = sys.modules.pop(__name__)
try:
    __import__("sitecustomize")
except ImportError as _error:
    if getattr(_error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.modules.setdefault(__name__, _this_module)
    for _place in _places:
        sys.path.insert(_place, _folder)
