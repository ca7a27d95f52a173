#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/probe.hpp"

namespace kcache::core {

struct Outcome;

// Translates between one caller's directories and the names that the compiler sees for them.
//
// A stand-in looks like /.kcache/i0/_/_/_/_. NVRTC opens paths as it joined them, so swapping the
// prefix back is exact. But it also takes two headers for one if their names are equal once ".." is
// resolved as text. The padding keeps i0/../x.h apart from i1/../x.h, for as far as it reaches.
class PathMap {
 public:
  static constexpr std::string_view stand_in_prefix = "/.kcache/";

  // Whether the path is a stand-in itself or lies beside one: a directory that only the compiler,
  // resolving ".." as text, could come up with.
  static bool is_in_padding(std::string_view path);

  // Returns the stand-in for `directory`. An empty one is the working directory.
  std::string hide(std::string_view label, std::string_view directory);

  // How much of the program's file name is hidden along with its folder. A digest is 32 or more hexadecimal
  // digits at its start: CuPy's is one of its options, and so of the folder that it is installed in.
  enum class HiddenName { none, digest, whole };

  // Returns the stand-in for the program's own path, which has a slash.
  std::string hide_program(std::string_view path, HiddenName hidden);
  bool hides_file_name() const { return hides_file_name_; }
  // NVRTC puts the program's file name into internal symbols, which is what keeps those of two programs
  // apart. Returns whether the text has a symbol with the stand-in for a hidden name.
  static bool has_symbol_of_hidden_name(std::string_view text);

  // For a directory that the compiler sees by its real name.
  void show(std::string_view directory);

  PathList to_real(const PathList& paths) const;
  std::string to_real(std::string_view path) const;
  // Each stand-in, followed by its folder; and a map that has only those.
  std::vector<std::string> folders() const;
  static PathMap of_folders(const std::vector<std::string>& folders);

  // The start of `path` that stands for the first `real_length` bytes of its real form, or at least
  // its stand-in.
  std::string_view prefix_of(std::string_view path, size_t real_length) const;

  // Puts the caller's paths into a log.
  std::string restore_in(std::string_view log) const;

  // Whether the path stays below one of the request's own directories, going by its text.
  bool is_inside(std::string_view path) const;

  // Whether the compiler can be trusted to tell this path from the paths below other stand-ins.
  bool is_faithful(std::string_view path) const;

  // Whether the name of a header could be that of the program, which NVRTC takes from memory.
  bool may_name_program(std::string_view name) const;

  // NVRTC also knows files by their names. Gives a probed path that it might take for the program, or for
  // another file, if it saw this caller's real names.
  std::optional<std::string> namesake_in(const PathList& probes, std::span<const Outcome> outcomes) const;

 private:
  struct Root {
    // Both end in a slash, unless they are the program's hidden name, or `real` is the working directory
    // and so is empty.
    std::string seen;
    std::string real;
  };

  const Root* root_of(std::string_view path) const;

  std::vector<Root> roots_;
  bool hides_working_directory_ = false;
  bool hides_file_name_ = false;
  // If the program is hidden: its stand-in, and the end of its real name, from the last slash on.
  std::string program_;
  std::string program_ending_;
};

}  // namespace kcache::core
