#pragma once

#include <deque>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "common/files/absent_directories.hpp"
#include "common/files/probe.hpp"

namespace kcache::core {

// A client's answer for one path. `seen` has the digest that the daemon took of the content.
struct Fetched {
  FileAnswer file;
  Observation seen;
};

// Guesses from #include lines which files a compile will want, and keeps them until it does. A heavy
// kernel would otherwise wait for its client some seven hundred times.
//
// A guess changes no result and no key, as only the files that the compiler probes are recorded.
// Paths are as the compiler sees them.
class Prefetcher {
 public:
  using Stock = std::unordered_map<std::string, Fetched>;

  // `absent` must outlive this. No path in those directories is asked for.
  Prefetcher(std::vector<std::string> include_folders, const AbsentDirectories& absent)
      : directories_(std::move(include_folders)), absent_(absent) {}

  // The compiler has probed this path already, so it is never guessed.
  void note_known(std::string_view path, FileKind kind) { answered_.emplace(path, is_regular(kind)); }

  // Call this for a path that the compiler has asked for before it was guessed.
  void learn_from_wanted(const std::string& path, const FileAnswer& file);
  // Makes guesses from the program's own text, which come after all others.
  void learn_from_source(const std::string& name, std::string_view text);

  // Returns the next paths to ask for, which may be none.
  PathList next_guesses();
  // Takes the answers to next_guesses(), in order. The client may answer only the first few paths. If it
  // answers none, the guessing ends.
  void take_answers(std::vector<Fetched> answers);

  bool has(const std::string& path) const { return fetched_.contains(path); }
  // Hands over all answers that have arrived.
  Stock take_all() { return std::exchange(fetched_, {}); }
  // The guessing stops while too many bytes are unused. The compiler has now used this many more.
  void note_used(uint64_t bytes) { unused_bytes_ -= std::min(bytes, unused_bytes_); }

 private:
  struct Guess {
    std::string path;
    // These are the name in the #include line, and the directory to try next if the file is not at `path`.
    std::string name;
    size_t next_directory = 0;
  };

  void learn(const std::string& path, const FileAnswer& file);
  std::vector<Guess> guesses_from(const std::string& path, std::string_view text);
  void try_next_directories(const Guess& guess);

  const std::vector<std::string> directories_;
  const AbsentDirectories& absent_;
  // The compiler goes depth first, so the newest guesses are at the front.
  std::deque<Guess> queue_;
  std::vector<Guess> asked_;
  std::unordered_set<std::string> seen_includes_;
  // These names have been found in an include folder, so later folders need not be tried.
  std::unordered_set<std::string> found_names_;
  // This records whether each path that has been answered is a regular file.
  std::unordered_map<std::string, bool> answered_;
  Stock fetched_;
  uint64_t unused_bytes_ = 0;
  bool refused_ = false;
};

}  // namespace kcache::core
