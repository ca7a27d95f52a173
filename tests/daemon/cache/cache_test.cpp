#include "daemon/cache/cache.hpp"

#include <future>

#include "common/tools/list/tool_list.hpp"
#include "tests/support/cache_doubles.hpp"
#include "tests/support/fixtures.hpp"

namespace kcache::testing {
namespace {

// The cache, the queue and the pool with all their threads, but without gRPC and RocksDB: for the thread
// sanitiser.

using CacheAlone = BedTest;

TEST_F(CacheAlone, ServesManyUsersWhileRequestsAreCancelledEntriesEvictedAndSettingsChanged) {
  Settings settings;
  settings.store = root();
  settings.toolkits = {toolkit().directory};
  settings.max_size = 30 * kibibyte;
  Store store(std::make_unique<MapDatabase>(), settings.max_size, 16 * kibibyte);
  Toolkits toolkits(all_tools(), root(), built("../libexec/kcache/kcache-worker"));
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
    std::vector<std::future<Result<Answer>>> answers;
    for (unsigned index = 0; index < 24; ++index) {
      LocalCaller& caller = callers.emplace_back(loop);
      answers.push_back(caller.result.get_future());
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
      while (answers[index].wait_for(std::chrono::milliseconds(20)) != std::future_status::ready)
        loop.post([&] { cache.tick(); });
      EXPECT_TRUE(must(answers[index].get()).output->cubin == expected[index % 8]);
    }
  }
  cache.stop();
  loop.stop();
  EXPECT_GT(cache.counters().evicted, 0U);
  EXPECT_GT(cache.counters().snapshots_used, 0U);
}

}  // namespace
}  // namespace kcache::testing
