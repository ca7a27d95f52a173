"""Replaces the functions through which CuPy calls the CUDA runtime and driver."""

import ctypes

replacements = []


def replace(module, name, function=None):
    """Call this before importing cupy, whose modules take each other's functions from a table of capsules.

    The default function does nothing.
    """
    api = ctypes.pythonapi
    api.PyCapsule_GetName.restype = ctypes.c_char_p
    api.PyCapsule_New.restype = ctypes.py_object
    signature = api.PyCapsule_GetName(ctypes.py_object(module.__pyx_capi__[name]))
    gives_object = signature.startswith(b"PyObject *")
    function = function or (lambda *_: None if gives_object else 0)
    result_type = ctypes.py_object if gives_object else ctypes.c_ssize_t
    callback = ctypes.PYFUNCTYPE(result_type, ctypes.c_ssize_t)(function)
    replacements.append((callback, signature))
    module.__pyx_capi__[name] = api.PyCapsule_New(callback, signature, None)
    setattr(module, name, function)
