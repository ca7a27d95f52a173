#include <cutlass/gemm/device/gemm.h>

using Half = cutlass::half_t;
using Rows = cutlass::layout::RowMajor;
using Columns = cutlass::layout::ColumnMajor;
using Gemm = cutlass::gemm::device::Gemm<Half, Rows, Half, Columns, Half, Rows, float, cutlass::arch::OpClassTensorOp,
                                         cutlass::arch::Sm80>;

// Multiplies two square matrices.
extern "C" int multiply(int size, const Half* left, const Half* right, Half* product) {
  const Gemm::Arguments arguments({size, size, size}, {left, size}, {right, size}, {product, size}, {product, size});
  return static_cast<int>(Gemm()(arguments));
}
