#pragma once

#include "client/compilers/commands/command.hpp"

namespace kcache::core {

// Replaces the folders of a command with stand-ins, such as "/.kcache/<0>", so that two checkouts give the
// same key, probes, messages and dependency file. Unlike with PathMap, the compiler itself sees the real
// names.
//
// Only the outermost folders get a stand-in, so the key still says how the others lie inside them. This is a
// plain value, which the run of one command owns.
class HiddenFolders {
 public:
  static constexpr std::string_view stand_in_start = "/.kcache/<";

  struct Rules {
    // This is the compiler's resolved path.
    std::string program;
    // If this is set, it gets a stand-in too. It is the folder through which the compiler was started.
    std::string program_folder;
    // Line information must lead to the caller's sources, unless they will be gone.
    bool hides_only_made_up_paths = false;
    bool hides_made_up_sources = false;
  };

  // This hides nothing.
  HiddenFolders() = default;
  HiddenFolders(const Command& command, const Rules& rules);

  std::string hide(std::string_view text) const;
  std::string restore(std::string_view text) const;

  // Returns the stand-ins of those folders whose real name is anywhere in the bytes.
  std::vector<std::string> mentioned_in(std::string_view bytes) const;

  // Returns the sources whose file names are hidden too.
  const std::vector<std::string>& hidden_sources() const { return sources_; }
  // Returns every folder of the command, as written and as resolved, in its hidden form.
  const std::vector<std::string>& layout() const { return layout_; }
  // Lists each stand-in, followed by its folder.
  std::vector<std::string> pairs() const;

 private:
  std::vector<std::string> real_;
  std::vector<std::string> sources_;
  std::vector<std::string> layout_;
};

}  // namespace kcache::core
