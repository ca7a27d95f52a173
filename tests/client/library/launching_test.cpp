#include <cuda.h>
#include <dlfcn.h>

#include <thread>

#include "common/base/record.hpp"
#include "tests/client/library/library_test.hpp"
#include "tests/support/gpu_driver.h"

namespace kcache::lib_tests {
namespace {

void* driver_function(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  return driver != nullptr ? dlsym(driver, name) : nullptr;
}

// In two steps, so that it is the versioned name that is looked up.
#define DRIVER(function) DRIVER_SYMBOL(function)
#define DRIVER_SYMBOL(function) reinterpret_cast<decltype(&(function))>(driver_function(#function))

// These run on the stand-in driver, which shows what was launched, and on a real GPU, which shows what was
// computed.
class Launching : public LibraryTest {
 protected:
  void SetUp() override {
    if (DRIVER(cuInit) == nullptr || DRIVER(cuInit)(0) != CUDA_SUCCESS)
      GTEST_SKIP() << "this machine has no CUDA driver or no GPU";
    start_daemon();
    use_device(0);
  }

  static bool is_stand_in() { return DRIVER(stand_in_calls) != nullptr; }

  void use_device(int device) {
    CUcontext context = nullptr;
    ASSERT_EQ(DRIVER(cuDevicePrimaryCtxRetain)(&context, device), CUDA_SUCCESS);
    ASSERT_EQ(DRIVER(cuCtxSetCurrent)(context), CUDA_SUCCESS);
    ASSERT_EQ(DRIVER(cuMemAlloc)(&out_, sizeof(int)), CUDA_SUCCESS);
  }

  static StandInLaunch last_launch() {
    StandInLaunch launch;
    if (is_stand_in()) DRIVER(stand_in_last_launch)(&launch);
    return launch;
  }

  void expect_stored(int value) const {
    int stored = 0;
    ASSERT_EQ(DRIVER(cuCtxSynchronize)(), CUDA_SUCCESS);
    ASSERT_EQ(DRIVER(cuMemcpyDtoH)(&stored, out_, sizeof stored), CUDA_SUCCESS);
    if (is_stand_in()) {
      EXPECT_EQ(last_launch().arguments.at(0), bytes_of(out_));
    } else {
      EXPECT_EQ(stored, value);
    }
  }

  static api::Source for_device(int value) { return {"k.cu", value_kernel(define_value(value))}; }

  CUdeviceptr out_ = 0;
};

class StandIn : public Launching {
 protected:
  void SetUp() override {
    if (!is_stand_in()) GTEST_SKIP() << "this needs the stand-in driver, which ctest provides";
    Launching::SetUp();
  }

  static int calls(const char* function = "") { return DRIVER(stand_in_calls)(function); }
};

TEST_F(Launching, FindsKernelsByNameExpressionSymbolAndPlainName) {
  const api::Program program =
      client_.compile(api::Source("k.cu",
                                  "template <int N> __global__ void put(int* out) { *out = N; }\n"
                                  "namespace space { __global__ void plain(int* out) { *out = 5; } }\n" +
                                      value_kernel(define_value(6)))
                          .name_expression("put<4>"));
  for (const auto& [name, value] : {std::pair("put<4>", 4), {"space::plain", 5}, {"store", 6}}) {
    const api::Kernel kernel = program.kernel(name);
    kernel.launch(kernel.config_for(1), nullptr, out_);
    expect_stored(value);
  }
  EXPECT_THAT(error_of(KCACHE_NOT_FOUND, [&] { program.kernel("missing"); }),
              HasSubstr("space::plain(int*)"));
}

TEST_F(Launching, TakesKernelsFromShippedBytesAndFromMemoisedLinks) {
  const auto launch_one = [&](const api::Kernel& kernel, int value) {
    kernel.launch(api::Config(1, 1), nullptr, out_);
    expect_stored(value);
  };
  const auto storing = [](int value) {
    return api::Source("k.cu", "__global__ void put(int* x) { *x = " + std::to_string(value) + "; }");
  };
  launch_one(api::Program::from_bytes("shipped", client_.compile(storing(4)).cubin()).kernel("put"), 4);
  for (const int value : {5, 6})
    launch_one(client_.kernel("link", "put", [&] { return api::Link().add(storing(value)); }), 5);
}

TEST_F(Launching, ReachesDeviceAndConstantGlobals) {
  const api::Program program = client_.compile(
      api::Source("k.cu", value_kernel("__constant__ int bias;\nnamespace space { __device__ int table[3]; "
                                       "}\n#define VALUE bias + space::table[0]"))
          .name_expression("&space::table"));
  const int value = 20;
  for (const auto& [name, size] : {std::pair("bias", 4U), {"space::table", 12U}}) {
    const api::Global global = program.global(name);
    EXPECT_EQ(global.size, size);
    EXPECT_EQ(DRIVER(cuMemcpyHtoD)(global.address, &value, sizeof value), CUDA_SUCCESS);
  }
  program.kernel("store").launch({1, 1}, nullptr, out_);
  expect_stored(40);
  error_of(KCACHE_NOT_FOUND, [&] { program.global("missing"); });
}

TEST_F(Launching, ChecksArgumentsAgainstTheParameters) {
  const api::Kernel kernel =
      client_.compile({"k.cu", "__global__ void add(int* out, char a, double b) { *out = a + b; }"})
          .kernel("add");
  EXPECT_THAT(error_of(KCACHE_INVALID_ARGUMENT,
                       [&] {
                         kernel.launch({1, 1}, nullptr, out_, 'a', 2.0F);
                       }),
              HasSubstr("takes arguments of (8, 1, 8) bytes, and was given (8, 1, 4)"));
  error_of(KCACHE_INVALID_ARGUMENT, [&] { kernel.launch({1, 1}, nullptr, out_); });
  kernel.launch({1, 1}, nullptr, out_, char{1}, 2.0);
  expect_stored(3);
  EXPECT_THAT(error_of(KCACHE_DRIVER_FAILED,
                       [&] {
                         kernel.launch({1, 2048}, nullptr, out_, char{1}, 2.0);
                       }),
              HasSubstr("2048x1x1 threads"));
}

TEST_F(Launching, OptsInToLargeSharedMemoryAndLaunchesCooperatively) {
  const api::Kernel kernel = client_
                                 .compile({"k.cu",
                                           "__global__ void last(int* out) { extern __shared__ volatile int "
                                           "tile[]; tile[15000] = 8; *out = tile[15000]; }"})
                                 .kernel("last");
  const api::Config config = api::Config(1, 1).shared_bytes(60'004);
  for (const api::Config& each : {config, config.cooperative()}) {
    kernel.launch(each, nullptr, out_);
    expect_stored(8);
  }
  EXPECT_EQ(last_launch().cooperative, is_stand_in());
  EXPECT_THAT(
      error_of(KCACHE_INVALID_ARGUMENT, [&] { kernel.launch(config.shared_bytes(1 << 20), nullptr, out_); }),
      HasSubstr("dynamic shared memory"));
}

TEST_F(Launching, OutlivesAResetOfTheContextAndGivesNativeHandles) {
  const api::Kernel kernel = client_.compile(for_device(9)).kernel("store");
  for (int turn = 0; turn < 2; ++turn) {
    kernel.launch({1, 1}, nullptr, out_);
    expect_stored(9);
    void* arguments[] = {&out_};
    for (CUfunction handle : {kernel.function(), reinterpret_cast<CUfunction>(kernel.native())}) {
      EXPECT_EQ(DRIVER(cuLaunchKernel)(handle, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr),
                CUDA_SUCCESS);
    }
    ASSERT_EQ(DRIVER(cuDevicePrimaryCtxReset)(0), CUDA_SUCCESS);
    use_device(0);
  }
}

TEST_F(Launching, WorksOnAThreadWithoutAContextAndAfterEvictionFromTheMemo) {
  api::Options one = options();
  one.memo_capacity = 1;
  const api::Client client(one);
  const api::Kernel evicted = client.kernel("first", "store", [] { return for_device(1); });
  client.kernel("second", "store", [] { return for_device(2); });
  std::thread([&] { evicted.launch({1, 1}, nullptr, out_); }).join();
  expect_stored(1);
}

TEST_F(Launching, StartsAResetContextAnewAsTheRuntimeDoes) {
  const api::Program program =
      client_.compile({"k.cu", "__device__ int g;\n__global__ void k(int x) { g = x; }"});
  const api::Kernel kernel = program.kernel("k");
  ASSERT_EQ(DRIVER(cuDevicePrimaryCtxReset)(0), CUDA_SUCCESS);
  kernel.launch({1, 1}, nullptr, 7);
  int stored = 0;
  ASSERT_EQ(DRIVER(cuMemcpyDtoH)(&stored, program.global("g").address, sizeof stored), CUDA_SUCCESS);
  EXPECT_EQ(stored, is_stand_in() ? 0 : 7);
  ASSERT_EQ(DRIVER(cuDevicePrimaryCtxReset)(0), CUDA_SUCCESS);
  EXPECT_EQ(program.global("g").size, sizeof(int));
  ASSERT_EQ(DRIVER(cuDevicePrimaryCtxReset)(0), CUDA_SUCCESS);
  EXPECT_NE(kernel.function(), nullptr);
}

TEST_F(Launching, LeavesACaptureValidWhenTheLastHandleGoes) {
  for (const unsigned flags : {CU_STREAM_DEFAULT, CU_STREAM_NON_BLOCKING}) {
    CUstream stream = nullptr;
    CUgraph graph = nullptr;
    api::Kernel kernel = client_.compile(for_device(1)).kernel("store");
    ASSERT_EQ(DRIVER(cuStreamCreate)(&stream, flags), CUDA_SUCCESS);
    ASSERT_EQ(DRIVER(cuStreamBeginCapture)(stream, CU_STREAM_CAPTURE_MODE_GLOBAL), CUDA_SUCCESS);
    kernel = {};
    EXPECT_EQ(DRIVER(cuStreamEndCapture)(stream, &graph), CUDA_SUCCESS) << flags;
  }
}

TEST_F(Launching, FitsACooperativeGridWithDynamicSharedMemory) {
  const api::Kernel kernel = client_.compile(for_device(3)).kernel("store");
  constexpr unsigned shared_bytes = 60'000;
  const kcache_kernel_attributes fitting = kernel.attributes_for(shared_bytes);
  kernel.launch(
      api::Config(fitting.full_grid_size, fitting.best_block_size).shared_bytes(shared_bytes).cooperative(),
      nullptr, out_);
  expect_stored(3);
  kernel.launch(kernel.config_for(1, shared_bytes), nullptr, out_);
  expect_stored(3);
  EXPECT_EQ(last_launch().shared_bytes, is_stand_in() ? shared_bytes : 0);
  error_of(KCACHE_INVALID_ARGUMENT, [&] { kernel.attributes_for(1 << 20); });
}

TEST_F(Launching, CompilesForTheDevicesOwnExtensionsAndMakesGridsOfWholeClusters) {
  if (is_stand_in()) use_device(1);
  int major = 0;
  ASSERT_EQ(DRIVER(cuDeviceGetAttribute)(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                                         is_stand_in() ? 1 : 0),
            CUDA_SUCCESS);
  const api::Program program = client_.compile(for_device(4).arch("native-a").emit(Output::ptx));
  EXPECT_THAT(std::string(program.ptx()),
              ::testing::ContainsRegex(major >= 9 ? "target sm_[0-9]+a\n" : "target sm_[0-9]+\n"));
  program.kernel("store").launch({1, 1}, nullptr, out_);
  expect_stored(4);
  if (major < 9) GTEST_SKIP() << "this GPU has no clusters";

  const api::Program clustered =
      client_.compile({"k.cu",
                       "__global__ __cluster_dims__(3, 1, 1) void line(int* out) { *out = gridDim.x; }\n"
                       "__global__ __cluster_dims__(2, 2, 1) void square() {}\n"});
  const api::Kernel line = clustered.kernel("line");
  line.launch(line.config_for(1), nullptr, out_);
  expect_stored(3);
  EXPECT_EQ(line.attributes().full_grid_size % 3, 0);
  EXPECT_THAT(error_of(KCACHE_INVALID_ARGUMENT, [&] { clustered.kernel("square").config_for(1); }),
              HasSubstr("__cluster_dims__"));
}

TEST_F(StandIn, IsAskedForTheNumberOfParametersAndKeepsCodeThatACaptureMayNeed) {
  const int asked = calls("cuKernelGetParamInfo");
  api::Kernel kernel = client_.compile(for_device(1)).kernel("store");
  EXPECT_EQ(calls("cuKernelGetParamInfo"), asked + 1);
  CUstream stream = nullptr;
  CUgraph graph = nullptr;
  ASSERT_EQ(DRIVER(cuStreamCreate)(&stream, CU_STREAM_DEFAULT), CUDA_SUCCESS);
  ASSERT_EQ(DRIVER(cuStreamBeginCapture)(stream, CU_STREAM_CAPTURE_MODE_GLOBAL), CUDA_SUCCESS);
  const int unloads = calls("cuLibraryUnload");
  kernel = {};
  EXPECT_EQ(calls("cuLibraryUnload"), unloads);
  EXPECT_EQ(DRIVER(cuStreamEndCapture)(stream, &graph), CUDA_SUCCESS);
}

TEST_F(StandIn, KeepsCodeLoadedForAGlobalAndOptsInOnce) {
  const int unloads = calls("cuLibraryUnload");
  const api::Global global = client_.compile(api::Source("g.cu", "__device__ int g;")).global("g");
  EXPECT_EQ(calls("cuLibraryUnload"), unloads);
  const api::Kernel kernel = client_.compile(for_device(1)).kernel("store");
  const api::Config large = api::Config(size_t{1}, 1).shared_bytes(64 << 10);
  kernel.launch(large, nullptr, out_);
  const int before = calls();
  kernel.launch(large, nullptr, out_);
  EXPECT_EQ(calls() - before, 1);
  error_of(KCACHE_DRIVER_FAILED, [&] { kernel.launch({(uint64_t{1} << 32) + 1, 1}, nullptr, out_); });
}

TEST_F(StandIn, IsAskedOnlyToLaunchOnceAKernelIsLoadedAndUnloadsWithTheLastHandle) {
  const int unloads = calls("cuLibraryUnload");
  {
    const api::Kernel kernel = client_.compile(for_device(1)).kernel("store");
    auto* const stream = reinterpret_cast<CUstream>(&out_);
    const int before = calls();
    for (int turn = 0; turn < 10; ++turn) kernel.launch(kernel.config_for(1000), stream, out_);
    EXPECT_EQ(calls() - before, 10);
    const StandInLaunch launch = last_launch();
    EXPECT_EQ(std::tuple(launch.grid[0], launch.block[0], launch.stream), std::tuple(2U, 768U, stream));
    EXPECT_EQ(calls("cuLibraryUnload"), unloads);
  }
  EXPECT_EQ(calls("cuLibraryUnload"), unloads + 1);
}

TEST_F(StandIn, GetsTheRightCubinForEachOfTwoGpus) {
  const api::Program first = client_.compile(for_device(1));
  for (const auto& [device, arch] : {std::pair(0, 86), {1, 90}, {0, 86}}) {
    use_device(device);
    client_.kernel("one signature", "store", [] { return for_device(1); }).launch({1, 1}, nullptr, out_);
    EXPECT_EQ(last_launch().code_arch, arch);
  }
  use_device(1);
  EXPECT_THAT(error_of(KCACHE_DRIVER_FAILED, [&] { first.kernel("store"); }),
              HasSubstr("compiled for sm_86, and the current device is sm_90"));
}

TEST_F(StandIn, GetsClusterLaunches) {
  use_device(1);
  const api::Kernel kernel = client_.compile(for_device(1)).kernel("store");
  for (const unsigned blocks : {2, 16}) {
    kernel.launch(api::Config(32, 64).cluster(blocks), nullptr, out_);
    EXPECT_THAT(last_launch().cluster, ::testing::ElementsAre(blocks, 1, 1));
  }
}

TEST_F(StandIn, GetsPtxAndANoteForAGpuThatIsNewerThanTheToolkit) {
  use_device(2);
  for (const api::Program& program :
       {client_.compile(for_device(1)), client_.compile(for_device(1).bypass_cache()),
        client_.link(api::Link().add(for_device(1)))}) {
    EXPECT_THAT(program.log(), HasSubstr("does not know sm_130, so this is PTX for compute_12"));
    program.kernel("store").launch({1, 1}, nullptr, out_);
    EXPECT_EQ(last_launch().code_arch / 10, 12);
  }
}

}  // namespace
}  // namespace kcache::lib_tests
