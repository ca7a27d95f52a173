#include "daemon/settings.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>

#include "common/text.hpp"

namespace kcache::core {
namespace {

using std::chrono::milliseconds;

constexpr Setting table[] = {
    {"max-size", &Settings::max_size, "All entries together. The least recently used go first"},
    {"memory-cache", &Settings::memory_cache, "Recently used entries that are kept in memory", true},
    {"workers", &Settings::workers, "Compiles that run at once"},
    {"workers-memory", &Settings::workers_memory,
     "Memory of all compiles together. Past it, fewer run at once"},
    {"compile-memory", &Settings::compile_memory, "Memory of one compile"},
    {"compile-timeout", &Settings::compile_timeout, "Time of one compile"},
    {"stall-timeout", &Settings::stall_timeout,
     "How long a client may take to send a file while others wait"},
    {"idle-exit", &Settings::idle_exit, "Exit after this long without a request. 0 is never", true},
    {"trust-stat", &Settings::trust_stat, "Do not hash a file again while its inode, size and times stay",
     true},
    {"match-driver", &Settings::match_driver, "Make the driver version part of each key", true},
    {"max-source-size", &Settings::max_source_size, "One source with its in-memory headers"},
    {"max-file-size", &Settings::max_file_size, "One included file"},
    {"max-files", &Settings::max_files, "Files that one compile reads"},
    {"max-probes", &Settings::max_probes, "Paths that one compile probes"},
    {"max-result-size", &Settings::max_result_size, "All outputs of one compile"},
    {"max-toolkit-size", &Settings::max_toolkit_size, "The libraries of one toolkit"},
    {"max-user-connections", &Settings::max_user_connections, "Compile streams of one user"},
    {"max-user-requests", &Settings::max_user_requests, "Open requests of one user"},
    {"max-user-memory", &Settings::max_user_memory, "Requests and unsent results held for one user"},
};

Result<uint32_t> parse_count(std::string_view text) {
  uint32_t count = 0;
  if (all_digits(text) && std::from_chars(text.data(), text.data() + text.size(), count).ec == std::errc()) {
    return count;
  }
  return Error{ErrorCode::invalid_argument, in_quotes(text) + " is not a whole number below 2^32"};
}

Result<bool> parse_switch(std::string_view text) {
  const std::string word = lower_case(text);
  if (word == "true" || word == "on" || word == "yes" || word == "1") return true;
  if (word == "false" || word == "off" || word == "no" || word == "0") return false;
  return Error{ErrorCode::invalid_argument, in_quotes(text) + " is neither true nor false"};
}

template <typename T>
struct Type;

template <>
struct Type<uint64_t> {
  static constexpr std::string_view name = "SIZE";
  static constexpr auto parse = parse_size;
  static constexpr auto format = format_size;
};

template <>
struct Type<uint32_t> {
  static constexpr std::string_view name = "N";
  static constexpr auto parse = parse_count;
  static std::string format(uint32_t count) { return std::to_string(count); }
};

template <>
struct Type<milliseconds> {
  static constexpr std::string_view name = "DURATION";
  static constexpr auto parse = parse_duration;
  static constexpr auto format = format_duration;
};

template <>
struct Type<bool> {
  static constexpr std::string_view name = "true|false";
  static constexpr auto parse = parse_switch;
  static std::string format(bool on) { return on ? "true" : "false"; }
};

}  // namespace

Settings::Settings() {
  cpu_set_t cores;
  const bool known = sched_getaffinity(0, sizeof cores, &cores) == 0;
  workers =
      static_cast<uint32_t>(std::max<long>(known ? CPU_COUNT(&cores) : sysconf(_SC_NPROCESSORS_ONLN), 1));
  workers_memory =
      static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * static_cast<uint64_t>(sysconf(_SC_PAGESIZE)) / 2;
}

Result<> Setting::parse(std::string_view text, Settings& into) const {
  return std::visit(
      [&]<typename T>(T Settings::*member) -> Result<> {
        const Result<T> value = Type<T>::parse(text);
        if (!value) return value.error();
        if (*value == T{} && !may_be_zero)
          return Error{ErrorCode::invalid_argument, "must be more than zero"};
        into.*member = *value;
        return {};
      },
      field);
}

std::string Setting::format(const Settings& settings) const {
  return std::visit([&]<typename T>(T Settings::*member) { return Type<T>::format(settings.*member); },
                    field);
}

std::string_view Setting::type_name() const {
  return std::visit([]<typename T>(T Settings::* /*member*/) { return Type<T>::name; }, field);
}

std::span<const Setting> setting_table() {
  return table;
}

Error over_limit(const std::string& what, const Settings& settings, SettingField field, ErrorCode code) {
  const Setting* setting = std::find_if(std::begin(table), std::end(table),
                                        [&](const Setting& one) { return one.field == field; });
  return {code, what + " is over the daemon's limit: " + std::string(setting->name) + " is " +
                    setting->format(settings)};
}

}  // namespace kcache::core
