"""workloads.py cupy|torch|triton: compiles kernels at run time, runs them, and checks the values."""

import sys

COUNT = 1000


def with_cupy():
    import cupy

    x = cupy.arange(COUNT, dtype=cupy.float32)
    assert float((2 * x + 1).sum()) == COUNT**2
    source = "template <int N> __global__ void add(float* x) { x[threadIdx.x] += N; }"
    module = cupy.RawModule(code=source, options=("-std=c++17",), name_expressions=["add<3>"])
    module.get_function("add<3>")((1,), (COUNT,), (x,))
    assert x.tolist() == [index + 3 for index in range(COUNT)]


def with_torch():
    """The jiterator is the part of PyTorch that calls NVRTC."""
    import torch
    from torch.cuda.jiterator import _create_jit_fn

    odd = _create_jit_fn("template <typename T> T odd(T x) { return 2 * x + 1; }")
    x = torch.arange(COUNT, dtype=torch.float32, device="cuda")
    assert odd(x).tolist() == [2 * index + 1 for index in range(COUNT)]


def with_triton():
    import torch
    import triton

    # Triton looks up the names that a kernel uses among the globals of its module.
    global language
    from triton import language

    @triton.jit
    def add_three(x):
        places = x + language.arange(0, 128)
        language.store(places, language.load(places) + 3)

    x = torch.arange(128, dtype=torch.float32, device="cuda")
    add_three[(1,)](x)
    assert x.tolist() == [index + 3 for index in range(128)]


globals()["with_" + sys.argv[1]]()
