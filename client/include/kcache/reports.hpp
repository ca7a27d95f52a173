#pragma once

#include <kcache/error.hpp>

#include <chrono>
#include <map>
#include <memory>
#include <string>
#include <vector>

// These plain values describe the toolkit and the daemon. kcache.h explains their fields.
namespace kcache {

struct ToolkitInfo {
  std::string version;
  std::string library;
  std::vector<std::string> include_folders;
};

struct DaemonInfo {
  std::string socket;
  std::string version;
  int pid = 0;
  std::string store;
};

struct PurgeFilter {
  std::vector<std::string> keys;
  std::string arch;
  std::chrono::milliseconds unused_for{0};
  bool all = false;
  bool dry_run = false;
};

struct Purged {
  uint64_t entries = 0;
  uint64_t bytes = 0;
};

namespace detail {

// Calls a function of the C interface that makes a report, and returns the report's rows.
template <typename Argument>
std::multimap<std::string, std::string> rows_from(kcache_status (*describe)(Argument, kcache_report**),
                                                  Argument argument) {
  kcache_report* made = nullptr;
  check(describe(argument, &made));
  const std::unique_ptr<kcache_report, void (*)(kcache_report*)> report(made, kcache_report_release);
  std::multimap<std::string, std::string> rows;
  for (size_t index = 0; index < kcache_report_size(made); ++index)
    rows.emplace(kcache_report_name(made, index), kcache_report_value(made, index));
  return rows;
}

}  // namespace detail

// Describes the toolkit in this folder, or else the one that a Source uses by default.
inline ToolkitInfo toolkit_info(const std::string& directory = {}) {
  ToolkitInfo info;
  for (const auto& [name, value] : detail::rows_from(kcache_describe_toolkit, detail::c_string(directory))) {
    if (name == "version") info.version = value;
    if (name == "library") info.library = value;
    if (name == "include_folder") info.include_folders.push_back(value);
  }
  return info;
}

}  // namespace kcache
