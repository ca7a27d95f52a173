#include "client/gpu/driver.hpp"

#include <memory>

#include "common/binary/architecture.hpp"
#include "common/os/shared_library.hpp"

namespace kcache::core {
namespace {

// These are the numbers of two device attributes in cuda.h.
constexpr int compute_capability_major = 75;
constexpr int compute_capability_minor = 76;

std::unique_ptr<Driver> load() {
  const LoadingLibrary loading;
  const auto library = SharedLibrary::open({"libcuda.so.1"});
  int version = 0;
  if (!library || library->call(-1, "cuDriverGetVersion", &version) != Driver::success) return nullptr;
  auto driver = std::make_unique<Driver>();
  // The driver encodes its version as 1000 * major + 10 * minor.
  driver->version = std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
  const auto find = [&]<typename Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(library->find(name));
    return function != nullptr;
  };
  // Older drivers lack these functions, which then stay null.
  find(driver->launch_kernel_ex, "cuLaunchKernelEx");
  find(driver->library_load_data, "cuLibraryLoadData");
  find(driver->library_unload, "cuLibraryUnload");
  find(driver->library_get_kernel, "cuLibraryGetKernel");
  find(driver->library_get_global, "cuLibraryGetGlobal");
  find(driver->kernel_get_function, "cuKernelGetFunction");
  find(driver->kernel_get_attribute, "cuKernelGetAttribute");
  find(driver->kernel_set_attribute, "cuKernelSetAttribute");
  find(driver->kernel_get_param_info, "cuKernelGetParamInfo");
  find(driver->kernel_get_param_count, "cuKernelGetParamCount");
  const bool has_required = find(driver->init, "cuInit") && find(driver->get_error_name, "cuGetErrorName") &&
                            find(driver->get_error_string, "cuGetErrorString") &&
                            find(driver->device_get_count, "cuDeviceGetCount") &&
                            find(driver->device_get_name, "cuDeviceGetName") &&
                            find(driver->device_get_attribute, "cuDeviceGetAttribute") &&
                            find(driver->primary_context_retain, "cuDevicePrimaryCtxRetain") &&
                            find(driver->context_get_current, "cuCtxGetCurrent") &&
                            find(driver->context_set_current, "cuCtxSetCurrent") &&
                            find(driver->context_get_device, "cuCtxGetDevice") &&
                            find(driver->occupancy_block_size, "cuOccupancyMaxPotentialBlockSize") &&
                            find(driver->stream_is_capturing, "cuStreamIsCapturing") &&
                            find(driver->exchange_capture_mode, "cuThreadExchangeStreamCaptureMode") &&
                            find(driver->launch_kernel, "cuLaunchKernel");
  if (!has_required) return nullptr;
  return driver;
}

}  // namespace

const Driver* Driver::open() {
  std::unique_ptr<Driver> driver = load();
  const Lock lock(opening_mutex);
  if (!is_opened) {
    opened = driver.release();
    is_opened = true;
  }
  return opened;
}

Result<std::string> Driver::arch_of(int device) const {
  int major = 0;
  int minor = 0;
  int status = init(0);
  if (status == success) status = device_get_attribute(&major, compute_capability_major, device);
  if (status == success) status = device_get_attribute(&minor, compute_capability_minor, device);
  if (status != success) return Error{ErrorCode::no_gpu, failure("no GPU can be used", status).message};
  return "sm_" + std::to_string(major) + std::to_string(minor);
}

std::string Driver::name_of_device(int device) const {
  std::array<char, 256> name{};
  return device_get_name(name.data(), name.size() - 1, device) == success ? name.data() : "";
}

Result<> Driver::need_context(int device) const {
  void* context = nullptr;
  int status = context_get_current(&context);
  if (status == success && context != nullptr) return {};
  if (status == success) status = primary_context_retain(&context, device);
  if (status == success) status = context_set_current(context);
  if (status != success) return failure("cannot make a CUDA context current", status);
  return {};
}

bool Driver::restore_context(int status, int device) const {
  if (status == invalid_context) return static_cast<bool>(need_context(device));
  if (status != context_is_destroyed) return false;
  void* current = nullptr;
  if (context_get_current(&current) != success) return false;
  // Retaining a primary context starts it anew. Any other context that was destroyed stays an error.
  void* primary = nullptr;
  if (primary_context_retain(&primary, device) != success) return false;
  return current == primary;
}

void Driver::unload(void* library) const {
  // Asking the legacy stream fails while any blocking stream of the context is being captured.
  constexpr uintptr_t legacy_stream = 1;
  constexpr int capture_is_under_way = 906;
  int ignored = 0;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (stream_is_capturing(reinterpret_cast<void*>(legacy_stream), &ignored) == capture_is_under_way) return;
  // Other captures cannot be detected. Unloading would invalidate them in any capture mode but the relaxed
  // one.
  constexpr int relaxed = 2;
  int mode = relaxed;
  const bool is_exchanged = exchange_capture_mode(&mode) == success;
  library_unload(library);
  if (is_exchanged) exchange_capture_mode(&mode);
}

Error Driver::failure(const std::string& what, int status) const {
  const char* name = nullptr;
  const char* text = nullptr;
  const bool is_known =
      get_error_name(status, &name) == success && get_error_string(status, &text) == success;
  if (!is_known) return {ErrorCode::driver_failed, what + ": CUDA error " + std::to_string(status)};
  return {ErrorCode::driver_failed, what + ": " + name + " (" + text + ")"};
}

Result<std::string> current_arch() {
  const Driver* driver = Driver::get();
  if (driver == nullptr)
    return Error{ErrorCode::no_gpu, "no GPU can be used: there is no CUDA driver (libcuda.so.1)"};
  return driver->arch_of(driver->current_device());
}

bool is_native_arch(std::string_view text) {
  return text == "native" || text == "native-a" || text == "native-f";
}

Result<std::string> native_arch(std::string_view text) {
  constexpr int first_arch_with_own_extensions = 90;
  constexpr int first_arch_with_family_extensions = 100;
  auto arch = current_arch();
  if (!arch) return arch;
  if (text == "native-a" && arch_number(*arch) >= first_arch_with_own_extensions) *arch += 'a';
  if (text == "native-f" && arch_number(*arch) >= first_arch_with_family_extensions) *arch += 'f';
  return arch;
}

}  // namespace kcache::core
