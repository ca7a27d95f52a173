"""Builds and loads a PyTorch extension with a C++ binding and a CUDA kernel. Only a GPU runs the kernel."""

import json
import os
import shutil
import sys
import time
from pathlib import Path

BINDING = """
void launch_scale(float* data, int count, float factor);

torch::Tensor scale(torch::Tensor input, double factor) {
  if (!input.is_cuda()) return input * factor;
  torch::Tensor output = input.clone();
  launch_scale(output.data_ptr<float>(), output.numel(), factor);
  return output;
}
"""
KERNEL = """
__global__ void scale_kernel(float* data, int count, float factor) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count) data[index] *= factor;
}

void launch_scale(float* data, int count, float factor) {
  scale_kernel<<<(count + 255) / 256, 256>>>(data, count, factor);
}
"""


def main(device, _size):
    if "CUDA_HOME" not in os.environ and shutil.which("nvcc") is None:
        print("this needs nvcc")
        sys.exit(77)
    if device == "cpu":
        os.environ["TORCH_CUDA_ARCH_LIST"] = "9.0"
    # An empty ccache would preprocess each source in every run.
    os.environ["TORCH_NO_COMPILER_WRAPPER"] = "1"
    os.environ["TORCH_EXTENSIONS_DIR"] = str(Path.home() / "extensions")
    import torch
    from torch.utils.cpp_extension import load_inline

    numbers = torch.arange(4.0, device=device)
    start = time.perf_counter()
    values = load_inline("scale", BINDING, KERNEL, functions=["scale"]).scale(numbers, 3).tolist()
    print(json.dumps({"seconds": time.perf_counter() - start, "values": values}))


main(*sys.argv[1:])
