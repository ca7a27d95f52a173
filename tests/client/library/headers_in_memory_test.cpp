#include <random>

#include "tests/client/library/library_test.hpp"

namespace kcache::lib_tests {
namespace {

class HeadersInMemory : public LibraryTest {
 protected:
  static api::Source including(const std::string& lines) {
    return api::Source("k.cu", value_kernel(lines)).arch("sm_90");
  }
};

TEST_F(HeadersInMemory, CauseAMissWhenTheyChangeOnlyIfTheyAreIncluded) {
  const auto compile = [&](int used, int unused) {
    const HeaderSet set{{"lib/value.h", define_value(used)}, {"lib/other.h", define_value(unused)}};
    return client_.compile(including("#include \"first.h\"\n")
                               .header("first.h", "#include <lib/value.h>\n")
                               .header("spare.h", define_value(unused))
                               .headers(set));
  };
  expect_code(compile(1, 7), 1);
  EXPECT_EQ(compile(1, 8).served(), Served::hit);
  expect_code(compile(2, 8), 2);
  EXPECT_EQ(figure("compiles"), 2U);
}

TEST_F(HeadersInMemory, AreFoundThroughAMacroOrAFileAndOthersStillCauseNoMiss) {
  write("disk/bridge.h", "#include <value.h>\n");
  for (const char* lines : {"#define NAME(x) <x.h>\n#include NAME(value)\n", "#include <bridge.h>\n"}) {
    const auto source = [&](int used, int unused) {
      return including(lines)
          .option("-Idisk")
          .header("other.h", define_value(unused))
          .header("value.h", define_value(used));
    };
    const uint64_t failed = api::counters().failed;
    expect_code(client_.compile(source(1, 7)), 1);
    EXPECT_EQ(client_.start(source(1, 8)).get().served(), Served::hit);
    expect_code(client_.compile(source(2, 8)), 2);
    EXPECT_EQ(api::counters().failed, failed);
  }
}

// Headers include each other in ways that can and cannot be seen in their text, and some shadow a file.
TEST_F(HeadersInMemory, GiveWhatACompileWithAllOfThemGives) {
  std::minstd_rand random(test_seed() + 1);
  constexpr unsigned count = 8;
  const auto mention = [&](unsigned number) -> std::string {
    const std::string name = "h" + std::to_string(number) + ".h";
    const std::string macro = "M" + std::to_string(random());
    const std::string ways[] = {"#include \"" + name + "\"\n",
                                "#define " + macro + " <" + name + ">\n#include " + macro + "\n",
                                "#/**/include <" + name + ">\n",
                                "#inc\\\nlude <" + name + ">\n",
                                "#if __has_include(<" + name + ">)\n__device__ int " + macro + ";\n#endif\n",
                                "#if 0\n#include <" + name + ">\n#endif\n"};
    return ways[random() % std::size(ways)];
  };
  write("disk/h3.h", "__device__ int from_disk;\n");
  for (int turn = 0; turn < 12 * test_scale(); ++turn) {
    api::Source source =
        including(mention(0) + mention(random() % count) + define_value(turn)).option("-Idisk");
    if (turn % 3 == 0) source.option("-lineinfo");
    if (turn % 4 == 0) source.option("--pre-include=h6.h");
    for (unsigned number = 0; number < count; ++number) {
      std::string text = "#pragma once\n__device__ int v" + std::to_string(number) + " = " +
                         std::to_string(random() % 99) + ";\n";
      if (number + 1 < count) text += mention(number + 1);
      if (random() % 12 == 0) text += "#error a header's own\n";
      source.header("h" + std::to_string(number) + ".h", text);
    }
    const api::Program cached = client_.compile_all({source}).at(0);
    const api::Program whole = client_.compile_all({source.bypass_cache()}).at(0);
    ASSERT_EQ(cached.log(), whole.log()) << turn;
    ASSERT_EQ(cached.ok(), whole.ok()) << turn;
    ASSERT_TRUE(!whole.ok() || cached.cubin() == whole.cubin()) << turn;
  }
}

TEST_F(HeadersInMemory, StandForTheStandardOnesThroughLibcudacxx) {
  std::string text;
  for (const char* name :
       {"algorithm", "array", "cassert", "cfloat", "climits", "cmath", "cstddef", "cstdint", "cstdio",
        "limits", "tuple", "type_traits", "utility", "assert.h", "float.h", "limits.h", "math.h", "stdint.h"})
    text.append("#include <").append(name).append(">\n");
  text +=
      "static_assert(std::is_same_v<std::make_unsigned_t<std::int32_t>, uint32_t>);\n"
      "static_assert(std::numeric_limits<int>::max() == INT_MAX && FLT_RADIX == 2 && sizeof(std::size_t) == "
      "8);\n"
      "static_assert(FLT_MAX == std::numeric_limits<float>::max() && FLT_EPSILON == 0x1p-23F && DBL_MANT_DIG "
      "== 53);\n"
      "static_assert(DBL_MIN == std::numeric_limits<double>::min() && DBL_EPSILON == 0x1p-52 && UINT32_MAX "
      "== ~0U);\n"
      "static_assert(M_PI > 3.14159 && INFINITY > FLT_MAX && HUGE_VALF > FLT_MAX && SIZE_MAX == ~0ULL);\n"
      "__global__ void k(float* x) { std::array<float, 2> a{x[0], x[1]}; auto [p, q] = std::make_tuple(a[0], "
      "2);\n"
      "  assert(q); std::printf(\"\"); *x = std::max(std::sqrt(std::move(p)), a[1]); }\n";
  api::Source standard = api::Source("k.cu", text).arch("sm_90").option("-std=c++17");
  EXPECT_THAT(error_of(KCACHE_COMPILE_FAILED, [&] { client_.compile(standard); }), HasSubstr("algorithm"));
  EXPECT_EQ(client_.compile(standard.standard_headers()).log(), "");
  EXPECT_EQ(client_.compile(standard).served(), Served::hit);
  // The caller's own header of that name is the one that counts.
  expect_code(
      client_.compile(including("#include <limits>\n").header("limits", define_value(3)).standard_headers()),
      3);
  write("own/string.h", define_value(4));
  expect_code(
      client_.compile(including("#include \"string.h\"\n").option("-I" + path("own")).standard_headers()), 4);
}

}  // namespace
}  // namespace kcache::lib_tests
