#include "daemon/store/store.hpp"

#include <csignal>
#include <filesystem>

#include "common/base/units.hpp"
#include "common/request/keys.hpp"
#include "daemon/store/store_directory.hpp"
#include "tests/bench/comparison.hpp"

namespace kcache::testing {
namespace {

// Entries of a kilobyte, written through the store's own code.
void fill(const TestBed& bed, int count) {
  const auto directory = must(StoreDirectory::open(bed.path("store")));
  Store store(must(directory->open_database()), 10 * gibibyte, 0);
  Entry entry;
  entry.info.probe_list = probe_list_key({});
  auto output = std::make_shared<CompileOutput>();
  output->cubin.assign(kibibyte, 'x');
  entry.output = output;
  for (int number = 0; number < count; ++number) {
    entry.key = entry.info.request = entry.info.source = content_digest(std::to_string(number));
    must(store.put(entry, 0));
  }
}

double disk_mebibytes(const TestBed& bed) {
  double bytes = 0;
  std::error_code gone;
  for (const auto& file : std::filesystem::directory_iterator(bed.path("store/rocksdb")))
    bytes += static_cast<double>(std::max<int64_t>(file.file_size(gone), 0));
  return bytes / mebibyte;
}

// With no memory cache, so that every hit goes through RocksDB.
void hit_among_a_million(benchmark::State& state) {
  TestBed beds[2];
  std::vector<Request> requests;
  for (int number = 0; number < 20; ++number)
    requests.push_back(
        request_for("saxpy.cu", must(read_file(sample("saxpy.cu"))) + "// " + std::to_string(number)));
  double ready = 0;
  for (TestBed& bed : beds) {
    bed.start_daemon();
    hits_on(bed, requests);
    bed.stop_daemon(SIGTERM);
    fill(bed, (&bed == beds ? 1000 : 1'000'000) - 20);
    ready = seconds_for([&] { bed.start_daemon({"--memory-cache", "0"}); });
  }
  require(beds[1].figure("entries") == 1'000'000, "the store does not have a million entries");
  compare(state, {Target::ratio_at_most, 1.5}, mean_of_a_row(hits_on(beds[1], requests)),
          mean_of_a_row(hits_on(beds[0], requests)));
  state.counters["ready_s"] = ready;
  state.counters["resident_MB"] = resident_megabytes(beds[1].daemon().pid());
  if (ready > 2 || state.counters["resident_MB"] > 512) report(state, "target 2 s and 512 MB", false);
}

void ten_times_the_cap_and_a_purge(benchmark::State& state) {
  constexpr int cap = 16;
  TestBed bed;
  bed.start_daemon({"--max-size", std::to_string(cap) + "M"});
  const Turn in_use = hits_on(bed, {request_for_file(sample("saxpy.cu"))});
  const double first = static_cast<double>(bed.figure("size_bytes"));
  bed.compile(bulky(0, 256 * kibibyte));
  const double each = (static_cast<double>(bed.figure("size_bytes")) - first) / mebibyte;
  double settled = 0;
  while (state.KeepRunning()) {
    for (unsigned seed = 1; seed * each < 10 * cap; seed += 2) {
      std::vector<Request> two{bulky(seed, 256 * kibibyte), bulky(seed + 1, 256 * kibibyte)};
      bed.client().compile(two);
      in_use();
    }
    settled = seconds_for(
        [&] { wait_until("the store has shrunk", [&] { return disk_mebibytes(bed) < 1.25 * cap + 16; }); });
  }
  const double full = disk_mebibytes(bed);
  require(bed.cachectl({"purge", "--all"}).status == 0, "the purge failed");
  const double purged = disk_mebibytes(bed);
  report(state,
         std::to_string(full) + " MiB after " + std::to_string(settled) + " s, target 36; " +
             std::to_string(purged) + " MiB after the purge",
         purged < 1);
}

BENCHMARK(hit_among_a_million)->Apply(in_turns)->Iterations(200);
BENCHMARK(ten_times_the_cap_and_a_purge)->Iterations(1);

}  // namespace
}  // namespace kcache::testing
