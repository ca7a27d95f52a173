#include "daemon/cache/cache.hpp"

#include <future>

#include "common/file_observer.hpp"
#include "tests/support/fixtures.hpp"

namespace kcache::testing {
namespace {

// The cache, the queue and the pool with all their threads, but without gRPC and RocksDB: for the thread
// sanitiser.

class MapDatabase final : public Database {
 public:
  Result<std::optional<std::string>> get(Table table, std::string_view key) override {
    const std::lock_guard lock(mutex_);
    const auto found = tables_[table].find(std::string(key));
    return found != tables_[table].end() ? std::optional(found->second) : std::nullopt;
  }

  Result<> write(const Batch& batch) override {
    const std::lock_guard lock(mutex_);
    for (const Batch::Change& change : batch.changes)
      change.value ? void(tables_[change.table][change.key] = *change.value)
                   : void(tables_[change.table].erase(change.key));
    return {};
  }

  Result<> scan(std::string_view prefix, std::string_view from, const Visitor& visit) override {
    std::unique_lock lock(mutex_);
    const std::map<std::string, std::string> rows = tables_[Table::index];
    lock.unlock();
    auto row = rows.lower_bound(std::string(std::max(prefix, from)));
    while (row != rows.end() && row->first.starts_with(prefix) && visit(row->first, row->second)) ++row;
    return {};
  }

  Result<> compact() override { return {}; }

 private:
  std::mutex mutex_;
  std::map<Table, std::map<std::string, std::string>> tables_;
};

// Answers every question from this process's files, in a later turn of the loop.
class LocalCaller final : public Caller {
 public:
  explicit LocalCaller(Executor& loop) : loop_(loop) {}

  void ask(uint64_t /*id*/, Question question) override {
    loop_.post([this, question] {
      if (!lookup) return;
      std::vector<Observation> report;
      FileAnswers files;
      if (const auto* probes = std::get_if<ProbesQuestion>(&question)) {
        for (const std::string_view path : probes->paths)
          report.push_back(FileObserver().observe(path, true));
        must(std::shared_ptr(lookup)->on_report(report));
      } else {
        if (const std::string& path = std::get<FetchQuestion>(question).path; !path.empty())
          files.wanted = FileObserver().read(path);
        must(std::shared_ptr(lookup)->on_files(files));
      }
    });
  }

  void finish(uint64_t /*id*/, const Result<Answer>& answer) override {
    lookup.reset();
    cubin.set_value(answer ? answer->output->cubin : answer.error().message);
  }

  std::shared_ptr<Lookup> lookup;
  std::promise<std::string> cubin;

 private:
  Executor& loop_;
};

using CacheAlone = BedTest;

TEST_F(CacheAlone, ServesManyUsersWhileRequestsAreCancelledEntriesEvictedAndSettingsChanged) {
  Settings settings;
  settings.store = root();
  settings.toolkits = {toolkit().directory};
  settings.max_size = 30 * kibibyte;
  Store store(std::make_unique<MapDatabase>(), settings.max_size, 16 * kibibyte);
  Toolkits toolkits(root(), built("../libexec/kcache/kcache-worker"));
  must(toolkits.configure(settings));
  TaskThreads loop(1);
  Cache cache(settings, store, toolkits, nullptr, loop);

  write("base.h", "#define BASE 1\n");
  std::vector<Request> requests;
  Strings expected;
  for (int value = 0; value < 8; ++value) {
    expected.push_back(
        direct(requests.emplace_back(request_for(
                   "k.cu", value_kernel("#include <base.h>\n#define VALUE BASE + " + std::to_string(value)),
                   {"-I."})))
            .cubin);
  }
  std::deque<LocalCaller> callers;
  for (unsigned round = 0; round < 6; ++round) {
    std::vector<std::future<std::string>> cubins;
    for (unsigned index = 0; index < 24; ++index) {
      LocalCaller& caller = callers.emplace_back(loop);
      cubins.push_back(caller.cubin.get_future());
      loop.post([&, index] {
        caller.lookup = cache.make_lookup(caller, {index % 3, false, 0}, 1);
        must(std::shared_ptr(caller.lookup)->on_request(requests[index % 8]));
      });
    }
    loop.post([&, round, leaver = &callers[callers.size() - 24]] {
      if (const auto lookup = std::exchange(leaver->lookup, nullptr)) lookup->cancel();
      settings.workers = 1 + round % 3;
      cache.settings_changed();
    });
    for (unsigned index = 1; index < 24; ++index) {
      while (cubins[index].wait_for(std::chrono::milliseconds(20)) != std::future_status::ready)
        loop.post([&] { cache.tick(std::chrono::steady_clock::now()); });
      EXPECT_TRUE(cubins[index].get() == expected[index % 8]);
    }
  }
  cache.stop();
  loop.stop();
  EXPECT_GT(cache.counters().evicted, 0U);
  EXPECT_GT(cache.counters().pch_used, 0U);
}

}  // namespace
}  // namespace kcache::testing
