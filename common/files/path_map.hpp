#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.hpp"
#include "common/files/probe_outcomes.hpp"

namespace kcache::core {

// Translates between one caller's directories and the names that the compiler sees for them. Such a name is
// called a stand-in.
//
// A stand-in looks like /.kcache/i0/_/_/_/_. NVRTC opens paths exactly as it joined them, so putting the real
// prefix back is exact. But it also takes two headers for one if their names are equal once ".." is resolved
// as text. The "_" levels are padding that keeps i0/../x.h apart from i1/../x.h, for up to four levels of
// "..".
class PathMap {
 public:
  static constexpr std::string_view stand_in_prefix = "/.kcache/";

  // Returns whether the path is a stand-in itself or lies beside one. Only the compiler comes up with such a
  // directory, when it resolves ".." as text.
  static bool is_in_padding(std::string_view path);

  // Returns the start of the path that stands for something else, or an empty view.
  static std::string_view stand_in_of(std::string_view path);

  // Returns the stand-in for `directory`. An empty one is the working directory.
  std::string hide(std::string_view label, std::string_view directory);

  // Says how much of the program's file name is hidden along with its folder. A digest is 32 or more
  // hexadecimal digits at the start of the name. CuPy's digest covers its options, and so depends on the
  // folder that CuPy is installed in.
  enum class HiddenName { none, digest, whole };

  // Returns the stand-in for the program's own path, which must contain a slash.
  std::string hide_program(std::string_view path, HiddenName hidden);
  bool hides_file_name() const { return hides_file_name_; }
  // NVRTC puts the program's file name into internal symbols, which is what keeps those of two programs
  // apart. Returns whether the text has a symbol with the stand-in for a hidden name.
  static bool has_symbol_of_hidden_name(std::string_view text);

  // After this, __FILE__ gives the real folder, although the compiler sees a stand-in: see name_probes.hpp.
  void put_real_names_in_code() { has_real_names_in_code_ = true; }
  bool has_real_names_in_code() const { return has_real_names_in_code_; }
  bool hides_program() const { return !program_.empty(); }

  // Adds a directory that the compiler sees by its real name.
  void show(std::string_view directory);

  PathList to_real(const PathList& paths) const;
  std::string to_real(std::string_view path) const;
  // Returns the size of to_real(), which long folders can make far larger than `paths`.
  uint64_t real_size(const PathList& paths) const;
  // Returns at least the size of restore_in().
  uint64_t restored_size(std::string_view log) const;
  // folders() lists each stand-in followed by its real folder. of_folders() makes a map from that list, which
  // has only those pairs.
  std::vector<std::string> folders() const;
  static PathMap of_folders(const std::vector<std::string>& folders);

  // Returns the start of `path` that stands for the first `real_length` bytes of its real form. The result
  // includes at least the whole stand-in.
  std::string_view prefix_of(std::string_view path, size_t real_length) const;

  // Puts the caller's paths into a log.
  std::string restore_in(std::string_view log) const;

  // Returns whether the path stays below one of the request's own directories, judging by its text alone.
  bool is_inside(std::string_view path) const;
  // Another user's probes are sent to a client only if this is true, so that they cannot make it look outside
  // its own folders.
  bool are_all_inside(const PathList& paths) const;

  // Returns whether the compiler can be trusted to tell this path from the paths below other stand-ins.
  bool is_faithful(std::string_view path) const;

  // Returns whether the name of a header could be that of the program, which NVRTC takes from memory.
  bool may_name_program(std::string_view name) const;

  // NVRTC also identifies files by their names. Returns a probed path that it might take for the program, or
  // for another file, if it saw this caller's real names.
  std::optional<std::string> namesake_in(const PathList& probes,
                                         std::span<const ProbeOutcome> outcomes) const;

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
  bool has_real_names_in_code_ = false;
  // If the program is hidden, these are its stand-in, and its real name from the last slash on.
  std::string program_;
  std::string program_ending_;
};

// Returns the reason to decline a request for which PathMap::namesake_in() has found this path.
Error namesake_error(const std::string& path);

}  // namespace kcache::core
