#pragma once

#include <deque>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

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
// A guess changes no result and no key: the worker still asks for each file, and is given no other.
// Paths are as the compiler sees them.
//
// A compile's FileSource owns it, and uses it on the event loop only.
class Prefetcher {
 public:
  explicit Prefetcher(std::vector<std::string> include_folders) : directories_(std::move(include_folders)) {}

  // Makes guesses from a file's #include lines. Call it for a file that the compiler asked for before it was
  // guessed.
  void learn(const std::string& path, const FileAnswer& file);

  // Returns the next paths to ask for, which may be none.
  PathList next_guesses();
  // Takes the answers to next_guesses(), in order. The client may answer only the first few paths. If it
  // answers none, the guessing ends.
  void stock(std::vector<Fetched> answers);

  // Hands over the answer for `path`, if it was guessed and has arrived.
  std::optional<Fetched> take(const std::string& path);

 private:
  struct Guess {
    std::string path;
    // These are the name in the #include line, and the directory to try next if the file is not at `path`.
    std::string name;
    size_t next_directory = 0;
  };

  void try_next_directory(Guess guess);

  std::vector<std::string> directories_;
  // The compiler goes depth first, so the newest guesses are at the front.
  std::deque<Guess> queue_;
  std::vector<Guess> asked_;
  std::unordered_set<std::string> seen_includes_;
  // This records whether each path that has been answered is a regular file.
  std::unordered_map<std::string, bool> answered_;
  std::unordered_map<std::string, Fetched> fetched_;
  uint64_t fetched_bytes_ = 0;
  bool refused_ = false;
};

}  // namespace kcache::core
