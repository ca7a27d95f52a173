#include "daemon/capacity.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <sstream>
#include <tuple>

#include "common/descriptor.hpp"
#include "common/text.hpp"

namespace kcache::core {
namespace {

// Zero for "max", -1 and a missing file: no limit.
std::pair<int64_t, int64_t> numbers_in(const std::string& path) {
  std::pair<int64_t, int64_t> numbers{};
  if (const auto text = read_file(path)) std::istringstream(*text) >> numbers.first >> numbers.second;
  return {std::max<int64_t>(numbers.first, 0), numbers.second};
}

void lower_to(const std::string& group, Capacity& capacity) {
  auto [quota, period] = numbers_in(group + "/cpu.max");
  if (quota == 0)
    std::tie(quota, period) = std::pair(numbers_in(group + "/cpu.cfs_quota_us").first,
                                        numbers_in(group + "/cpu.cfs_period_us").first);
  if (quota > 0 && period > 0)
    capacity.cores = std::min<uint64_t>(capacity.cores, (quota + period - 1) / period);
  for (const char* file : {"/memory.max", "/memory.high", "/memory.limit_in_bytes"}) {
    if (const int64_t limit = numbers_in(group + file).first)
      capacity.memory = std::min<uint64_t>(capacity.memory, limit);
  }
}

}  // namespace

Capacity within_cgroups(Capacity machine, const std::string& membership, const std::string& root) {
  std::istringstream lines(membership);
  for (std::string id, controllers, path;
       std::getline(std::getline(std::getline(lines, id, ':'), controllers, ':'), path);) {
    if (!controllers.empty() && !contains(controllers, "cpu") && !contains(controllers, "memory")) continue;
    // Every group above bounds it too. In a container, only the top one may be there.
    for (const std::string top = (root + '/').append(controllers);; path.resize(path.rfind('/'))) {
      lower_to(top + path, machine);
      if (!contains(path, "/")) break;
    }
  }
  return machine;
}

Capacity own_capacity() {
  cpu_set_t cores;
  const long count =
      sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : sysconf(_SC_NPROCESSORS_ONLN);
  const Capacity machine{
      static_cast<uint64_t>(std::max(count, 1L)),
      static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * static_cast<uint64_t>(sysconf(_SC_PAGESIZE))};
  const auto membership = read_file("/proc/self/cgroup");
  return membership ? within_cgroups(machine, *membership, "/sys/fs/cgroup") : machine;
}

}  // namespace kcache::core
