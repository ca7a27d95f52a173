#include "daemon/compile/prefetcher.hpp"

#include <algorithm>

#include "common/base/units.hpp"
#include "common/files/include_lines.hpp"

namespace kcache::core {
namespace {

// A batch is small, because a file that the compiler is waiting for may queue behind one. It grows with the
// number of include folders, as most paths are then absent.
constexpr size_t least_batch_paths = 32;
constexpr size_t max_batch_paths = 1024;
constexpr size_t max_paths = 65'536;
constexpr uint64_t max_unused_bytes = 16 * mebibyte;
// With more include folders than this, a name is tried in all of them at once.
constexpr size_t few_directories = 8;

}  // namespace

void Prefetcher::learn_from_wanted(const std::string& path, const FileAnswer& file) {
  learn(path, file);
  if (is_regular(file.kind)) return;
  // The compiler will look for the same name in the include folders that follow.
  for (size_t index = 0; index < directories_.size(); ++index) {
    const std::string& directory = directories_[index];
    if (!path.starts_with(directory) || path[directory.size()] != '/') continue;
    return try_next_directories({"", path.substr(directory.size() + 1), index + 1});
  }
}

void Prefetcher::learn_from_source(const std::string& name, std::string_view text) {
  std::ranges::move(guesses_from(name, text), std::back_inserter(queue_));
}

void Prefetcher::learn(const std::string& path, const FileAnswer& file) {
  answered_[path] = is_regular(file.kind);
  std::vector<Guess> guesses = guesses_from(path, file.content);
  std::move(guesses.rbegin(), guesses.rend(), std::front_inserter(queue_));
}

// Returns a guess for each of a file's #include lines that has not been seen before.
std::vector<Prefetcher::Guess> Prefetcher::guesses_from(const std::string& path, std::string_view text) {
  std::vector<Guess> guesses;
  if (refused_ || seen_includes_.size() >= max_paths) return guesses;
  const size_t max_lines = max_paths - seen_includes_.size();
  for (const IncludeLine& line : include_lines(text.substr(0, max_guessed_text_bytes), max_lines)) {
    const std::string name(line.name);
    const std::string beside = line.quoted ? path.substr(0, path.rfind('/') + 1) + name : "";
    if (name.starts_with('/')) continue;
    const bool is_new = seen_includes_.insert(line.quoted ? beside : name).second;
    if (is_new) guesses.push_back({beside, name, 0});
  }
  return guesses;
}

// Only the last of the new guesses leads on to further folders.
void Prefetcher::try_next_directories(const Guess& guess) {
  const size_t count = directories_.size();
  if (guess.next_directory >= count || found_names_.contains(guess.name)) return;
  const size_t end = count > few_directories ? count : guess.next_directory + 1;
  for (size_t index = end; index > guess.next_directory; --index) {
    std::string path = directories_[index - 1] + '/' + guess.name;
    if (index == end || absent_.find(path).empty())
      queue_.push_front({std::move(path), guess.name, index == end ? end : count});
  }
}

PathList Prefetcher::next_guesses() {
  PathList paths;
  if (refused_ || unused_bytes_ > max_unused_bytes || answered_.size() >= max_paths) return paths;
  const size_t batch_paths = std::clamp(directories_.size() + 1, least_batch_paths, max_batch_paths);
  std::unordered_set<std::string> in_batch;
  while (!queue_.empty() && asked_.size() < batch_paths) {
    Guess guess = std::move(queue_.front());
    queue_.pop_front();
    const auto known = answered_.find(guess.path);
    if (known != answered_.end() && known->second) continue;
    // A guess without a path starts at the first include folder.
    if (known != answered_.end() || guess.path.empty() || !absent_.find(guess.path).empty()) {
      try_next_directories(guess);
    } else if (in_batch.insert(guess.path).second) {
      paths.add(guess.path);
      asked_.push_back(std::move(guess));
    }
  }
  return paths;
}

void Prefetcher::take_answers(std::vector<Fetched> answers) {
  refused_ = refused_ || (answers.empty() && !asked_.empty());
  // The answers are taken last to first, so that the guesses from the first end up at the front of the queue.
  for (; !asked_.empty(); asked_.pop_back()) {
    Guess& guess = asked_.back();
    if (asked_.size() > answers.size() || answered_.contains(guess.path)) {
      queue_.push_front(std::move(guess));
      continue;
    }
    Fetched& answer = answers[asked_.size() - 1];
    const FileKind kind = answer.file.kind;
    learn(guess.path, answer.file);
    if (kind == FileKind::unknown || kind == FileKind::too_large) continue;
    unused_bytes_ += answer.file.content.size();
    fetched_.emplace(guess.path, std::move(answer));
    if (!is_regular(kind)) {
      try_next_directories(guess);
    } else if (guess.next_directory > 0) {
      found_names_.insert(guess.name);
    }
  }
}

}  // namespace kcache::core
