#include <cuda_occupancy.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/base/text.hpp"
#include "common/binary/architecture.hpp"
#include "common/binary/occupancy.hpp"
#include "tests/support/test_bed.hpp"

namespace kcache::testing {
namespace {

TEST(Architectures, HaveOneSpelling) {
  for (const char* text : {"sm_90", "SM90", "90", "9.0"}) EXPECT_EQ(canonical_arch(text), "sm_90");
  EXPECT_EQ(canonical_arch("10.0f"), "sm_100f");
  EXPECT_EQ(canonical_arch("compute_90a"), "compute_90a");
  for (const char* text : {"", "sm_", "9", "hopper", "sm_90b"})
    EXPECT_EQ(canonical_arch(text), std::nullopt) << text;
}

// ptxas warns of launch bounds that ask for more threads than a multiprocessor has.
int resident_threads_by_ptxas(int arch) {
  std::string text;
  for (int blocks = 1; blocks <= 12; ++blocks) {
    const std::string number = std::to_string(blocks);
    text.append("extern \"C\" __global__ __launch_bounds__(256, ").append(number).append(") void blocks_");
    text.append(number).append("_() {}\n");
  }
  Request request = request_for("k.cu", text);
  request.arch = "sm_" + std::to_string(arch);
  const ToolkitFiles files = nvrtc_in(fetched(arch < 75 ? "cuda-12" : "cuda-13.5") + "/nvidia");
  const std::string log = TestBed().direct(request, files).log;
  int blocks = 0;
  while (blocks < 12 && !contains(log, "threads per SM for entry blocks_" + std::to_string(blocks + 1) + "_"))
    ++blocks;
  return 256 * blocks;
}

// The calculator knows how much shared memory each architecture from Volta on can be given. The two older
// ones here have 96 KiB, by the CUDA programming guide.
size_t shared_bytes_by_calculator(const cudaOccDeviceProp& device) {
  if (device.computeMajor < 7) return 96 * kibibyte;
  size_t most = 0;
  for (size_t size = kibibyte; cudaOccAlignUpShmemSizeVoltaPlus(&size, &device) == CUDA_OCC_SUCCESS;
       size += kibibyte)
    most = size;
  return most;
}

// Nothing that the calculator is given comes from kcache's table. It and the architectures are those of the
// newest release.
TEST(Occupancy, IsWhatTheToolkitsCalculatorGives) {
  const ToolkitFiles newest = nvrtc_in(fetched("cuda-13.5") + "/nvidia");
  std::vector<int> archs = must(nvrtc_tool().load(newest.libraries))->info().architectures;
  ASSERT_FALSE(archs.empty());
  archs.insert(archs.end(), {52, 61, 70});
  for (const int arch : archs) {
    ASSERT_NE(multiprocessor_of(arch), nullptr) << arch;
    const Multiprocessor& multiprocessor = *multiprocessor_of(arch);
    cudaOccDeviceProp device;
    device.computeMajor = arch / 10;
    device.computeMinor = arch % 10;
    device.maxThreadsPerBlock = 1024;
    device.maxThreadsPerMultiprocessor = resident_threads_by_ptxas(arch);
    device.regsPerBlock = device.regsPerMultiprocessor = 65'536;
    device.warpSize = 32;
    device.numSms = 1;
    device.sharedMemPerBlock = device.sharedMemPerBlockOptin = 48 * kibibyte;
    device.sharedMemPerMultiprocessor = shared_bytes_by_calculator(device);
    device.reservedSharedMemPerBlock = arch >= 80 ? kibibyte : 0;
    for (const uint32_t registers : {10, 33, 64, 90, 168, 255}) {
      for (const auto& [shared, bound] :
           {std::pair(0, 0), {512, 32}, {20'000, 128}, {49'152, 0}, {4'000, 100}}) {
        cudaOccFuncAttributes function;
        function.numRegs = static_cast<int>(registers);
        function.sharedSizeBytes = shared;
        function.maxThreadsPerBlock = bound != 0 ? bound : 1024;
        const cudaOccDeviceState state;
        std::pair<int, int> expected;
        ASSERT_EQ(cudaOccMaxPotentialOccupancyBlockSize(&expected.first, &expected.second, &device, &function,
                                                        &state, size_t{0}),
                  CUDA_OCC_SUCCESS);
        const Occupancy best = best_occupancy(multiprocessor, {"", registers, static_cast<uint64_t>(shared),
                                                               0, 0, 0, 0, 0, static_cast<uint32_t>(bound)});
        ASSERT_EQ(std::pair(best.blocks, best.block_size), expected)
            << arch << " " << registers << " " << shared;
      }
    }
  }
}

}  // namespace
}  // namespace kcache::testing
