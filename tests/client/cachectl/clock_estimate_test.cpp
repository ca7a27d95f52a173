#include "client/cachectl/run/clock_estimate.hpp"

#include <gtest/gtest.h>

namespace kcache::core {
namespace {

constexpr uint64_t ms = 1000;

// A hit of 10 ms, which has saved `saved_ms`.
Wait hit(uint32_t process, uint64_t start_ms, const std::string& key, uint64_t saved_ms) {
  return {process, process, start_ms * ms, (start_ms + 10) * ms, key, (saved_ms + 10) * ms};
}

TEST(ClockEstimate, CountsOverlappingWaitsOnce) {
  EXPECT_EQ(waited_us({{1, 1, 50, 60}, {2, 2, 0, 30}, {3, 3, 10, 20}, {4, 4, 25, 40}}), 50);
}

TEST(ClockEstimate, AddsUpTheHitsOfOneThreadAndOfProgramsInARow) {
  EXPECT_EQ(
      saved_us({hit(1, 0, "a", 100), hit(1, 5000, "a", 100), hit(2, 5020, "b", 30), hit(3, 9000, "c", 4)}),
      234 * ms);
}

TEST(ClockEstimate, CountsRanksOnceWhicheverHitsFirst) {
  std::vector<Wait> waits;
  for (uint32_t rank = 1; rank <= 8; ++rank) {
    waits.push_back(hit(rank, uint64_t{rank} * 1000, "a", 3000));
    waits.push_back(hit(rank, 20'000 - uint64_t{rank} * 1000, "b", 4000));
  }
  EXPECT_EQ(saved_us(waits), 7000 * ms);
}

TEST(ClockEstimate, DividesABuildAmongItsSlots) {
  std::vector<Wait> waits;
  for (uint32_t file = 0; file < 16; ++file)
    waits.push_back(hit(file + 1, uint64_t{file / 4} * 12, std::to_string(file), 1000));
  EXPECT_EQ(saved_us(waits), 4000 * ms);
}

TEST(ClockEstimate, TakesABuildsWordForItsSlotsIfItsHitsDoNotOverlap) {
  std::vector<Wait> waits;
  for (uint32_t file = 0; file < 16; ++file)
    waits.emplace_back(hit(file + 1, uint64_t{file} * 10, std::to_string(file), 1000)).slots = 4;
  EXPECT_NEAR(static_cast<double>(saved_us(waits)), 4000.0 * ms, 100.0 * ms);
}

TEST(ClockEstimate, CountsTheCompilesOfOneThreadsPoolOnceInEachBatch) {
  std::vector<Wait> waits;
  for (uint32_t kernel = 0; kernel < 10; ++kernel)
    waits.emplace_back(hit(1, uint64_t{kernel} * 10, std::to_string(kernel), 1000)).slots = 4;
  // The graph's lookup ends the first batch, which has three rounds.
  waits.push_back({1, 1, 100 * ms, 110 * ms});
  waits.emplace_back(hit(1, 110, "last", 1000)).slots = 4;
  EXPECT_EQ(saved_us(waits), 4000 * ms);
}

TEST(ClockEstimate, DividesTheRequestsThatOneThreadHasUnderWayAmongTheWorkers) {
  std::vector<Wait> waits;
  for (uint32_t kernel = 0; kernel < 8; ++kernel)
    waits.push_back(hit(1, kernel, std::to_string(kernel), 1000));
  waits.push_back(hit(1, 50, "alone", 1000));
  EXPECT_EQ(saved_us(waits, 4), 3000 * ms);
}

TEST(ClockEstimate, SavesNothingBesideALongerMissOrWithAHitThatIsSlowerThanItsCompile) {
  EXPECT_EQ(saved_us({{1, 1, 0, 5000 * ms}, hit(2, 1, "a", 3000)}), 0);
  EXPECT_EQ(saved_us({{1, 1, 0, 50 * ms, "a", 20 * ms}}), 0);
}

}  // namespace
}  // namespace kcache::core
