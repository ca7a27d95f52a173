#include "daemon/cache/entries.hpp"

#include <spdlog/spdlog.h>

#include "common/text.hpp"

namespace kcache::core {

// `done` is moved all the way, so what it owns is released on the loop.
template <typename Work, typename Done>
void Entries::hand_over(Executor& threads, Work work, Done done) {
  threads.post([this, work = std::move(work), done = std::move(done)]() mutable {
    loop_.post([value = work(), done = std::exchange(done, nullptr)] { done(value); });
  });
}

void Entries::get_lists(const Digest& request, std::function<void(std::shared_ptr<const ProbeLists>)> done) {
  if (auto lists = store_.lists_in_memory(request)) return done(std::move(lists));
  const auto load = [this, request] { return store_.load_lists(request); };
  hand_over(readers_, load, std::move(done));
}

void Entries::get_output(const Digest& key, std::function<void(std::shared_ptr<const CompileOutput>)> done) {
  if (auto output = store_.output_in_memory(key)) {
    store_.touch(key);
    return done(std::move(output));
  }
  const auto load = [this, key] {
    auto output = store_.load_output(key);
    if (output) store_.touch(key);
    return output;
  };
  hand_over(readers_, load, std::move(done));
}

void Entries::put(Order order, std::vector<Outcome> outcomes, Entry entry, std::function<void(Stored)> done) {
  auto write = [this, order = std::move(order), outcomes = std::move(outcomes),
                entry = std::make_shared<Entry>(std::move(entry))] {
    record_provenance(order, outcomes, *entry);
    const auto reason = reason_for_miss(entry->info, store_.made_from(entry->info.source));
    return Stored{entry, note(store_.put(*entry, order.user)), reason};
  };
  hand_over(writer_, std::move(write), std::move(done));
}

void Entries::put(std::shared_ptr<const Entry> entry, uid_t owner, std::function<void(bool)> done) {
  hand_over(
      writer_, [this, entry = std::move(entry), owner] { return note(store_.put(*entry, owner)); },
      std::move(done));
}

std::string Entries::trouble() const {
  const std::lock_guard lock(trouble_mutex_);
  return trouble_;
}

void Entries::maintain() {
  if (maintaining_.exchange(true)) return;
  upkeep_.post([this] {
    Result<> done = store_.maintain();
    if (done && store_.wants_reclaim()) done = store_.reclaim();
    if (!done) note(done);
    maintaining_ = false;
  });
}

void Entries::stop() {
  readers_.stop();
  writer_.stop();
  upkeep_.stop();
}

// One line when writes start to fail, and one when they work again.
bool Entries::note(const Result<>& write) {
  const std::lock_guard lock(trouble_mutex_);
  if (write && !trouble_.empty()) spdlog::info("storing again");
  if (!write && trouble_.empty())
    spdlog::warn("cannot store, but still serving: {}", printable(write.error().message));
  trouble_ = write ? "" : write.error().message;
  return static_cast<bool>(write);
}

}  // namespace kcache::core
