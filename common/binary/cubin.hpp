#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kcache::core {

// Holds the resources that a kernel needs, as "ptxas -v" counts them.
struct KernelFigures {
  std::string name;
  uint32_t registers = 0;
  // This is the static shared memory of one block.
  uint64_t shared_bytes = 0;
  // This is the stack of one thread, including the functions that the kernel calls.
  uint64_t local_bytes = 0;
  // This counts the __constant__ variables, which all kernels of a cubin share.
  uint64_t constant_bytes = 0;
  uint64_t parameter_bytes = 0;
  // These two are sums over the instructions of the kernel and of the functions that it calls. They do not
  // count how often an instruction runs.
  uint64_t spill_store_bytes = 0;
  uint64_t spill_load_bytes = 0;
  // This comes from __launch_bounds__, and is zero for a kernel without them.
  uint32_t max_block_size = 0;
};

struct CubinFigures {
  // This is the number of the architecture, such as 90.
  int arch = 0;
  // The kernels are sorted by name.
  std::vector<KernelFigures> kernels;
};

// Returns nothing if the bytes are not a whole cubin. It is safe on any bytes.
std::optional<CubinFigures> read_cubin(std::string_view bytes);

// Returns a name such as "scale<float>(float*, float, int)" for the symbol of a C++ kernel. Any other name
// stays as it is.
std::string demangled(const std::string& symbol);

}  // namespace kcache::core
