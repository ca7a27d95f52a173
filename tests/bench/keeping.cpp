#include <filesystem>
#include <random>

#include "tests/bench/comparison.hpp"

namespace kcache::testing {
namespace {

// Has a kept folder of 10,000 files and 1 GB, times $KCACHE_TEST_SCALE, whose content does not compress.
class LargeFolder : public TestBed {
 public:
  LargeFolder() {
    start_daemon({"--max-size", "30G", "--supplied", "per-user"});
    std::mt19937_64 random(1);
    for (int file = 0; file < 10'000 * test_scale(); ++file) {
      std::vector<uint64_t> words(1 + random() % 25'000);
      std::ranges::generate(words, std::ref(random));
      write("original/" + std::to_string(file / 8) + "/" + std::to_string(file),
            {reinterpret_cast<const char*>(words.data()), words.size() * sizeof words[0]});
    }
    copy();
    first_save_seconds = keep();
  }

  double copy() const { return into_nothing(process(launch({"/bin/cp", "-a", "original", "kept"}))); }
  double keep() const { return process(under_cache(launch({"/bin/true"}), {"--keep", "kept"}))(); }
  double restore() const {
    const double took = into_nothing([&] { return keep(); });
    require(run(launch({on_path("diff"), "-rq", "original", "kept"})).status == 0, "the folders differ");
    return took;
  }

  double first_save_seconds = 0;

 private:
  double into_nothing(const Turn& turn) const {
    std::filesystem::remove_all(path("kept"));
    return turn();
  }
};

void kept_folder_against_cp(benchmark::State& state) {
  const LargeFolder folder;
  compare(
      state, {Target::ratio_at_most, 3}, [&] { return folder.restore(); }, [&] { return folder.copy(); });
  state.counters["first_save_s"] = folder.first_save_seconds;
}

void kept_folder_without_a_change(benchmark::State& state) {
  const LargeFolder folder;
  compare(
      state, {Target::milliseconds_more, 1000}, [&] { return folder.keep(); },
      process(TestBed::under_cache(folder.launch({"/bin/true"}))));
}

BENCHMARK(kept_folder_against_cp)->Apply(in_turns)->Iterations(3);
BENCHMARK(kept_folder_without_a_change)->Apply(in_turns)->Iterations(5);

}  // namespace
}  // namespace kcache::testing
