#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "common/request.hpp"

// Each command prints its report or its error, and returns the exit status.
namespace kcache::core {

struct CompileArguments {
  std::string file;
  std::string arch;
  std::optional<std::string> driver;
  std::string toolkit;
  std::string output;
  std::optional<Output> emit;
  std::vector<std::string> name_expressions;
  std::optional<PathMode> paths;
  bool no_fallback = false;
  std::vector<std::string> options;
};

struct PurgeArguments {
  std::vector<std::string> keys;
  bool all = false;
  std::string arch;
  std::chrono::milliseconds older_than{0};
  bool dry_run = false;
};

int run_compile(const CompileArguments& arguments, bool json);
int run_status(bool json);
int run_stats(bool json);
int run_list(bool json);
int run_purge(const PurgeArguments& arguments, bool json);
int run_start(const std::vector<std::string>& toolkits, const std::vector<std::string>& daemon_flags,
              bool json);
int run_stop(bool json);

}  // namespace kcache::core
