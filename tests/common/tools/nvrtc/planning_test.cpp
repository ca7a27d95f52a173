#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "common/tools/nvrtc/input/nvrtc_plan.hpp"
#include "common/tools/tool_keys.hpp"
#include "tests/support/test_bed.hpp"

namespace kcache::testing {
namespace {

Digest key_of(const Request& request, const std::string& toolkit = "one",
              const std::string& driver = "13.0") {
  return request_key(request, must(plan_compile(request)), content_digest(toolkit), driver);
}

TEST(RequestKeys, CoverEveryPartOfARequest) {
  const Request base = request_for("k.cu", "source", {"-DA"});
  std::vector<Request> variants(9, base);
  variants[1].name = "l.cu";
  nvrtc_input(variants[2]).source = Content::of("Source");
  variants[3].arch = "sm_90a";
  variants[4].options = {"-D", "A"};
  variants[5].name_expressions = {"k<int>"};
  nvrtc_input(variants[6]).header_sets = {HeaderSet::of({{"a", "b"}})};
  nvrtc_input(variants[7]).header_sets = {HeaderSet::of({{"ab", ""}})};
  variants[8].options = {"-DA", "-Iinclude"};
  std::set<std::string> keys{key_of(base, "other").hex(), key_of(base, "one", "13.1").hex()};
  for (const Request& variant : variants) keys.insert(key_of(variant).hex());
  EXPECT_EQ(keys.size(), variants.size() + 2);
}

TEST(RequestKeys, LeaveOutWhatDoesNotChangeTheCode) {
  Request other = request_for("/b/k.cu", "source", {"--include-path", "/b/include", "--pch", "-arch=sm_90"});
  other.arch = "";
  other.working_directory = "/b";
  other.outputs = {Output::ptx};
  EXPECT_EQ(key_of(request_for("/a/k.cu", "source", {"-I/a/include"})), key_of(other));
}

TEST(Options, AreNotSeenInOtherOptionsValues) {
  EXPECT_FALSE(compiles_with_exact_paths(request_for("k.cu", "", {"-D", "-G"})));
  EXPECT_TRUE(compiles_with_exact_paths(request_for("k.cu", "", {"-DX", "-G"})));
}

}  // namespace
}  // namespace kcache::testing
