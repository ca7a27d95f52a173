// example-operators CUDA_HOME [EXPRESSION]
//
// A query engine has one heavy kernel and many small operators. Both are compiled to LTO-IR ahead, and each
// query only links them, which inlines the operator. A user's own operator costs one small compile more.

#include <kcache/kcache.hpp>

#include <chrono>
#include <iostream>

const char* const heavy_text = R"(
  #include <cub/block/block_reduce.cuh>

  extern "C" __device__ float transform(float x);

  extern "C" __global__ void transformed_sums(const float* in, float* sums, int n) {
    using Reduce = cub::BlockReduce<float, 256>;
    __shared__ Reduce::TempStorage scratch;
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    const float sum = Reduce(scratch).Sum(i < n ? transform(in[i]) : 0.0f);
    if (threadIdx.x == 0) sums[blockIdx.x] = sum;
  })";

// Without .arch() here and below, it is that of the current device.
kcache::Source fragment(const std::string& name, const std::string& text) {
  return kcache::Source(name, text).arch("sm_90").emit(kcache::Output::ltoir);
}

kcache::Source operator_for(const std::string& expression) {
  return fragment("operator.cu",
                  "extern \"C\" __device__ float transform(float x) { return " + expression + "; }");
}

int main(int argc, char** argv) try {
  if (argc < 2) return std::cerr << "usage: example-operators CUDA_HOME [EXPRESSION]\n", 2;
  const std::string include = std::string("-I") + argv[1] + "/include";
  kcache::Client client;

  // At start-up, in parallel.
  const std::vector<kcache::Program> ahead = client.compile_all({
      fragment("heavy.cu", heavy_text).options({"-std=c++17", include, include + "/cccl"}),
      operator_for("x * x"),
      operator_for("fabsf(x)"),
  });

  // For each query. Then: program.kernel("transformed_sums").launch(...)
  const auto query = [&](const char* title, const auto& transform) {
    const auto start = std::chrono::steady_clock::now();
    const kcache::Program program = client.link(kcache::Link().add(ahead[0]).add(transform).arch("sm_90"));
    const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
    std::cout << title << ": " << program.cubin().size() << " bytes in " << took.count() << " ms\n";
  };
  query("sum of squares", ahead[1]);
  query("sum of magnitudes", ahead[2]);
  query("the user's own", operator_for(argc > 2 ? argv[2] : "x > 0 ? logf(x) : 0"));
} catch (const kcache::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
