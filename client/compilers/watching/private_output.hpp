#pragma once

#include "client/process/call_watcher.hpp"

namespace kcache::core {

// Keeps what a run writes to one of its outputs apart from what other programs write to that path meanwhile.
// A stage that creates the output gets a file in memory instead. That is copied to the real file before any
// other program of the run could look there, and at the end.
//
// The thread that watches the run calls take(), and the main thread the rest after that thread has ended.
class PrivateOutput {
 public:
  explicit PrivateOutput(std::string path) : path_(std::move(path)) {}

  // This must see every call of the run. It returns the file that the call is to get, if any.
  Descriptor take(const SeenCall& call);
  // An error means that the real file lacks what the compiler believes it has written.
  Result<> finish();

  // An error says why it is not known what the run itself has written.
  Result<std::string> content() const;
  // Returns whether the compiler has renamed a draft, which takes the place even of an empty file.
  bool is_always_replaced() const { return renamed_.has_value(); }

 private:
  void create(const SeenCall::Opening& opening);
  void note_other_write(const SeenCall& call);
  void copy_to_real_file();

  std::string path_;
  Descriptor real_;
  Descriptor private_;
  std::string copied_;
  // This says that `private_` stands for the file that is at the path now.
  bool is_diverted_ = false;
  // After an unclear call, such as chdir(), the path may mean another file to a stage.
  bool may_divert_ = true;
  // This is a draft that the compiler has renamed to the path.
  std::optional<std::string> renamed_;
  Result<> outcome_;
};

}  // namespace kcache::core
