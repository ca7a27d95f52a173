#include "daemon/base/capacity.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <sstream>
#include <utility>

#include "common/base/text.hpp"
#include "common/os/descriptor.hpp"

namespace kcache::core {
namespace {

// Returns the first two numbers in a file. The first is zero if there is no limit, that is, if the file says
// "max" or -1, or is missing.
std::pair<int64_t, int64_t> numbers_in(const std::string& path) {
  std::pair<int64_t, int64_t> numbers{};
  if (const auto text = read_file(path)) std::istringstream(*text) >> numbers.first >> numbers.second;
  return {std::max<int64_t>(numbers.first, 0), numbers.second};
}

void lower_to(const std::string& group, Capacity& capacity) {
  auto [quota, period] = numbers_in(group + "/cpu.max");
  if (quota == 0) {
    // Version 1 of cgroups keeps the two numbers in separate files.
    quota = numbers_in(group + "/cpu.cfs_quota_us").first;
    period = numbers_in(group + "/cpu.cfs_period_us").first;
  }
  if (quota > 0 && period > 0)
    capacity.cores = std::min<uint64_t>(capacity.cores, (quota + period - 1) / period);
  for (const char* file : {"/memory.max", "/memory.high", "/memory.limit_in_bytes"}) {
    const int64_t limit = numbers_in(group + file).first;
    if (limit != 0) capacity.memory = std::min<uint64_t>(capacity.memory, limit);
  }
  if (const int64_t limit = numbers_in(group + "/pids.max").first; limit != 0)
    capacity.processes = std::min<uint64_t>(capacity.processes, limit);
}

}  // namespace

Capacity within_cgroups(Capacity machine, const std::string& membership, const std::string& root) {
  std::istringstream lines(membership);
  // Each line has the form ID:CONTROLLERS:PATH.
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(lines, id, ':') && std::getline(lines, controllers, ':') && std::getline(lines, path)) {
    const auto is_listed = [&](const char* controller) { return contains(controllers, controller); };
    if (!controllers.empty() && !is_listed("cpu") && !is_listed("memory") && !is_listed("pids")) continue;
    // The limits of every group above it apply too. In a container, the top group may be the only one that is
    // visible.
    const std::string top = (root + '/').append(controllers);
    lower_to(top + path, machine);
    while (contains(path, "/")) {
      path.resize(path.rfind('/'));
      lower_to(top + path, machine);
    }
  }
  return machine;
}

Capacity own_capacity() {
  cpu_set_t cores;
  const bool has_affinity = sched_getaffinity(0, sizeof cores, &cores) == 0;
  const long count = has_affinity ? CPU_COUNT(&cores) : sysconf(_SC_NPROCESSORS_ONLN);
  const Capacity machine{
      static_cast<uint64_t>(std::max(count, 1L)),
      static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * static_cast<uint64_t>(sysconf(_SC_PAGESIZE))};
  const auto membership = read_file("/proc/self/cgroup");
  if (!membership) return machine;
  return within_cgroups(machine, *membership, "/sys/fs/cgroup");
}

}  // namespace kcache::core
