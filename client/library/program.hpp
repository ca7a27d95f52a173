#pragma once

#include <kcache/kcache.h>

#include <atomic>
#include <cstring>
#include <list>
#include <memory>

#include "client/compiled.hpp"
#include "client/driver.hpp"

// Lives inside its program, whose count it shares. Nothing but the atomics changes once it is made.
struct kcache_kernel {
  kcache_program* program = nullptr;
  const kcache::core::Driver* driver = nullptr;
  decltype(kcache::core::Driver::launch_kernel) launch = nullptr;
  void* native = nullptr;
  // The most dynamic shared memory that needs no opt-in, or none that has not been made.
  std::atomic<unsigned> plain_shared_bytes = 0;
  int device = 0;
  std::string name;
  kcache_kernel_attributes attributes{};
  // From __cluster_dims__, or all zero.
  std::array<int, 3> required_cluster{};
  // Nothing if the driver does not report them.
  std::optional<std::vector<size_t>> parameter_sizes;
  // One bit for each device on which the opt-in has been made.
  std::atomic<uint64_t> large_shared_devices = 0;
  std::atomic<uint64_t> large_cluster_devices = 0;
};

struct kcache_program {
  ~kcache_program();

  // Loads it for the current device.
  kcache::core::Result<void*> load();
  // The kernel does not come with a count of its own.
  kcache::core::Result<kcache_kernel*> kernel(const char* wanted);
  // One that has been loaded, or null. It needs state_mutex.
  kcache_kernel* known_kernel(int device, const char* wanted) {
    for (kcache_kernel& one : kernels) {
      if (one.device == device && std::strcmp(one.name.c_str(), wanted) == 0) return &one;
    }
    return nullptr;
  }

  std::atomic<uint64_t> references = 1;
  std::optional<kcache::core::Error> error;
  std::string name;
  std::string key;
  kcache::core::Served served = kcache::core::Served::local;
  kcache::core::CompileOutput output;
  // By name expression.
  std::vector<std::pair<std::string, std::string>> lowered_names;

  // Under state_mutex.
  void* library = nullptr;
  unsigned loaded_in_generation = 0;
  std::list<kcache_kernel> kernels;
};

namespace kcache::core {

struct ProgramRelease {
  void operator()(kcache_program* program) const { kcache_program_release(program); }
};
using ProgramHandle = std::unique_ptr<kcache_program, ProgramRelease>;

ProgramHandle make_program(const Request& request, Result<Compiled> result);

// Gives the program to a caller of the C interface, and returns its error.
Result<> hand_over(ProgramHandle program, kcache_program** out);

Result<Output> output_of(kcache_output output);

// Asks the driver all that launches will need.
Result<> describe(kcache_kernel& kernel);

}  // namespace kcache::core
