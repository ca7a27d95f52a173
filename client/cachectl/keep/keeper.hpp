#pragma once

#include <future>
#include <list>
#include <thread>

#include "client/cachectl/keep/kept_folder.hpp"
#include "client/cachectl/output/report.hpp"

namespace kcache::core {

struct KeepArguments {
  std::vector<std::string> folders;
  std::vector<std::string> excluded;
  std::string key;
};

// Fails if a path names something that cannot be a kept folder.
Result<> check_keep_arguments(const KeepArguments& arguments);

// Does the work of "cachectl run --keep". Whatever fails, the command runs, and a note says what was not
// kept.
class Keeper {
 public:
  // Restores the folders, unless this is a refresh. From then on a thread saves the files that have settled,
  // because a server may never end.
  Keeper(const KeepArguments& arguments, bool is_refresh);

  // Saves the rest. Call this when the command has ended.
  void finish();

  Json report() const;
  void print_summary() const;

 private:
  struct Kept {
    KeptFolder folder;
    Moved restored = {};
  };

  void save_now_and_then();

  std::list<Kept> kept_;
  std::jthread saver_;
  // Destroying this ends the thread too, so it comes last.
  std::promise<void> command_end_;
};

}  // namespace kcache::core
