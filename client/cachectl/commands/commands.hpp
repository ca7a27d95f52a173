#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "client/cachectl/keep/keeper.hpp"
#include "common/request/request.hpp"

namespace kcache::core {

// A user may shorten a key or a toolkit's digest to a prefix of at least this many hexadecimal digits.
inline constexpr size_t min_prefix_digits = 4;
// Text output shows this many digits of a key or a digest.
inline constexpr size_t shown_digits = 12;

// Each command prints its report or its error, and returns the exit status.

// The commands "compile" and "link" share these arguments.
struct CodeArguments {
  std::vector<std::string> files;
  std::string arch;
  std::optional<std::string> driver;
  std::string toolkit;
  std::string output;
  std::optional<Output> emit;
  std::vector<std::string> name_expressions;
  std::optional<PathMode> paths;
  bool no_fallback = false;
  std::string trace;
  std::vector<std::string> options;
  // A link compiles its .cu inputs with these options.
  std::vector<std::string> nvrtc_options;
};
int run_compile(const CodeArguments& arguments, bool json);
int run_link(const CodeArguments& arguments, bool json);

struct ListArguments {
  std::string sort = "used";
  bool reverse = false;
  std::string arch;
  std::string tool;
  std::string name;
  std::optional<uid_t> user;
  std::optional<uint32_t> limit;
  uint32_t page = 1;
};
int run_list(const ListArguments& arguments, bool json);
int run_show(const std::string& key, bool json);
int run_explain(const std::string& key, bool json);

struct PurgeArguments {
  // Returns whether it selects entries by what they are, and not only by their keys.
  bool has_filter() const {
    return !arch.empty() || !tool.empty() || !name.empty() || user || !toolkit.empty() ||
           older_than.count() > 0 || stale;
  }

  std::vector<std::string> keys;
  bool all = false;
  std::string arch;
  std::string tool;
  std::string name;
  std::optional<uid_t> user;
  std::string toolkit;
  std::chrono::milliseconds older_than{0};
  bool stale = false;
  std::optional<std::string> driver;
  bool cluster = false;
  bool dry_run = false;
};
int run_purge(const PurgeArguments& arguments, bool json);
int run_verify(bool json);
int run_export(const std::string& file, const PurgeArguments& filters, bool json);
int run_import(const std::string& file, bool json);

struct WarmArguments {
  std::string manifest;
  std::vector<std::string> archs;
  std::vector<std::string> drivers;
  std::string toolkit;
};
int run_warm(const WarmArguments& arguments, bool json);

struct RunArguments {
  bool summary = false;
  bool ptx = false;
  bool refresh = false;
  bool require_warm = false;
  std::string record;
  std::string trace;
  KeepArguments keep;
  std::vector<std::string> command;
};
int run_under_cache(const RunArguments& arguments, bool json);
int run_env(bool for_dockerfile, bool with_ptx, bool json);

int run_toolkit_list(bool json);
int run_toolkit_add(const std::string& directory, bool json);
int run_toolkit_remove(const std::string& which, bool json);

int run_status(bool json);
int run_stats(bool zero, bool json);
int run_top(std::chrono::milliseconds interval, bool once, bool json);
int run_doctor(bool json);
int run_start(const std::vector<std::string>& toolkits, const std::vector<std::string>& daemon_flags,
              bool foreground, bool json);
int run_stop(bool json);

}  // namespace kcache::core
