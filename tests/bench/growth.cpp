#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "tests/bench/comparison.hpp"
#include "tests/bench/filling.hpp"
#include "tests/support/stepped_request.hpp"

namespace kcache::testing {
namespace {

// Each of these does ten times the usual work on one daemon, and the usual work on another.
constexpr int growth = 10;
// Work that is proportional measures between 7 and 15 times, and quadratic work a hundred times.
constexpr int worst_growth = 20;

// `prepare` starts a daemon in the bed, and returns the work for that size. Both the time and the memory
// are checked. Memory is the daemon's peak beyond that of one that has served a single hit.
void compare_growth(benchmark::State& state, int usual, const std::function<Turn(TestBed&, int)>& prepare) {
  const auto peak_megabytes = [](TestBed& bed) {
    return std::stod(status_field(bed.daemon().pid(), "VmHWM")) * 1024 / 1e6;
  };
  TestBed idle;
  idle.start_daemon();
  hits_on(idle, {request_for_file(sample("saxpy.cu"))})();
  TestBed small;
  TestBed large;
  const Turn usual_work = prepare(small, usual);
  const std::string times =
      compare(state, {Target::ratio_at_most, worst_growth}, prepare(large, growth * usual), usual_work);
  const double usual_memory = state.counters["usual_MB"] = peak_megabytes(small) - peak_megabytes(idle);
  const double memory = state.counters["tenfold_MB"] = peak_megabytes(large) - peak_megabytes(idle);
  // Two idle daemons differ by about a megabyte.
  if (memory > worst_growth * std::max(usual_memory, 1.0))
    report(state, times + "; memory grows faster than the work", false);
}

void growth_of_entries(benchmark::State& state) {
  compare_growth(state, 20'000, [](TestBed& bed, int entries) {
    fill_store(bed, entries);
    bed.start_daemon();
    return process(bed.cachectl_launch({"list", "--sort", "hits", "--limit", "20"}));
  });
}

// Each variant of the header includes another file. The hit is for the oldest, which is tried last.
void growth_of_variants(benchmark::State& state) {
  compare_growth(state, 30, [](TestBed& bed, int variants) {
    bed.start_daemon();
    const Request request = request_for("k.cu", "#include <variant.h>\n", {"-I" + bed.root()});
    const auto choose = [&](int variant) {
      return bed.write("variant.h", "#include <part" + std::to_string(variant) + ".h>\n");
    };
    for (int variant = 0; variant < variants; ++variant) {
      bed.write("part" + std::to_string(variant) + ".h",
                "__device__ int x = " + std::to_string(variant) + ";");
      choose(variant);
      bed.compile(request);
    }
    wait_until_settled(choose(0));
    return mean_of_a_row(hits_on(bed, {request}));
  });
}

// Each client connects and gets one hit, and all stay until the last has had its own.
Turn one_hit_each(const TestBed& bed, int clients, int users) {
  Request request = request_for_file(sample("saxpy.cu"));
  request.toolkit_place.clear();
  bed.compile(request);
  return [&bed, request, clients, users] {
    std::vector<std::unique_ptr<ItemStream>> streams;
    return seconds_for([&] {
      for (int index = 0; index < clients; ++index) {
        ItemStream& stream =
            *streams.emplace_back(stream_as(static_cast<uid_t>(5000 + index % users), bed.socket()));
        stream.send(1, encode_request(1, request, true));
        require(std::get<Compiled>(must(stream.receive()).body).served == core::Served::hit, "not a hit");
      }
    });
  };
}

// Each user also owns ten entries.
void growth_of_users(benchmark::State& state) {
  if (geteuid() != 0) return state.SkipWithError("acting as other users needs root");
  compare_growth(state, 50, [](TestBed& bed, int users) {
    fill_store(bed, 10 * users, 5000, static_cast<uid_t>(users));
    bed.start_daemon();
    return [hits = one_hit_each(bed, users, users), stats = process(bed.cachectl_launch({"stats"}))] {
      return hits() + stats();
    };
  });
}

void growth_of_connections(benchmark::State& state) {
  if (geteuid() != 0) return state.SkipWithError("acting as other users needs root");
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  compare_growth(state, 256, [](TestBed& bed, int connections) {
    bed.start_daemon();
    return one_hit_each(bed, connections, growth);
  });
}

// The daemon answers the hit only after it has dealt with all that was sent before.
void await_hit(ItemStream& stream, uint64_t id, const Request& hit) {
  stream.send(id, encode_request(id, hit, true));
  while (!std::holds_alternative<Compiled>(must(stream.receive()).body)) {
  }
}

// A client opens requests that never end, and cancels the oldest first. The time runs until the daemon has
// answered the hit that follows the cancellations. `make` returns the request with this id.
void compare_cancelling(benchmark::State& state, const std::function<Request(uint64_t)>& make) {
  compare_growth(state, 900, [&make](TestBed& bed, int count) -> Turn {
    bed.start_daemon({"--stall-timeout", "10m"});
    const Request hit = request_for_file(sample("saxpy.cu"));
    bed.compile(hit);
    return [&bed, &make, hit, last = static_cast<uint64_t>(count)] {
      const auto open = [&] { return bed.figure("running") + bed.figure("queued") + bed.figure("waiting"); };
      const auto stream = must(ItemStream::open(bed.socket()));
      wait_until("no request is open", [&] { return open() == 0; });
      for (uint64_t id = 1; id <= last; ++id) stream->send(id, encode_request(id, make(id), true));
      await_hit(*stream, last + 1, hit);
      wait_until("all requests are open", [&] { return open() == last; });
      return seconds_for([&] {
        for (uint64_t id = 1; id <= last; ++id) stream->send(id, encode_cancel(id));
        await_hit(*stream, last + 2, hit);
      });
    };
  });
}

// The compile waits for this header for ever, as the client does not answer the question for it.
Request request_that_waits(uint64_t number) {
  return request_for("k.cu", "#include \"unsent.h\"\n// " + std::to_string(number));
}

void growth_of_cancelled_equal_requests(benchmark::State& state) {
  compare_cancelling(state, [](uint64_t /*id*/) { return request_that_waits(0); });
}

void growth_of_cancelled_queued_requests(benchmark::State& state) {
  compare_cancelling(state, request_that_waits);
}

// A client sends the same request again and again, and cancels it each time.
void growth_of_cancelled_repeated_requests(benchmark::State& state) {
  compare_growth(state, 900, [](TestBed& bed, int count) -> Turn {
    bed.start_daemon();
    const Request hit = request_for_file(sample("saxpy.cu"));
    bed.compile(hit);
    return [&bed, hit, repeated = request_that_waits(0), last = static_cast<uint64_t>(count)] {
      const auto stream = must(ItemStream::open(bed.socket()));
      await_hit(*stream, 1, hit);
      return seconds_for([&] {
        for (uint64_t id = 2; id < last + 2; ++id) {
          stream->send(id, encode_request(id, repeated, true));
          stream->send(id, encode_cancel(id));
        }
        await_hit(*stream, last + 2, hit);
      });
    };
  });
}

BENCHMARK(growth_of_entries)->Apply(in_turns)->Iterations(7);
BENCHMARK(growth_of_variants)->Apply(in_turns)->Iterations(15);
BENCHMARK(growth_of_users)->Apply(in_turns)->Iterations(15);
BENCHMARK(growth_of_connections)->Apply(in_turns)->Iterations(7);
BENCHMARK(growth_of_cancelled_equal_requests)->Apply(in_turns)->Iterations(7);
BENCHMARK(growth_of_cancelled_queued_requests)->Apply(in_turns)->Iterations(7);
BENCHMARK(growth_of_cancelled_repeated_requests)->Apply(in_turns)->Iterations(7);

}  // namespace
}  // namespace kcache::testing
