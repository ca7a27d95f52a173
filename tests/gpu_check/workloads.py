"""workloads.py WORKLOAD: compiles kernels at run time, runs them, and checks the values."""

import sys

COUNT = 1000
CANNOT_RUN = 77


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


def with_attention():
    """cuDNN compiles its attention with a private function of NVRTC."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.nn.functional import scaled_dot_product_attention

    if torch.cuda.get_device_capability() < (8, 0):
        print("cuDNN has no attention for this GPU")
        sys.exit(CANNOT_RUN)
    torch.manual_seed(0)
    inputs = [torch.randn(2, 4, 128, 64, dtype=torch.float16, device="cuda") for _ in range(3)]
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        found = scaled_dot_product_attention(*inputs, is_causal=True)
    with sdpa_kernel(SDPBackend.MATH):
        expected = scaled_dot_product_attention(*(x.float() for x in inputs), is_causal=True)
    torch.testing.assert_close(found.float(), expected, atol=0.01, rtol=0.01)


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
