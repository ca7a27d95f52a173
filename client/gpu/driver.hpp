#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <string>

#include "client/process/fork_safety.hpp"
#include "common/base/result.hpp"

namespace kcache::core {

// Driver holds the few parts of the CUDA Driver API that kcache uses. The names and numbers are those of
// cuda.h, which is not needed to build. Handles are void*.
//
// The process has one Driver, which is never freed and does not change once it is opened. Any thread may use
// it.
struct Driver {
  static constexpr int success = 0;
  static constexpr int invalid_value = 1;
  static constexpr int out_of_memory = 2;
  static constexpr int not_found = 500;
  static constexpr int invalid_context = 201;
  static constexpr int context_is_destroyed = 709;

  struct LaunchAttribute {
    int id;
    alignas(8) std::array<unsigned, 16> value;
  };
  struct LaunchConfig {
    std::array<unsigned, 3> grid;
    std::array<unsigned, 3> block;
    unsigned shared_bytes;
    void* stream;
    LaunchAttribute* attributes;
    unsigned attribute_count;
  };

  // Returns the driver, or null on a machine without one. The first call opens it, and it is never closed.
  // This is thread-safe.
  static const Driver* get() { return is_open() ? opened : open(); }
  static bool is_open() { return is_opened.load(std::memory_order_acquire); }

  // Returns the device of the current context. Without a context it returns the first device, as the CUDA
  // runtime does.
  int current_device() const {
    int device = 0;
    return context_get_device(&device) == success ? device : 0;
  }

  // Initialises the driver, and returns the device's architecture, such as "sm_90".
  Result<std::string> arch_of(int device) const;
  // Returns the model, such as "NVIDIA H100 PCIe". Call arch_of() first.
  std::string name_of_device(int device) const;

  // Makes the device's primary context current if this thread has none, as the CUDA runtime does.
  Result<> need_context(int device) const;

  // Takes the status of a call that needs a context, and returns whether to repeat the call. If the thread
  // had no context, or the device's primary context has been reset, it first restores the context as the CUDA
  // runtime would.
  bool restore_context(int status, int device) const;

  // Unloads the library, unless a graph that is being captured may need it.
  void unload(void* library) const;

  // Returns an error that reads "<what>: <the driver's name and text for the status>".
  Error failure(const std::string& what, int status) const;

  // This is the CUDA version that the driver supports, such as "13.0".
  std::string version;

  int (*init)(unsigned) = nullptr;
  int (*get_error_name)(int, const char**) = nullptr;
  int (*get_error_string)(int, const char**) = nullptr;
  int (*device_get_count)(int*) = nullptr;
  int (*device_get_name)(char*, int, int) = nullptr;
  int (*device_get_attribute)(int*, int, int) = nullptr;
  int (*primary_context_retain)(void**, int) = nullptr;
  int (*context_get_current)(void**) = nullptr;
  int (*context_set_current)(void*) = nullptr;
  int (*context_get_device)(int*) = nullptr;
  int (*occupancy_block_size)(int*, int*, void*, void*, size_t, int) = nullptr;
  int (*launch_kernel)(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*,
                       void**, void**) = nullptr;
  int (*stream_is_capturing)(void*, int*) = nullptr;
  int (*exchange_capture_mode)(int*) = nullptr;
  // The functions from here on are null before CUDA 12.0.
  int (*launch_kernel_ex)(const LaunchConfig*, void*, void**, void**) = nullptr;
  int (*library_load_data)(void**, const void*, void*, void*, unsigned, void*, void*, unsigned) = nullptr;
  int (*library_unload)(void*) = nullptr;
  int (*library_get_kernel)(void**, void*, const char*) = nullptr;
  int (*library_get_global)(unsigned long long*, size_t*, void*, const char*) = nullptr;
  int (*kernel_get_function)(void**, void*) = nullptr;
  int (*kernel_get_attribute)(int*, int, void*, int) = nullptr;
  int (*kernel_set_attribute)(int, int, void*, int) = nullptr;
  // This function is null before CUDA 12.4.
  int (*kernel_get_param_info)(void*, size_t, size_t*, size_t*) = nullptr;
  // This function is null before CUDA 13.2.
  int (*kernel_get_param_count)(void*, size_t*) = nullptr;

 private:
  static const Driver* open();

  // Several threads may load the driver at once. The first to take this mutex sets `is_opened` and `opened`.
  // Neither changes afterwards, so a thread that has seen `is_opened` reads `opened` without the mutex.
  static inline ForkSafeMutex opening_mutex;
  static inline std::atomic<bool> is_opened = false;
  static inline const Driver* opened = nullptr;
};

// Returns the architecture of the current device. The error is `no_gpu`.
Result<std::string> current_arch();

// Returns whether the text asks for the current device's architecture. "native" asks for the plain one,
// "native-a" adds the device's own extensions, and "native-f" adds those of its family.
bool is_native_arch(std::string_view text);

// Returns the architecture for such a text, as in "sm_90a". For a device without such extensions it returns
// the plain architecture.
Result<std::string> native_arch(std::string_view text);

}  // namespace kcache::core
