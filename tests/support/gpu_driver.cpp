// A stand-in libcuda.so.1 that runs nothing, and is as strict as NVIDIA's documentation of the driver. It
// loads lazily, so code that does not suit a device is refused when a kernel is first needed.
// $STAND_IN_GPUS lists compute capabilities ("86,90,130"), and $STAND_IN_DRIVER is the version (13090).

#include "tests/support/gpu_driver.h"

#include <cuda.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <list>
#include <mutex>
#include <set>
#include <sstream>
#include <utility>

#include "tests/support/gpu_code.hpp"

using kcache::testing::GpuCode;

// A primary context keeps its address when it is reset.
struct CUctx_st {
  int device = 0;
  int arch = 0;
  unsigned long long id = 0;
  // Until it is retained again.
  bool is_reset = false;
};

struct CUstream_st {
  bool is_blocking = false;
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
};

struct CUlib_st {
  GpuCode code;
  std::map<std::pair<unsigned long long, std::string>, std::string> globals;
};

struct CUkern_st {
  CUlibrary library = nullptr;
  std::string name;
  std::map<std::pair<int, int>, int> attributes;
};

struct CUfunc_st {
  CUkernel kernel = nullptr;
  unsigned long long context = 0;
};

namespace {

constexpr int max_shared_bytes = 99 * 1024;
constexpr int multiprocessors = 82;

struct State {
  State() {
    std::istringstream archs(std::getenv("STAND_IN_GPUS") != nullptr ? std::getenv("STAND_IN_GPUS")
                                                                     : "86,90,130");
    for (std::string arch; std::getline(archs, arch, ',');)
      devices.push_back({static_cast<int>(devices.size()), std::stoi(arch), ++last_id});
  }

  const int version =
      std::getenv("STAND_IN_DRIVER") != nullptr ? std::atoi(std::getenv("STAND_IN_DRIVER")) : 13090;
  std::mutex mutex;
  CUresult readiness = CUDA_ERROR_NOT_INITIALIZED;
  std::map<std::string, int> calls;
  unsigned long long last_id = 0;
  std::vector<CUctx_st> devices;
  std::set<CUlibrary> libraries;
  std::list<CUkern_st> kernels;
  std::list<CUfunc_st> functions;
  std::list<CUstream_st> streams;
  StandInLaunch last_launch;
};

State& state = *new State;
thread_local CUcontext current = nullptr;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

template <typename Work>
CUresult call(const char* function, Work work) {
  const std::lock_guard lock(state.mutex);
  ++state.calls[function];
  ++state.calls[""];
  return state.readiness != CUDA_SUCCESS ? state.readiness : work();
}

template <typename Work>
CUresult in_context(const char* function, Work work) {
  return call(function, [&] {
    if (current == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
    return current->is_reset ? CUDA_ERROR_CONTEXT_IS_DESTROYED : work();
  });
}

int resident_blocks(size_t shared_bytes) {
  return multiprocessors * (shared_bytes > max_shared_bytes / 2 ? 1 : 2);
}

bool is_device(CUdevice device) {
  return device >= 0 && static_cast<size_t>(device) < state.devices.size();
}

template <typename T, typename Value>
CUresult give(T* into, Value value) {
  if (into == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *into = static_cast<T>(value);
  return CUDA_SUCCESS;
}

// From a CUkernel, or from a CUfunction of the current context. Null for any other handle.
CUkernel kernel_of(const void* handle) {
  for (const CUfunc_st& function : state.functions) {
    if (&function == handle && current != nullptr && function.context == current->id)
      handle = function.kernel;
  }
  for (CUkern_st& kernel : state.kernels) {
    if (&kernel == handle && kernel.library != nullptr) return &kernel;
  }
  return nullptr;
}

CUresult check_runs(const GpuCode& code, int arch) {
  if (code.is_ptx) return code.arch <= arch ? CUDA_SUCCESS : CUDA_ERROR_INVALID_PTX;
  return code.arch / 10 == arch / 10 && code.arch <= arch ? CUDA_SUCCESS : CUDA_ERROR_NO_BINARY_FOR_GPU;
}

std::vector<std::vector<char>> allocations;

CUresult launch(CUfunction handle, StandInLaunch shape, void** arguments) {
  CUkernel kernel = kernel_of(handle);
  if (kernel == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  const GpuCode& code = kernel->library->code;
  if (const CUresult runs = check_runs(code, current->arch)) return runs;
  const GpuCode::Kernel& figures = code.kernels.at(kernel->name);
  const auto attribute = [&](int which) { return kernel->attributes[{current->device, which}]; };
  const int opted = attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
  const unsigned threads = shape.block[0] * shape.block[1] * shape.block[2];
  const bool is_grid =
      shape.grid[0] - 1 < INT32_MAX && shape.grid[1] - 1 < 65535 && shape.grid[2] - 1 < 65535;
  if (threads == 0 || threads > 1024 || !is_grid ||
      static_cast<int>(shape.shared_bytes) > (opted != 0 ? opted : 48 * 1024 - figures.shared_bytes)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (shape.cooperative && static_cast<int>(shape.grid[0]) > resident_blocks(shape.shared_bytes))
    return CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
  if (shape.cluster[0] == 0) shape.cluster = figures.cluster;
  if (const unsigned blocks = shape.cluster[0] * shape.cluster[1] * shape.cluster[2]) {
    const unsigned most = attribute(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) != 0 ? 16 : 8;
    if (current->arch < 90 || blocks > most || shape.grid[0] % shape.cluster[0] != 0)
      return CUDA_ERROR_INVALID_CLUSTER_SIZE;
  }
  for (const auto& [index, size] : figures.parameters)
    shape.arguments.emplace_back(static_cast<const char*>(arguments[index]), size);
  shape.kernel = kernel->name;
  shape.code_arch = code.arch;
  shape.device = current->device;
  state.last_launch = std::move(shape);
  return CUDA_SUCCESS;
}

}  // namespace

int stand_in_calls(const char* function) {
  const std::lock_guard lock(state.mutex);
  return state.calls[function];
}

void stand_in_last_launch(StandInLaunch* launch) {
  const std::lock_guard lock(state.mutex);
  *launch = state.last_launch;
}

// The names are those of cuda.h.
// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name,performance-no-int-to-ptr)

// NVRTC asks for this of any driver that it finds, for a cache of its own.
CUresult cuGetExportTable(const void** /*table*/, const CUuuid* /*id*/) {
  return CUDA_ERROR_INVALID_VALUE;
}

// Like the real one, it forks while it holds its lock, as if to run nvidia-modprobe. It also shuts down
// before the statics that were made before it was initialised.
CUresult cuInit(unsigned flags) {
  const std::lock_guard lock(state.mutex);
  if (flags != 0 || state.devices.empty())
    return flags != 0 ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_NO_DEVICE;
  if (state.readiness != CUDA_ERROR_NOT_INITIALIZED) return state.readiness;
  const pid_t child = fork();
  if (child == 0) _exit(0);
  waitpid(child, nullptr, 0);
  std::atexit([] { state.readiness = CUDA_ERROR_DEINITIALIZED; });
  return state.readiness = CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice /*device*/) {
  std::snprintf(name, size, "a stand-in for a GPU");
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  return give(version, state.version);
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  return give(name, error == CUDA_ERROR_NO_BINARY_FOR_GPU ? "CUDA_ERROR_NO_BINARY_FOR_GPU" : "CUDA_ERROR");
}

CUresult cuGetErrorString(CUresult /*error*/, const char** text) {
  return give(text, "from the stand-in");
}

CUresult cuDeviceGetCount(int* count) {
  return call(__func__, [&] { return give(count, state.devices.size()); });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return call(__func__, [&] {
    if (!is_device(device)) return CUDA_ERROR_INVALID_DEVICE;
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
      return give(value, state.devices[device].arch / 10);
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
      return give(value, state.devices[device].arch % 10);
    return attribute == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN ? give(value, max_shared_bytes)
                                                                              : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return call(__func__, [&] {
    if (!is_device(device)) return CUDA_ERROR_INVALID_DEVICE;
    state.devices[device].is_reset = false;
    return give(context, &state.devices[device]);
  });
}

CUresult cuDevicePrimaryCtxReset(CUdevice device) {
  return call(__func__, [&] {
    if (!is_device(device)) return CUDA_ERROR_INVALID_DEVICE;
    state.devices[device].is_reset = true;
    return give(&state.devices[device].id, ++state.last_id);
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return call(__func__, [&] { return give(context, current); });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return call(__func__, [&] { return give(&current, context); });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return call(__func__, [&] {
    return current != nullptr ? give(device, current->device) : CUDA_ERROR_INVALID_CONTEXT;
  });
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return in_context(__func__, [&] {
    return give(stream, &state.streams.emplace_back(CUstream_st{flags == CU_STREAM_DEFAULT}));
  });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode /*mode*/) {
  return in_context(__func__, [&] { return give(&stream->capture, CU_STREAM_CAPTURE_STATUS_ACTIVE); });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* /*graph*/) {
  return in_context(__func__, [&] {
    const bool is_valid =
        std::exchange(stream->capture, CU_STREAM_CAPTURE_STATUS_NONE) == CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return is_valid ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return in_context(__func__, [&] {
    if (stream != CU_STREAM_LEGACY) return give(status, stream->capture);
    for (const CUstream_st& other : state.streams) {
      if (other.is_blocking && other.capture != CU_STREAM_CAPTURE_STATUS_NONE)
        return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    }
    return give(status, CU_STREAM_CAPTURE_STATUS_NONE);
  });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return call(__func__, [&] { return give(mode, std::exchange(capture_mode, *mode)); });
}

CUresult cuCtxSynchronize() {
  return in_context(__func__, [] { return CUDA_SUCCESS; });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  return in_context(__func__, [&] {
    return give(address, reinterpret_cast<CUdeviceptr>(allocations.emplace_back(size).data()));
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return in_context(__func__, [&] {
    const auto is_it = [&](const auto& one) { return reinterpret_cast<CUdeviceptr>(one.data()) == address; };
    return std::erase_if(allocations, is_it) == 1 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuMemcpyHtoD(CUdeviceptr into, const void* from, size_t size) {
  return in_context(__func__,
                    [&] { return std::memcpy(reinterpret_cast<void*>(into), from, size), CUDA_SUCCESS; });
}

CUresult cuMemcpyDtoH(void* into, CUdeviceptr from, size_t size) {
  return in_context(__func__,
                    [&] { return std::memcpy(into, reinterpret_cast<void*>(from), size), CUDA_SUCCESS; });
}

CUresult cuLibraryLoadData(CUlibrary* library, const void* image, CUjit_option* /*options*/,
                           void** /*values*/, unsigned /*count*/, CUlibraryOption* /*more*/,
                           void** /*more_values*/, unsigned /*more_count*/) {
  return call(__func__, [&] {
    const auto code = GpuCode::read(static_cast<const char*>(image));
    if (!code || code->cuda_major > state.version / 1000) return CUDA_ERROR_INVALID_IMAGE;
    return give(library, *state.libraries.insert(new CUlib_st{*code, {}}).first);
  });
}

CUresult cuLibraryUnload(CUlibrary library) {
  return call(__func__, [&] {
    for (CUstream_st& stream : state.streams) {
      if (stream.capture != CU_STREAM_CAPTURE_STATUS_ACTIVE || capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        continue;
      stream.capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
      return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    }
    // A real driver might crash, and no caller looks at the status.
    if (state.libraries.erase(library) == 0) std::abort();
    for (CUkern_st& kernel : state.kernels)
      kernel.library = kernel.library == library ? nullptr : kernel.library;
    delete library;
    return CUDA_SUCCESS;
  });
}

CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary library, const char* name) {
  return call(__func__, [&] {
    if (!state.libraries.contains(library)) return CUDA_ERROR_INVALID_HANDLE;
    return library->code.kernels.contains(name)
               ? give(kernel, &state.kernels.emplace_back(CUkern_st{library, name, {}}))
               : CUDA_ERROR_NOT_FOUND;
  });
}

CUresult cuLibraryGetGlobal(CUdeviceptr* address, size_t* size, CUlibrary library, const char* name) {
  return in_context(__func__, [&] {
    if (!state.libraries.contains(library)) return CUDA_ERROR_INVALID_HANDLE;
    if (const CUresult runs = check_runs(library->code, current->arch)) return runs;
    if (!library->code.globals.contains(name)) return CUDA_ERROR_NOT_FOUND;
    std::string& memory = library->globals[{current->id, name}];
    memory.resize(library->code.globals.at(name));
    give(size, memory.size());
    return give(address, reinterpret_cast<CUdeviceptr>(memory.data()));
  });
}

CUresult cuKernelGetFunction(CUfunction* function, CUkernel kernel) {
  return in_context(__func__, [&] {
    if (kernel_of(kernel) != kernel) return CUDA_ERROR_INVALID_HANDLE;
    const CUresult runs = check_runs(kernel->library->code, current->arch);
    return runs != CUDA_SUCCESS
               ? runs
               : give(function, &state.functions.emplace_back(CUfunc_st{kernel, current->id}));
  });
}

CUresult cuKernelGetAttribute(int* value, CUfunction_attribute attribute, CUkernel kernel, CUdevice device) {
  return call(__func__, [&] {
    if (kernel_of(kernel) != kernel || !is_device(device)) return CUDA_ERROR_INVALID_HANDLE;
    switch (attribute) {
      case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return give(value, 1024);
      case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES:
        return give(value, kernel->library->code.kernels.at(kernel->name).shared_bytes);
      case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH:
      case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT:
      case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH:
        return give(value, kernel->library->code.kernels.at(kernel->name)
                               .cluster.at(attribute - CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH));
      case CU_FUNC_ATTRIBUTE_NUM_REGS: return give(value, 32);
      case CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES:
      case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: return give(value, 0);
      default: return CUDA_ERROR_INVALID_VALUE;
    }
  });
}

CUresult cuKernelSetAttribute(CUfunction_attribute attribute, int value, CUkernel kernel, CUdevice device) {
  return call(__func__, [&] {
    if (kernel_of(kernel) != kernel || !is_device(device)) return CUDA_ERROR_INVALID_HANDLE;
    const int most = attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                         ? max_shared_bytes - kernel->library->code.kernels.at(kernel->name).shared_bytes
                     : attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED ? 1
                                                                                        : -1;
    return value <= most ? give(&kernel->attributes[{device, attribute}], value) : CUDA_ERROR_INVALID_VALUE;
  });
}

// The cuda.h of CUDA 13.0 does not declare it.
extern "C" CUresult cuKernelGetParamCount(CUkernel kernel, size_t* count) {
  return call(__func__, [&] {
    if (kernel_of(kernel) != kernel) return CUDA_ERROR_INVALID_HANDLE;
    if (kernel->library->code.is_ptx) return CUDA_ERROR_NOT_SUPPORTED;
    return give(count, kernel->library->code.kernels.at(kernel->name).parameters.size());
  });
}

CUresult cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t* offset, size_t* size) {
  return call(__func__, [&] {
    if (kernel_of(kernel) != kernel) return CUDA_ERROR_INVALID_HANDLE;
    if (kernel->library->code.is_ptx) return CUDA_ERROR_NOT_SUPPORTED;
    const auto& parameters = kernel->library->code.kernels.at(kernel->name).parameters;
    return parameters.contains(index) && offset != nullptr ? give(size, parameters.at(index))
                                                           : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuOccupancyMaxPotentialBlockSize(int* grid, int* block, CUfunction function,
                                          CUoccupancyB2DSize /*shared_for*/, size_t shared, int /*limit*/) {
  return in_context(__func__, [&] {
    return kernel_of(function) != nullptr ? (give(grid, resident_blocks(shared)), give(block, 768))
                                          : CUDA_ERROR_INVALID_HANDLE;
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** arguments, void** /*extra*/) {
  return in_context(__func__, [&] {
    return launch(function,
                  {"",
                   0,
                   0,
                   {grid_x, grid_y, grid_z},
                   {block_x, block_y, block_z},
                   {},
                   shared_bytes,
                   false,
                   stream,
                   {}},
                  arguments);
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments,
                          void** /*extra*/) {
  return in_context(__func__, [&] {
    StandInLaunch shape{"",
                        0,
                        0,
                        {config->gridDimX, config->gridDimY, config->gridDimZ},
                        {config->blockDimX, config->blockDimY, config->blockDimZ},
                        {},
                        config->sharedMemBytes,
                        false,
                        config->hStream,
                        {}};
    for (const CUlaunchAttribute* one = config->attrs; one != config->attrs + config->numAttrs; ++one) {
      if (one->id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) {
        shape.cooperative = one->value.cooperative != 0;
      } else if (one->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
        shape.cluster = {one->value.clusterDim.x, one->value.clusterDim.y, one->value.clusterDim.z};
      } else {
        return CUDA_ERROR_INVALID_VALUE;
      }
    }
    return launch(function, shape, arguments);
  });
}

// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name,performance-no-int-to-ptr)
