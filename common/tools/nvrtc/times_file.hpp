#pragma once

#include <string>
#include <vector>

#include "common/tools/compiler.hpp"

namespace kcache::core {

// Takes the table that NVRTC writes for --time, which kcache gives it for a traced request.
class TimesFile final : public PrivateFiles {
 public:
  // Returns the option that makes NVRTC write to this file.
  static std::string option();
  std::vector<Phase> phases() const;

  bool has(std::string_view path) const override;
  int status(std::string_view path, struct stat& into) const override;
  FILE* open(std::string_view path) override;
  std::optional<int> descriptor_of(const FILE* stream) const override;
  std::optional<ssize_t> write(int file, std::string_view bytes) override;
  std::optional<off64_t> seek(int file) const override;

 private:
  std::string table_;
  FILE* stream_ = nullptr;
};

}  // namespace kcache::core
