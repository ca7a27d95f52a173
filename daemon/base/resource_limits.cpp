#include "daemon/base/resource_limits.hpp"

#include <malloc.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include <algorithm>
#include <exception>
#include <vector>

#include "daemon/base/capacity.hpp"

namespace kcache::core {
namespace {

// An idle daemon has some thirty threads, each with a stack of 8 MiB, and some thirty descriptors.
// These figures leave room for one compile, and no more, so that no daemon is refused that could work.
constexpr uint64_t least_processes = 48;
constexpr uint64_t least_descriptors = 48;
constexpr uint64_t least_address_space = 640 * mebibyte;
constexpr uint64_t least_data = 320 * mebibyte;

struct ResourceLimit {
  std::string format(uint64_t amount) const { return is_size ? format_size(amount) : std::to_string(amount); }
  std::string describe() const { return std::string(name) + " is " + format(value); }

  const char* name;
  uint64_t value;
  uint64_t least;
  bool is_size = false;
};

uint64_t soft_limit(int resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return limit.rlim_cur;
}

std::vector<ResourceLimit> finite_limits() {
  std::vector<ResourceLimit> limits{
      {"the limit on processes (ulimit -u)", soft_limit(RLIMIT_NPROC), least_processes},
      {"the cgroup's limit on processes (pids.max)", own_capacity().processes, least_processes},
      {"the limit on descriptors (ulimit -n)", soft_limit(RLIMIT_NOFILE), least_descriptors},
      {"the limit on address space (ulimit -v)", soft_limit(RLIMIT_AS), least_address_space, true},
      {"the limit on data (ulimit -d)", soft_limit(RLIMIT_DATA), least_data, true}};
  std::erase_if(limits, [](const ResourceLimit& limit) { return limit.value == RLIM_INFINITY; });
  return limits;
}

void allow_many_connections() {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

// The text is made ahead, because by then there may be no memory or descriptors for it.
void name_when_exhausted(const std::vector<ResourceLimit>& limits) {
  static std::string description;
  for (const ResourceLimit& limit : limits) description += "; " + limit.describe();
  static const std::terminate_handler usual = std::set_terminate([] {
    try {
      if (const auto thrown = std::current_exception()) std::rethrow_exception(thrown);
    } catch (const std::system_error& error) {
      spdlog::error("cannot go on: {}{}", error.what(), description);
    } catch (const std::bad_alloc&) {
      spdlog::error("cannot go on: out of memory{}", description);
    } catch (const std::exception& error) {
      spdlog::error("cannot go on: {}", error.what());
    }
    usual();
  });
}

}  // namespace

Result<> adapt_to_resource_limits() {
  allow_many_connections();
  const std::vector<ResourceLimit> limits = finite_limits();
  for (const ResourceLimit& limit : limits) {
    if (limit.value < limit.least)
      return Error{ErrorCode::over_limit,
                   limit.describe() + ", and kcached needs " + limit.format(limit.least)};
  }
  // Each of malloc's arenas reserves up to 128 MiB, and by default nearly every thread gets one.
  if (const uint64_t space = soft_limit(RLIMIT_AS); space != RLIM_INFINITY) {
    constexpr uint64_t max_arenas = 64;
    mallopt(M_ARENA_MAX, static_cast<int>(std::clamp<uint64_t>(space / gibibyte, 1, max_arenas)));
  }
  name_when_exhausted(limits);
  return {};
}

}  // namespace kcache::core
