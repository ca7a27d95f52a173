#include <gtest/gtest.h>

#include <random>

#include "common/toml/toml_document.hpp"
#include "tests/support/test_bed.hpp"

namespace kcache::testing {
namespace {

TEST(TomlStrings, ReadBackAsTheTextThatWasWritten) {
  const Strings pieces{
      "\n", "\r", "\t", "\f", "\"", "'", "\\", " ", "a", "\x7f", "\x01", "\xc3\xa9", "\xf0\x9f\x98\x80"};
  std::mt19937 random(test_seed());
  for (int round = 0; round < 5000; ++round) {
    std::string text;
    for (size_t left = random() % 7; left > 0; --left) text += pieces[random() % pieces.size()];
    const std::string written = "key = " + toml_string(text) + "\n";
    ASSERT_EQ(must(parse_toml(written, "test.toml")).items.at(0).text, text) << written;
  }
}

TEST(TomlFloats, KeepAllTheirDecimals) {
  for (const std::string text : {"2.0", "1.5", "0.0000001", "3.14159265358979", "inf"})
    EXPECT_EQ(must(parse_toml("key = " + text, "test.toml")).items.at(0).text, text);
}

}  // namespace
}  // namespace kcache::testing
