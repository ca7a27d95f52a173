// DeepGEMM generates such a source for each shape. It has one instance of a template, and defines nothing else.
#include <deep_gemm/impls/sm90_bf16_gemm.cuh>

[[maybe_unused]] static void instantiate() {
  constexpr auto major = cute::UMMA::Major::K;
  [[maybe_unused]] auto kernel = reinterpret_cast<void*>(
      &deep_gemm::sm90_bf16_gemm_impl<major, major, 0, 4096, 7168, 1, 128, 128, 64, 128, 128, 128, 4, 128, 256, 1,
                                      false, 132, deep_gemm::GemmType::Normal, false, cutlass::bfloat16_t>);
}
