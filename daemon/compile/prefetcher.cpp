#include "daemon/compile/prefetcher.hpp"

#include <algorithm>

#include "common/base/units.hpp"
#include "common/files/include_lines.hpp"

namespace kcache::core {
namespace {

// A batch is small, because a file that the compiler is waiting for may queue behind one.
constexpr size_t batch_paths = 32;
constexpr size_t max_includes_per_file = batch_paths * batch_paths;
constexpr size_t max_paths = 16'384;
constexpr uint64_t max_prefetched_bytes = 16 * mebibyte;

}  // namespace

void Prefetcher::learn(const std::string& path, const FileAnswer& file) {
  answered_[path] = is_regular(file.kind);
  if (refused_ || seen_includes_.size() >= max_paths) return;
  const std::vector<IncludeLine> lines = include_lines(file.content, max_includes_per_file);
  for (auto line = lines.rbegin(); line != lines.rend(); ++line) {
    const std::string name(line->name);
    const std::string beside = line->quoted ? path.substr(0, path.rfind('/') + 1) + name : "";
    if (name.starts_with('/')) continue;
    const bool is_new = seen_includes_.insert(line->quoted ? beside : name).second;
    if (!is_new) continue;
    if (line->quoted) {
      queue_.push_front({beside, name, 0});
    } else {
      try_next_directory({"", name, 0});
    }
  }
}

void Prefetcher::try_next_directory(Guess guess) {
  if (guess.next_directory == directories_.size()) return;
  guess.path = directories_[guess.next_directory] + '/' + guess.name;
  ++guess.next_directory;
  queue_.push_front(std::move(guess));
}

PathList Prefetcher::next_guesses() {
  PathList paths;
  if (refused_ || fetched_bytes_ > max_prefetched_bytes || answered_.size() >= max_paths) return paths;
  while (!queue_.empty() && asked_.size() < batch_paths) {
    Guess guess = std::move(queue_.front());
    queue_.pop_front();
    const auto known = answered_.find(guess.path);
    if (known == answered_.end()) {
      paths.add(guess.path);
      asked_.push_back(std::move(guess));
    } else if (!known->second) {
      try_next_directory(std::move(guess));
    }
  }
  return paths;
}

void Prefetcher::stock(std::vector<Fetched> answers) {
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
    fetched_bytes_ += answer.file.content.size();
    fetched_.emplace(guess.path, std::move(answer));
    if (!is_regular(kind)) try_next_directory(std::move(guess));
  }
}

std::optional<Fetched> Prefetcher::take(const std::string& path) {
  auto found = fetched_.extract(path);
  if (!found) return std::nullopt;
  fetched_bytes_ -= found.mapped().file.content.size();
  return std::move(found.mapped());
}

}  // namespace kcache::core
