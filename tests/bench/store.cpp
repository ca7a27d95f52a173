#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "common/base/units.hpp"
#include "common/files/file_observer.hpp"
#include "daemon/store/bundle.hpp"
#include "tests/bench/comparison.hpp"
#include "tests/bench/filling.hpp"

namespace kcache::testing {
namespace {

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
    fill_store(bed, (&bed == beds ? 1000 : 1'000'000) - 20);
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

// Returns a bundle of a gigabyte, in 100,000 entries, which ends with those of the small bundle.
std::string inflated_bundle(const TestBed& bed, const std::string& small) {
  const Descriptor file(open(small.c_str(), O_RDONLY | O_CLOEXEC));
  std::ofstream large(bed.path("large.bundle"), std::ios::binary);
  BundleWriter writer;
  large << writer.begin();
  for (int number = 0; number < 100'000; ++number) large << writer.add(filler_entry(number, 10 * kibibyte));
  must(read_bundle(file.get(), mebibyte, [&](const Entry& entry) {
    large << writer.add(entry);
    return Result<>();
  }));
  large << writer.end(must(read_bundle_index(file.get(), mebibyte)).toolkits);
  return bed.path("large.bundle");
}

// Each turn has no daemon and no store, and the bundle is not in the page cache.
void first_hit_from_a_bundle(benchmark::State& state) {
  TestBed bed;
  bed.start_daemon();
  Request request = request_for_file(sample("saxpy.cu"));
  request.driver = "any";
  bed.compile(request);
  require(bed.cachectl({"export", "small.bundle"}).status == 0, "the export failed");
  bed.stop_daemon(SIGTERM);
  const std::string small = bed.path("small.bundle");
  const std::string bundle = state.range(0) == 0 ? small : inflated_bundle(bed, small);
  Launch job = TestBed::under_cache(bed.direct_launch(request), {"--summary"});
  job.environment.insert({{"KCACHE_SYSTEM_SOCKET", bed.path("none")},
                          {"XDG_CACHE_HOME", bed.path("cache")},
                          {"KCACHE_BUNDLES", bundle}});
  const Launch stop{{built("cachectl"), "stop"}, job.environment};
  const Descriptor file(open(bundle.c_str(), O_RDONLY | O_CLOEXEC));
  require(fsync(file.get()) == 0, "cannot write the bundle");
  std::vector<double> times;
  while (state.KeepRunning()) {
    posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
    Finished finished;
    times.push_back(seconds_for([&] { finished = run(job); }));
    state.SetIterationTime(times.back());
    require(run(stop).status == 0 && contains(finished.err, "1 hit,"), "not a hit: " + finished.err);
    std::filesystem::remove_all(bed.path("cache"));
  }
  const double median = quantile(times, 0.5);
  report(state,
         format_size(std::filesystem::file_size(bundle)) + ", median " + std::to_string(median) +
             " s, target 0.5",
         median <= 0.5);
}

// The baseline hashes the bundle, which both commands must do. They once took ten times as long as that.
void transfer_of_220_mb(benchmark::State& state, const std::string& command) {
  constexpr int entries = 440;
  TestBed bed;
  const std::string bundle = bed.path("bundle");
  {
    std::ofstream file(bundle, std::ios::binary);
    BundleWriter writer;
    file << writer.begin();
    for (int number = 0; number < entries; ++number) file << writer.add(filler_entry(number, 500'000));
    file << writer.end({});
  }
  bed.start_daemon();
  const Turn import = process(bed.cachectl_launch({"import", bundle}));
  import();
  const auto transfer = [&] {
    if (command == "import") require(bed.cachectl({"purge", "--all"}).status == 0, "the purge failed");
    std::filesystem::remove(bed.path("copy"));
    sync();
    if (command == "import") {
      const double took = import();
      require(bed.figure("entries") == entries, "entries are missing");
      return took;
    }
    const double took = process(bed.cachectl_launch({"export", "copy"}))();
    require(std::filesystem::file_size(bed.path("copy")) >= std::filesystem::file_size(bundle),
            "entries are missing");
    return took;
  };
  compare(state, {Target::ratio_at_most, 3.3}, transfer,
          [&] { return seconds_for([&] { FileObserver().observe(bundle, true); }); });
}

BENCHMARK_CAPTURE(transfer_of_220_mb, export, "export")->Apply(in_turns)->Iterations(3);
BENCHMARK_CAPTURE(transfer_of_220_mb, import, "import")->Apply(in_turns)->Iterations(3);
BENCHMARK(first_hit_from_a_bundle)->Apply(in_turns)->Arg(0)->Arg(1)->Iterations(7);
BENCHMARK(hit_among_a_million)->Apply(in_turns)->Iterations(200);
BENCHMARK(ten_times_the_cap_and_a_purge)->Iterations(1);

}  // namespace
}  // namespace kcache::testing
