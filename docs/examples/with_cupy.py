"""Compiles a kernel through kcache, and launches it with CuPy."""

import cupy
import kcache

SOURCE = """
template <typename T>
__global__ void scale(T* data, T factor, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) data[i] *= factor;
}
"""


def load_scale() -> cupy.cuda.Function:
    # With no `arch`, the source is compiled for the current GPU.
    program = kcache.compile(SOURCE, name="scale.cu", name_expressions=["scale<float>"])
    module = cupy.cuda.Module()
    module.load(program.cubin)
    return module.get_function(program.lowered_names["scale<float>"])


if __name__ == "__main__":
    data = cupy.arange(256, dtype=cupy.float32)
    load_scale()((1,), (256,), (data, cupy.float32(2), cupy.int32(data.size)))
    print(data[:4])
