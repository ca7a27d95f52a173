// From source to a launched kernel.

#include <cuda.h>
#include <kcache/kcache.hpp>

#include <iostream>
#include <vector>

const char* const text = R"(
  template <typename T>
  __global__ void scale(T* data, T factor, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) data[i] *= factor;
  })";

int main() try {
  kcache::Client client;
  kcache::Program program =
      client.compile(kcache::Source("scale.cu", text).option("-std=c++17").name_expression("scale<float>"));
  kcache::Kernel scale = program.kernel("scale<float>");

  const int n = 1000;
  std::vector<float> values(n, 21.0F);
  CUdeviceptr data = 0;
  if (cuMemAlloc(&data, n * sizeof(float)) != CUDA_SUCCESS) return 1;
  cuMemcpyHtoD(data, values.data(), n * sizeof(float));

  CUstream stream = nullptr;
  scale.launch(scale.config_for(n), stream, data, 2.0F, n);

  cuMemcpyDtoH(values.data(), data, n * sizeof(float));
  cuMemFree(data);
  std::cout << values.back() << (program.served() == kcache::Served::hit ? ", from the cache\n" : "\n");
} catch (const kcache::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
