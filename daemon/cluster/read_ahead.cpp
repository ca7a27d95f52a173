#include "daemon/cluster/read_ahead.hpp"

namespace kcache::core {
namespace {

constexpr size_t max_guesses = 1024;
constexpr size_t max_followed = 16'384;
constexpr uint64_t max_held_bytes = 256 * mebibyte;
// A burst of requests needs no reading ahead, and must not leave a long queue of trails.
constexpr size_t max_trails_under_way = 16;
constexpr size_t guesses_per_batch = 16;
constexpr uint64_t bytes_per_batch = 8 * mebibyte;
// A job may load a model between two kernels.
constexpr std::chrono::minutes guess_life(10);
constexpr std::chrono::seconds expectation_life(10);

}  // namespace

void ReadAhead::get_lists(const Digest& request, std::function<void(const Lists&)> done) {
  drop_all_after_a_removal();
  // The entry is then probably there too, and its trail is read beside it.
  if (!has_guessed(request)) {
    done = [this, request, done = std::move(done)](const Lists& lists) {
      if (lists && !lists->empty()) follow(request);
      done(lists);
    };
  }
  const auto early = lists_.extract(request);
  if (early && early.mapped().has_arrived) return done(early.mapped().lists);
  // If they are on their way, this shares that answer.
  list_calls_.ask(request, std::move(done));
}

void ReadAhead::get_entry(const Digest& key, std::function<void(const WholeEntry&)> done) {
  drop_all_after_a_removal();
  const auto early = entries_.find(key);
  const bool is_guess = early != entries_.end();
  if (is_guess) {
    const EarlyEntry taken = early->second;
    drop_entry(key);
    follow(taken.guess.last);
    fetch_guesses();
    ++hits_;
    if (taken.entry) return done(taken.entry);
  }
  std::erase_if(unfetched_, [&](const Guess& guess) { return guess.entry.key == key; });
  entry_calls_.ask(key, [this, is_guess, done = std::move(done)](const WholeEntry& entry) {
    if (entry && !is_guess) follow(entry->info.request);
    done(entry);
  });
}

bool ReadAhead::has_guessed(const Digest& request) const {
  const auto early = lists_.find(request);
  return early != lists_.end() && early->second.is_guess;
}

// If one of the keys was guessed, the others are taken for misses. Should the guess not serve after all, the
// request searches them all again when it has its turn.
void ReadAhead::expect(const std::vector<Digest>& requests) {
  const bool has_guess = std::ranges::any_of(requests, std::bind_front(&ReadAhead::has_guessed, this));
  for (const Digest& request : requests) {
    if (has_guessed(request)) continue;
    lists_[request] = {clock_.now() + expectation_life, /*is_guess=*/false, /*has_arrived=*/has_guess};
    if (!has_guess) list_calls_.ask(request, std::bind_front(&ReadAhead::on_lists, this, request));
  }
}

void ReadAhead::follow(const Digest& request) {
  if (trails_under_way_ == max_trails_under_way) return;
  if (followed_.size() == max_followed) followed_.clear();
  if (!followed_.try_emplace(request, clock_.now() + guess_life).second) return;
  ++trails_under_way_;
  trail_threads_.post([this, request] {
    Result<Trail> next;
    const bool is_read = health_.attempt([&] { return next = store_.get_trail(request); });
    --trails_under_way_;
    if (!is_read || next->empty()) return;
    const Digest last = next->back().request;
    std::erase_if(*next, [&](const UsedEntry& entry) {
      return entry.bytes > SealedStore::largest_whole_entry || is_local_(entry.key);
    });
    loop_.post([this, next = std::move(*next), last] {
      for (const UsedEntry& entry : next) unfetched_.push_back({entry, last});
      while (unfetched_.size() > max_guesses) unfetched_.pop_front();
      fetch_guesses();
    });
  });
}

void ReadAhead::fetch_guesses() {
  drop_all_after_a_removal();
  while (batches_under_way_ < max_batches_under_way) {
    std::vector<Digest> requests;
    std::vector<Digest> keys;
    const TimePoint expires = clock_.now() + guess_life;
    const uint64_t bytes_limit = std::min(held_bytes_ + bytes_per_batch, max_held_bytes);
    for (; !unfetched_.empty() && keys.size() < guesses_per_batch; unfetched_.pop_front()) {
      if (held_bytes_ >= bytes_limit || entries_.size() == max_guesses) break;
      const Guess& guess = unfetched_.front();
      if (!entries_.try_emplace(guess.entry.key, EarlyEntry{expires, guess}).second) continue;
      held_bytes_ += guess.entry.bytes;
      lists_[guess.entry.request] = {expires, /*is_guess=*/true};
      requests.push_back(guess.entry.request);
      keys.push_back(guess.entry.key);
    }
    if (keys.empty()) return;
    ++batches_under_way_;
    list_calls_.ask_apart(requests, batch_threads_, std::bind_front(&ReadAhead::on_lists, this));
    const auto left = std::make_shared<size_t>(keys.size());
    entry_calls_.ask_apart(keys, batch_threads_, [this, left](const Digest& key, const WholeEntry& entry) {
      on_entry(key, entry);
      if (--*left > 0) return;
      --batches_under_way_;
      fetch_guesses();
    });
  }
}

// A guess that has found nothing is forgotten, since the entry may be there by the time that it is wanted.
void ReadAhead::on_lists(const Digest& request, const Lists& lists) {
  const auto early = lists_.find(request);
  if (early == lists_.end()) return;
  early->second.has_arrived = true;
  early->second.lists = lists;
  if (early->second.is_guess && (!lists || lists->empty())) lists_.erase(early);
}

void ReadAhead::on_entry(const Digest& key, const WholeEntry& entry) {
  if (!entry) return drop_entry(key);
  if (const auto early = entries_.find(key); early != entries_.end()) early->second.entry = entry;
}

void ReadAhead::drop_entry(const Digest& key) {
  if (const auto early = entries_.extract(key)) held_bytes_ -= early.mapped().guess.entry.bytes;
}

void ReadAhead::forget(const Digest& request, const Digest& key) {
  lists_.erase(request);
  drop_entry(key);
}

void ReadAhead::drop_all_after_a_removal() {
  const uint64_t removals = store_.removals;
  if (std::exchange(seen_removals_, removals) == removals) return;
  lists_.clear();
  entries_.clear();
  held_bytes_ = 0;
}

void ReadAhead::tick() {
  const TimePoint now = clock_.now();
  if (now < next_expiry_) return;
  next_expiry_ = now + expectation_life;
  std::erase_if(lists_, [&](const auto& early) { return early.second.expires < now; });
  std::erase_if(followed_, [&](const auto& followed) { return followed.second < now; });
  std::erase_if(entries_, [&](const auto& early) {
    if (early.second.expires >= now) return false;
    held_bytes_ -= early.second.guess.entry.bytes;
    return true;
  });
  // These were waiting for room that no job has made.
  if (entries_.empty() && batches_under_way_ == 0) unfetched_.clear();
}

}  // namespace kcache::core
