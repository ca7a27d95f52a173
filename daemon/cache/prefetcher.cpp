#include "daemon/cache/prefetcher.hpp"

#include <algorithm>

#include "common/include_lines.hpp"
#include "common/nvrtc_options.hpp"
#include "common/units.hpp"

namespace kcache::core {
namespace {

// A file that the compiler is waiting for queues behind one batch.
constexpr size_t batch_paths = 32;
constexpr size_t most_paths = 16'384;
constexpr uint64_t most_stock_bytes = 16 * mebibyte;

}  // namespace

Prefetcher::Prefetcher(const Invocation& invocation) {
  for (const NvrtcOption& option : scan_options(invocation.options)) {
    if (option.kind == OptionKind::include_path && !option.value.empty())
      directories_.emplace_back(option.value);
  }
}

void Prefetcher::learn(const std::string& path, const FileAnswer& file) {
  answered_[path] = is_regular(file.kind);
  if (refused_ || pursued_.size() >= most_paths) return;
  const std::vector<IncludeLine> lines = include_lines(file.content, batch_paths * batch_paths);
  for (auto line = lines.rbegin(); line != lines.rend(); ++line) {
    const std::string name(line->name);
    const std::string beside = line->quoted ? path.substr(0, path.rfind('/') + 1) + name : "";
    if (name.starts_with('/') || !pursued_.insert(line->quoted ? beside : name).second) continue;
    line->quoted ? queue_.push_front({beside, name, 0}) : try_further({"", name, 0});
  }
}

void Prefetcher::try_further(Guess guess) {
  if (guess.next_directory == directories_.size()) return;
  guess.path = directories_[guess.next_directory++] + '/' + guess.name;
  queue_.push_front(std::move(guess));
}

PathList Prefetcher::next_guesses() {
  PathList paths;
  if (refused_ || stock_bytes_ > most_stock_bytes || answered_.size() >= most_paths) return paths;
  while (!queue_.empty() && asked_.size() < batch_paths) {
    Guess guess = std::move(queue_.front());
    queue_.pop_front();
    const auto known = answered_.find(guess.path);
    if (known == answered_.end()) {
      paths.add(guess.path);
      asked_.push_back(std::move(guess));
    } else if (!known->second) {
      try_further(std::move(guess));
    }
  }
  return paths;
}

void Prefetcher::stock(std::vector<Fetched> answers) {
  refused_ = refused_ || (answers.empty() && !asked_.empty());
  // Last to first, so that what follows from the first ends up at the front.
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
    stock_bytes_ += answer.file.content.size();
    stock_.emplace(guess.path, std::move(answer));
    if (!is_regular(kind)) try_further(std::move(guess));
  }
}

std::optional<Fetched> Prefetcher::take(const std::string& path) {
  auto stocked = stock_.extract(path);
  if (!stocked) return std::nullopt;
  stock_bytes_ -= stocked.mapped().file.content.size();
  return std::move(stocked.mapped());
}

}  // namespace kcache::core
