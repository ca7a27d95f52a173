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

void Entries::put(const Digest& key, EntryInfo info, PathList probes,
                  std::shared_ptr<const CompileOutput> output, std::function<void(bool)> done) {
  auto write = [this, key, info = std::move(info), probes = std::move(probes), output = std::move(output)] {
    const Result<> written = store_.put(key, info, probes, output);
    note(written);
    return static_cast<bool>(written);
  };
  hand_over(writer_, std::move(write), std::move(done));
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
void Entries::note(const Result<>& write) {
  if (failing_.exchange(!write) == !write) return;
  if (write) {
    spdlog::info("storing again");
  } else {
    spdlog::warn("cannot store, but still serving: {}", printable(write.error().message));
  }
}

}  // namespace kcache::core
