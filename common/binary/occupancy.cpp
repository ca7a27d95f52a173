#include "common/binary/occupancy.hpp"

#include <algorithm>

namespace kcache::core {
namespace {

constexpr Multiprocessor multiprocessors[] = {
    {50, 2048, 32, 64},   {52, 2048, 32, 96},   {53, 2048, 32, 64},   {61, 2048, 32, 96},
    {62, 2048, 32, 64},   {70, 2048, 32, 96},   {72, 2048, 32, 96},   {75, 1024, 16, 64},
    {80, 2048, 32, 164},  {86, 1536, 16, 100},  {87, 1536, 16, 164},  {88, 1536, 16, 100},
    {89, 1536, 24, 100},  {90, 2048, 32, 228},  {100, 2048, 32, 228}, {101, 1536, 24, 228},
    {103, 2048, 32, 228}, {107, 1024, 16, 328}, {110, 1536, 24, 228}, {120, 1536, 24, 100},
    {121, 1536, 24, 100}};

constexpr int warp = 32;
constexpr uint32_t max_threads_per_block = 1024;
// The registers of a multiprocessor are split into partitions, and each warp takes all of its own from one.
constexpr int partitions = 4;
constexpr uint64_t partition_registers = 16'384;
constexpr uint64_t register_allocation_unit = 256;

uint64_t round_up(uint64_t value, uint64_t step) {
  return (value + step - 1) / step * step;
}

int resident_blocks(const Multiprocessor& multiprocessor, const KernelFigures& kernel, int block_size) {
  const uint64_t warps = round_up(block_size, warp) / warp;
  uint64_t blocks = std::min<uint64_t>(multiprocessor.blocks, multiprocessor.threads / warp / warps);
  if (kernel.registers > 0) {
    const uint64_t warp_registers = round_up(uint64_t{kernel.registers} * warp, register_allocation_unit);
    const uint64_t warps_per_partition = partition_registers / warp_registers;
    blocks = std::min(blocks, warps_per_partition * partitions / warps);
  }
  // From sm_80 on, the system reserves shared memory in each block, and allocates it in smaller units.
  const bool reserves = multiprocessor.arch >= 80;
  const uint64_t reserved_bytes = reserves ? 1024 : 0;
  const uint64_t shared_allocation_unit = reserves ? 128 : 256;
  const uint64_t shared = round_up(kernel.shared_bytes + reserved_bytes, shared_allocation_unit);
  if (shared > 0) blocks = std::min(blocks, multiprocessor.shared_kibibytes * uint64_t{1024} / shared);
  return static_cast<int>(blocks);
}

}  // namespace

const Multiprocessor* multiprocessor_of(int arch) {
  const auto* found = std::find_if(std::begin(multiprocessors), std::end(multiprocessors),
                                   [&](const Multiprocessor& one) { return one.arch == arch; });
  return found != std::end(multiprocessors) ? found : nullptr;
}

Occupancy best_occupancy(const Multiprocessor& multiprocessor, const KernelFigures& kernel) {
  const uint32_t launch_bound = kernel.max_block_size != 0 ? kernel.max_block_size : max_threads_per_block;
  const auto largest = static_cast<int>(std::min(launch_bound, max_threads_per_block));
  Occupancy best;
  for (auto aligned = static_cast<int>(round_up(largest, warp)); aligned > 0; aligned -= warp) {
    const int block_size = std::min(aligned, largest);
    const int blocks = resident_blocks(multiprocessor, kernel, block_size);
    if (blocks * block_size > best.blocks * best.block_size) {
      best = {block_size, blocks, static_cast<double>(blocks * aligned) / multiprocessor.threads};
    }
  }
  return best;
}

}  // namespace kcache::core
