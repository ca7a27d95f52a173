#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kcache::core {

// What a kernel needs, as "ptxas -v" counts it.
struct KernelFigures {
  std::string name;
  uint32_t registers = 0;
  // Static shared memory of one block.
  uint64_t shared_bytes = 0;
  // The stack of one thread, with that of the functions that it calls.
  uint64_t local_bytes = 0;
  // The __constant__ variables, which all kernels of a cubin share.
  uint64_t constant_bytes = 0;
  uint64_t parameter_bytes = 0;
  // Summed over its instructions and those of the functions that it calls, not over a run.
  uint64_t spill_store_bytes = 0;
  uint64_t spill_load_bytes = 0;
  // From __launch_bounds__, or zero.
  uint32_t max_block_size = 0;
};

struct CubinFigures {
  // Such as 90.
  int arch = 0;
  // In the order of their names.
  std::vector<KernelFigures> kernels;
};

// Safe on any bytes. Nothing if they are not a whole cubin.
std::optional<CubinFigures> read_cubin(std::string_view bytes);

// "scale<float>(float*, float, int)" for a C++ kernel's symbol. Any other name stays as it is.
std::string demangled(const std::string& symbol);

}  // namespace kcache::core
