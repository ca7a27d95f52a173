// An array library makes a kernel for each expression. With the memo it needs no cache of its own, and
// builds the source only the first time.

#include <cuda.h>
#include <kcache/kcache.hpp>

#include <iostream>

void apply(const std::string& expression, CUdeviceptr data, int n) {
  static kcache::Client client;
  const kcache::Kernel kernel = client.kernel(expression, "apply", [&] {
    return kcache::Source("apply.cu", R"(
      __global__ void apply(float* data, int n) {
        const int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i >= n) return;
        const float x = data[i];
        data[i] = EXPRESSION;
      })")
        .option("-DEXPRESSION=" + expression);
  });
  kernel.launch(kernel.config_for(n), nullptr, data, n);
}

int main() try {
  CUcontext context = nullptr;
  CUdeviceptr data = 0;
  const int n = 1000;
  if (cuInit(0) != CUDA_SUCCESS || cuDevicePrimaryCtxRetain(&context, 0) != CUDA_SUCCESS) return 1;
  cuCtxSetCurrent(context);
  cuMemAlloc(&data, n * sizeof(float));

  for (int step = 0; step < 100; ++step) {
    apply("x + 1", data, n);
    apply("sqrtf(x)", data, n);
  }
  cuMemFree(data);
  std::cout << kcache::counters().memo_hits << " of 200 kernels came from the memo\n";
} catch (const kcache::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
