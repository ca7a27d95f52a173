// The comparison with ccache needs tests/bench/peers.sh.

#include <filesystem>

#include "tests/bench/comparison.hpp"

namespace kcache::testing {
namespace {

constexpr int cuda_sources = 2;
constexpr int host_sources = 6;

constexpr const char* host_source = R"(
#include <algorithm>
#include <map>
#include <sstream>
#include <vector>
#include "words.h"
std::string NAME(const std::string& text) {
  std::map<std::string, int> counts;
  std::istringstream in(text);
  for (std::string word; in >> word;) ++counts[word];
  std::vector<std::pair<int, std::string>> sorted;
  for (const auto& [word, count] : counts) sorted.emplace_back(count, word);
  std::stable_sort(sorted.begin(), sorted.end());
  return sorted.empty() ? none : sorted.back().second;
}
)";

// Builds a library of CUDA and C++ sources from clean, in one of several checkouts.
class CmakeBuilds {
 public:
  CmakeBuilds() { bed_.start_daemon(); }

  void check_out(const std::string& checkout, const std::string& launcher = "") const {
    std::string sources;
    const auto add = [&](const std::string& name, const std::string& text) {
      bed_.write(checkout + "/" + name, text);
      sources += " " + name;
    };
    for (int index = 0; index < host_sources + cuda_sources; ++index) {
      const std::string name = "part" + std::to_string(index);
      if (index < host_sources) {
        add(name + ".cpp", "#define NAME " + name + host_source);
      } else {
        add(name + ".cu", "#define saxpy " + name + "\n" + must(read_file(sample("saxpy.cu"))));
      }
    }
    bed_.write(checkout + "/CMakeLists.txt",
               "cmake_minimum_required(VERSION 3.22)\nproject(parts CXX CUDA)\nadd_library(parts" + sources +
                   ")\ntarget_include_directories(parts PRIVATE include)\n");
    const std::string header =
        bed_.write(checkout + "/include/words.h", "constexpr const char* none = \"\";\n");
    const std::string toolkit = fetched("nvcc") + "/nvidia/cu13";
    process(
        in(checkout, {KCACHE_CMAKE, "-GNinja", "-Bbuild", "-DCMAKE_BUILD_TYPE=Release",
                      "-DCMAKE_CUDA_COMPILER=" + toolkit + "/bin/nvcc", "-DCMAKE_CUDA_ARCHITECTURES=90",
                      "-DCMAKE_CUDA_FLAGS=-L" + toolkit + "/lib", "-DCMAKE_CXX_COMPILER_LAUNCHER=" + launcher,
                      "-DCMAKE_CUDA_COMPILER_LAUNCHER=" + launcher}))();
    wait_until_settled(header);
  }

  double plain(const std::string& checkout) const { return process(from_clean(checkout))(); }

  double through_kcache(const std::string& checkout, const std::string& scope,
                        const std::string& counter) const {
    Launch launch = TestBed::under_cache(from_clean(checkout));
    launch.environment["KCACHE_SCOPE"] = content_digest(scope).hex();
    const uint64_t before = bed_.figure(counter);
    const double took = process(launch)();
    require(bed_.figure(counter) == before + host_sources + cuda_sources, "not all " + counter);
    return took;
  }

  double through_ccache(const std::string& checkout, const std::string& ccache) const {
    process(in(checkout, {ccache, "--zero-stats"}))();
    const double took = plain(checkout);
    const std::string hits = "direct_cache_hit\t" + std::to_string(host_sources + cuda_sources);
    require(run(in(checkout, {ccache, "--print-stats"})).out.find(hits) != std::string::npos,
            "not all hits of ccache");
    return took;
  }

 private:
  Launch in(const std::string& checkout, const Strings& command) const {
    Launch launch = bed_.launch(command);
    launch.environment["PATH"] = "/usr/bin:/bin";
    launch.environment["CCACHE_DIR"] = bed_.path("ccache");
    launch.directory = bed_.path(checkout);
    return launch;
  }

  Launch from_clean(const std::string& checkout) const {
    process(in(checkout, {on_path("ninja"), "-Cbuild", "clean"}))();
    return in(checkout, {on_path("ninja"), "-Cbuild"});
  }

  TestBed bed_;
};

// kcache's hits are in a checkout that did not compile. ccache stays in its first.
void cmake_hits_against_ccache(benchmark::State& state) {
  const std::string ccache = fetched("peers") + "/bin/ccache";
  const CmakeBuilds builds;
  builds.check_out("one");
  builds.check_out("two");
  builds.check_out("peer", ccache);
  builds.through_kcache("one", "warm", "misses");
  builds.plain("peer");
  compare(
      state, {Target::ratio_at_most, 2}, [&] { return builds.through_kcache("two", "warm", "hits"); },
      [&] { return builds.through_ccache("peer", ccache); });
}

void cmake_misses(benchmark::State& state) {
  const CmakeBuilds builds;
  builds.check_out("one");
  int turn = 0;
  compare(
      state, {Target::ratio_at_most, 1.1},
      [&] { return builds.through_kcache("one", std::to_string(++turn), "misses"); },
      [&] { return builds.plain("one"); });
}

BENCHMARK(cmake_hits_against_ccache)->Apply(in_turns)->Iterations(15);
BENCHMARK(cmake_misses)->Apply(in_turns)->Iterations(3);

}  // namespace
}  // namespace kcache::testing
