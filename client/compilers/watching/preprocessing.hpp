#pragma once

#include <optional>

#include "client/compilers/commands/prepared_command.hpp"
#include "common/os/descriptor.hpp"

namespace kcache::core {

// Only the preprocessed source shows that __FILE__ has put no folder's name into the code. nvcc passes that
// text from stage to stage, but GCC and Clang never write it. So on a miss, the preprocessor runs a second
// time beside the compiler. It is not watched, and its text serves only to find those names.
class Preprocessing {
 public:
  struct Text {
    std::string source;
    // A file that has changed since this time may have been another one for the compiler.
    uint64_t started_ns = 0;
  };

  // This starts nothing if the text is not needed to let another folder share the entry.
  explicit Preprocessing(const PreparedCommand& prepared);
  Preprocessing(const Preprocessing&) = delete;
  Preprocessing& operator=(const Preprocessing&) = delete;
  ~Preprocessing();

  // Waits for the preprocessor. Returns nothing unless it has succeeded.
  std::optional<Text> finish();

 private:
  Descriptor output_;
  pid_t child_ = 0;
  uint64_t started_ns_ = 0;
};

}  // namespace kcache::core
