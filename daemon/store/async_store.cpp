#include "daemon/store/async_store.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "common/base/text.hpp"

namespace kcache::core {

void AsyncStore::get_lists(const Digest& request, std::function<void(Lists)> done) {
  get_lists(
      request, [this, request] { return store_.load_lists(request); }, std::move(done));
}

void AsyncStore::get_result(const Digest& key, std::function<void(const Found&)> done) {
  get_result(
      key, [this, key] { return Found{store_.load_output(key)}; }, std::move(done));
}

void AsyncStore::get_lists(const Digest& key, const std::function<Lists()>& load,
                           std::function<void(Lists)> done) {
  if (auto lists = store_.lists_in_memory(key)) return done(std::move(lists));
  const auto [awaited, is_first] = awaited_lists_.try_emplace(key);
  awaited->second.push_back(std::move(done));
  if (is_first) read_lists(key, load);
}

// A read answers only those who asked before it began, because a list may be stored while it runs.
void AsyncStore::read_lists(const Digest& key, const std::function<Lists()>& load) {
  const auto read = [this, key, load] {
    Lists lists = store_.lists_in_memory(key);
    return lists ? lists : load();
  };
  auto answer = [this, key, load, waiting = std::exchange(awaited_lists_.at(key), {})](const Lists& lists) {
    for (const auto& done : waiting) done(lists);
    if (!awaited_lists_.at(key).empty()) return read_lists(key, load);
    awaited_lists_.erase(key);
  };
  run_off_loop(readers_, loop_, read, std::move(answer));
}

void AsyncStore::get_result(const Digest& key, std::function<Found()> load,
                            std::function<void(const Found&)> done) {
  if (auto output = store_.output_in_memory(key)) {
    store_.touch(key);
    return done({std::move(output)});
  }
  auto& waiting = awaited_outputs_[key];
  waiting.push_back({load, std::move(done)});
  if (waiting.size() == 1)
    run_off_loop(readers_, loop_, std::move(load), std::bind_front(&AsyncStore::on_loaded, this, key));
}

void AsyncStore::on_loaded(const Digest& key, const Found& found) {
  auto waiting = std::move(awaited_outputs_.extract(key).mapped());
  for (size_t hit = 0; found.output && hit < waiting.size(); ++hit) store_.touch(key);
  for (OutputRead& read : waiting) {
    // The output may have been stored after the read began, and before a later request asked for it.
    if (found.output || &read == &waiting.front()) {
      read.done(found);
    } else {
      get_result(key, std::move(read.load), std::move(read.done));
    }
  }
}

void AsyncStore::count_missing(const std::vector<Digest>& keys, const std::function<void(size_t)>& done) {
  const auto count = [this, keys] {
    const auto first =
        std::ranges::find_if(keys, [this](const Digest& key) { return store_.has_entry(key); });
    return static_cast<size_t>(first - keys.begin());
  };
  run_off_loop(readers_, loop_, count, done);
}

void AsyncStore::remove(const Digest& key) {
  writer_.post([this, key] {
    if (const auto removed = store_.remove({key}); !removed) note_write(removed.error());
  });
}

void AsyncStore::put(std::function<Entry()> make_entry, uid_t owner, bool finds_relatives,
                     std::function<void(const Stored&)> done) {
  auto write = [this, make_entry = std::move(make_entry), owner, finds_relatives] {
    Stored stored;
    stored.entry = std::make_shared<const Entry>(make_entry());
    if (finds_relatives) stored.relatives = store_.made_from(stored.entry->info.source);
    stored.is_kept = note_write(store_.put(*stored.entry, owner));
    return stored;
  };
  run_off_loop(writer_, loop_, std::move(write), std::move(done));
}

std::string AsyncStore::trouble() const {
  const Lock lock(trouble_mutex_);
  return trouble_;
}

void AsyncStore::maintain() {
  const bool was_maintaining = maintaining_.exchange(true);
  if (was_maintaining) return;
  upkeep_.post([this] {
    if (const Result<> done = run_upkeep(); !done) note_write(done);
    maintaining_ = false;
  });
}

void AsyncStore::save_counters(std::function<std::string()> encode) {
  // A failure is not reported as trouble, because the next write of an entry will say the same.
  writer_.post([this, encode = std::move(encode)] { static_cast<void>(store_.save_counters(encode())); });
}

Result<> AsyncStore::run_upkeep() {
  if (auto maintained = store_.maintain(); !maintained) return maintained;
  if (store_.wants_reclaim()) return store_.reclaim();
  // This bounds a migration to 32 MiB in each round, which leaves most of the disk's time to requests.
  constexpr int batches_per_round = 8;
  for (int batch = 0; batch < batches_per_round; ++batch) {
    const auto has_more = store_.migrate();
    if (!has_more) return has_more.error();
    if (!*has_more) break;
  }
  return {};
}

void AsyncStore::stop() {
  readers_.stop();
  writer_.stop();
  upkeep_.stop();
}

// The log gets one line when writes start to fail, and one when they work again.
bool AsyncStore::note_write(const Result<>& write) {
  const Lock lock(trouble_mutex_);
  if (write && !trouble_.empty()) spdlog::info("storing again");
  if (!write && trouble_.empty())
    spdlog::warn("cannot store, but still serving: {}", printable(write.error().message));
  trouble_ = write ? "" : write.error().message;
  return static_cast<bool>(write);
}

}  // namespace kcache::core
