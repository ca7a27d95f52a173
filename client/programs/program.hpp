#pragma once

#include <kcache/kcache.h>

#include <atomic>
#include <cstring>
#include <list>
#include <map>
#include <memory>
#include <span>

#include "client/gpu/driver.hpp"
#include "common/request/compiled.hpp"

// This is the C handle of a kernel that has been loaded for one device. Its program owns it, and it shares
// the program's reference count. Any thread may use it, because only the atomic members change once it is
// made.
struct kcache_kernel {
  kcache_program* program = nullptr;
  // This is the kernel of the same program that was loaded before this one.
  kcache_kernel* earlier = nullptr;
  const kcache::core::Driver* driver = nullptr;
  decltype(kcache::core::Driver::launch_kernel) launch = nullptr;
  void* native = nullptr;
  // A launch with up to this much dynamic shared memory needs no opt-in, or only one that has already been
  // made.
  std::atomic<unsigned> plain_shared_bytes = 0;
  int device = 0;
  std::string name;
  kcache_kernel_attributes attributes{};
  // These extents come from __cluster_dims__. They are all zero for a kernel without it.
  std::array<int, 3> required_cluster{};
  // This has no value if the driver does not report the sizes.
  std::optional<std::vector<size_t>> parameter_sizes;
  // Each mask has one bit for each device on which that opt-in has been made.
  std::atomic<uint64_t> large_shared_devices = 0;
  std::atomic<uint64_t> large_cluster_devices = 0;
};

// This is the C handle of the result of a compile or a link, and of the code that has been loaded from it.
// Callers, memos and pending programs own it through its reference count. Any thread may use it, and the
// thread that drops the last reference destroys it.
struct kcache_program {
  ~kcache_program();

  // Loads the program for the current device unless it is loaded already, and returns the driver's library
  // handle.
  kcache::core::Result<void*> load();
  // Returns the kernel for the current device, and loads it if need be. It adds no reference for the caller.
  kcache::core::Result<kcache_kernel*> kernel(const char* wanted);
  // Returns a kernel that has been loaded, or null. It takes no lock.
  kcache_kernel* known_kernel(int device, const char* wanted) const {
    for (kcache_kernel* one = newest_kernel.load(std::memory_order_acquire); one != nullptr;
         one = one->earlier) {
      if (one->device == device && std::strcmp(one->name.c_str(), wanted) == 0) return one;
    }
    return nullptr;
  }

  std::atomic<uint64_t> references = 1;
  std::optional<kcache::core::Error> error;
  std::string name;
  std::string key;
  kcache::core::Served served = kcache::core::Served::local;
  kcache::core::CompileOutput output;
  // A program that is a fatbin has no code in `output`. Its kernels' symbols are known only if it was
  // compiled here.
  std::string fatbin;
  std::vector<std::string> fatbin_kernels;
  // Each pair is a name expression and its lowered name.
  std::map<std::string, std::string, std::less<>> lowered_names;

  static inline kcache::core::ForkSafeMutex mutex;
  void* library KCACHE_GUARDED_BY(mutex) = nullptr;
  unsigned loaded_in_generation KCACHE_GUARDED_BY(mutex) = 0;
  std::list<kcache_kernel> kernels KCACHE_GUARDED_BY(mutex);
  // The same kernels are chained from here, for readers that take no lock.
  std::atomic<kcache_kernel*> newest_kernel = nullptr;
};

namespace kcache::core {

// This deleter lets a ProgramHandle own one reference to a program.
struct ProgramRelease {
  void operator()(kcache_program* program) const { kcache_program_release(program); }
};
using ProgramHandle = std::unique_ptr<kcache_program, ProgramRelease>;

ProgramHandle make_program(const Request& request, Result<Compiled> result);

// Returns a program that has no name, and holds only this error.
ProgramHandle failed_program(Error error);

// Gives the program to a caller of the C interface, and returns its error.
Result<> hand_over(ProgramHandle program, kcache_program** out);

Result<Output> output_of(kcache_output output);

// Fills in everything that launches of the kernel will need, by asking the driver.
Result<> describe(kcache_kernel& kernel);

// Packs the source's programs, one for each of its `fatbin_archs`, into one program with nvFatbin. If any of
// them has failed, it returns the first that has.
ProgramHandle make_fatbin(const kcache_source& source, std::span<ProgramHandle> parts);

}  // namespace kcache::core
