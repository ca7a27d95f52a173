#include "tests/fuzz/targets.hpp"
#include "tests/support/fixtures.hpp"

namespace kcache::testing {
namespace {

TEST(FuzzSeeds, AreReadAsTheirNamesSayAndSurviveBeingCutAndFlipped) {
  for (const auto& [name, target] : fuzz_targets()) {
    for (const auto& seed : fs::directory_iterator(source_file("tests/fuzz/seeds/" + name))) {
      std::string bytes = must(read_file(seed.path()));
      EXPECT_EQ(target(bytes), !seed.path().filename().string().starts_with("bad-")) << seed.path();
      for (size_t at = 0; at < bytes.size(); at += 1 + bytes.size() / 200) {
        target(std::string_view(bytes).substr(0, at));
        bytes[at] = static_cast<char>(~bytes[at]);
        target(bytes);
        bytes[at] = static_cast<char>(~bytes[at]);
      }
    }
  }
}

}  // namespace
}  // namespace kcache::testing
