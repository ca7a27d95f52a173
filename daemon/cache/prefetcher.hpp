#pragma once

#include <deque>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "common/invocation.hpp"
#include "common/probe.hpp"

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
class Prefetcher {
 public:
  explicit Prefetcher(const Invocation& invocation);

  // For a file that the compiler asked for before it was guessed.
  void learn(const std::string& path, const FileAnswer& file);

  // The next paths to ask for, perhaps none. Then call stock() with the answers to the first of them.
  // No answer at all ends the guessing.
  PathList next_guesses();
  void stock(std::vector<Fetched> answers);

  std::optional<Fetched> take(const std::string& path);

 private:
  struct Guess {
    std::string path;
    // What is included, and which directory to try if it is not at `path`.
    std::string name;
    size_t next_directory = 0;
  };

  void try_further(Guess guess);

  std::vector<std::string> directories_;
  // The compiler goes depth first, so the newest guesses are at the front.
  std::deque<Guess> queue_;
  std::vector<Guess> asked_;
  std::unordered_set<std::string> pursued_;
  // Whether each path that has been answered is a regular file.
  std::unordered_map<std::string, bool> answered_;
  std::unordered_map<std::string, Fetched> stock_;
  uint64_t stock_bytes_ = 0;
  bool refused_ = false;
};

}  // namespace kcache::core
