"""Python runs this as it starts, because the preload library has put this folder first on PYTHONPATH.

It installs kcache's hooks for Triton and for --record, undoes what client/preload/python_hook.c has done, and
runs the sitecustomize that it hides, if there is one. Every Python runs it, however old, so it has no syntax
that Python 2 lacks.
"""

import os
import sys

if sys.hexversion >= 0x03090000:
    __import__("_kcache_run._triton_hook", fromlist=["install"]).install()
    _reports = os.environ.get("KCACHE_RUN_FOLDER", "") + "/own-caches"
    if "KCACHE_RUN_FOLDER" in os.environ and os.path.exists(_reports):
        __import__("_kcache_run._own_caches", fromlist=["install"]).install(_reports)

_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _folder]
_list = os.environ.get("PYTHONPATH", "")
if _list == _folder:
    del os.environ["PYTHONPATH"]
elif _list == _folder + "/" or _list.startswith(_folder + ":"):
    os.environ["PYTHONPATH"] = _list[len(_folder) + 1 :]

# If there is no other, Python takes the ImportError as it does when there is none at all. Python 2 would
# empty this module as soon as nothing refers to it.
_this_module = sys.modules.pop(__name__)
__import__("sitecustomize")
