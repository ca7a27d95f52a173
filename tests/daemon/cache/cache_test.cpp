// The cache, the queue, the pool, the cluster and transfers with all their threads, but without gRPC and
// RocksDB: for the thread sanitiser.

#include "daemon/cache/cache.hpp"

#include <future>

#include "common/tools/list/tool_list.hpp"
#include "daemon/admin/transfers.hpp"
#include "daemon/cluster/back_ends/back_ends.hpp"
#include "tests/support/cache_doubles.hpp"
#include "tests/support/fixtures.hpp"
#include "tests/support/redis_server.hpp"

namespace kcache::testing {
namespace {

// The parts of one daemon.
struct NodeAlone {
  NodeAlone(Settings given, Toolkits& toolkits)
      : settings(std::move(given)),
        cache(settings, store, toolkits, shared.get(), loop, &bundles),
        transfers(settings, store, bundles, toolkits) {}

  LocalCaller& ask(uid_t user, const Request& request) {
    LocalCaller& caller = callers.emplace_back(loop);
    loop.post([this, &caller, user, request] {
      caller.lookup = cache.make_lookup(caller, {user, false, 0}, 1);
      must(std::shared_ptr(caller.lookup)->on_request(request));
    });
    return caller;
  }

  // Does what the server does between requests.
  void tick() {
    loop.post([this] {
      cache.tick();
      transfers.maintain();
    });
  }

  void set_workers(unsigned workers) {
    loop.post([this, workers] {
      settings.workers = workers;
      cache.settings_changed();
      transfers.set_settings(settings);
    });
  }

  Counters counters() {
    std::promise<Counters> counted;
    loop.post([&] { counted.set_value(cache.counters()); });
    return counted.get_future().get();
  }

  ~NodeAlone() {
    cache.stop();
    loop.stop();
  }

  Settings settings;
  Store store{std::make_unique<MapDatabase>(), settings.max_size, 16 * kibibyte};
  std::unique_ptr<SealedStore> shared = must(open_cluster_store(settings));
  const ServedBundles bundles{{}, 0};
  TaskThreads loop{1};
  Cache cache;
  Transfers transfers;
  std::deque<LocalCaller> callers;
};

class CacheAlone : public BedTest {
 protected:
  static constexpr unsigned kernels = 8;

  CacheAlone() {
    settings_.store = root();
    settings_.toolkits = {toolkit().directory};
    must(toolkits_.configure(settings_));
    write("base.h", "#define BASE 1\n");
    for (unsigned value = 0; value < kernels; ++value) {
      const std::string prologue = "#include <base.h>\n#define VALUE BASE + " + std::to_string(value);
      requests_.push_back(request_for("k.cu", value_kernel(prologue), {"-I."}));
      expected_.push_back(direct(requests_.back()).cubin);
    }
  }

  void expect_answer(LocalCaller& caller, unsigned kernel) {
    auto answer = caller.result.get_future();
    while (answer.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) {
      for (NodeAlone& node : nodes_) node.tick();
    }
    EXPECT_TRUE(must(answer.get()).output->cubin == expected_[kernel]);
  }

  // Exports all entries of one node, and imports them into another. Returns their number.
  static uint64_t transfer(NodeAlone& from, NodeAlone& to) {
    const Peer administrator{0, true, 0};
    v1::ExportRequest exporting;
    v1::ImportRequest importing;
    for (;;) {
      const v1::ExportResponse piece = must(from.transfers.export_more(administrator, exporting));
      exporting.set_transfer(piece.transfer());
      importing.set_data(piece.data());
      importing.set_transfer(must(to.transfers.import_more(administrator, importing)).transfer());
      if (piece.done()) break;
    }
    importing.clear_data();
    importing.set_done(true);
    return must(to.transfers.import_more(administrator, importing)).entries();
  }

  Settings settings_;
  Toolkits toolkits_{all_tools(), root(), built("../libexec/kcache/kcache-worker")};
  std::vector<Request> requests_;
  Strings expected_;
  std::optional<RedisServer> redis_;
  std::deque<NodeAlone> nodes_;
};

TEST_F(CacheAlone, ServesManyUsersWhileRequestsAreCancelledEntriesEvictedAndSettingsChanged) {
  settings_.max_size = 30 * kibibyte;
  NodeAlone& node = nodes_.emplace_back(settings_, toolkits_);
  for (unsigned round = 0; round < 6; ++round) {
    std::vector<LocalCaller*> callers;
    for (unsigned index = 0; index < 3 * kernels; ++index)
      callers.push_back(&node.ask(index % 3, requests_[index % kernels]));
    node.loop.post([leaver = callers.front()] {
      if (const auto lookup = std::exchange(leaver->lookup, nullptr)) lookup->cancel();
    });
    node.set_workers(1 + round % 3);
    for (unsigned index = 1; index < callers.size(); ++index) expect_answer(*callers[index], index % kernels);
  }
  EXPECT_GT(node.counters().evicted, 0U);
  EXPECT_GT(node.counters().snapshots_used, 0U);
}

TEST_F(CacheAlone, SharesThroughTheClusterWhileEntriesAreExportedAndImported) {
  settings_.keeps_snapshots = false;
  NodeAlone& importer = nodes_.emplace_back(settings_, toolkits_);
  settings_.cluster = redis_.emplace(*this).url();
  settings_.cluster_key = write("key", std::string(32, 'k'));
  settings_.cluster_timeout = std::chrono::seconds(30);
  NodeAlone* const racers[] = {&nodes_.emplace_back(settings_, toolkits_),
                               &nodes_.emplace_back(settings_, toolkits_)};
  {
    std::vector<std::jthread> administrators;
    for (NodeAlone* node : racers) {
      administrators.emplace_back([&, node](const std::stop_token& stop) {
        for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
          transfer(*node, importer);
          transfer(*node, *node);
        }
      });
    }
    for (unsigned kernel = 0; kernel < kernels; ++kernel) {
      LocalCaller* const callers[] = {&racers[0]->ask(1, requests_[kernel]),
                                      &racers[1]->ask(2, requests_[kernel])};
      racers[kernel % 2]->set_workers(1 + kernel % 3);
      for (LocalCaller* caller : callers) expect_answer(*caller, kernel);
    }
  }
  wait_until("all kernels are published", [&] {
    for (NodeAlone* node : racers) node->tick();
    return racers[0]->counters().cluster_published + racers[1]->counters().cluster_published >= kernels;
  });
  EXPECT_EQ(racers[0]->counters().compiles + racers[1]->counters().compiles, kernels);
  EXPECT_EQ(transfer(*racers[0], importer), kernels);
  for (unsigned kernel = 0; kernel < kernels; ++kernel)
    expect_answer(importer.ask(1, requests_[kernel]), kernel);
  EXPECT_EQ(importer.counters().compiles, 0U);
}

}  // namespace
}  // namespace kcache::testing
