#include "daemon/base/fair_threads.hpp"

#include <gtest/gtest.h>

#include <future>
#include <latch>

namespace kcache::testing {
namespace {

TEST(FairThreads, RunAnotherUsersTaskWhileOneUsersTasksAreBlocked) {
  constexpr int blocked_tasks = 20;
  std::latch unblocked(1);
  std::latch finished(blocked_tasks);
  std::promise<void> ran;
  core::FairThreads threads(2);
  for (int task = 0; task < blocked_tasks; ++task) {
    threads.post(1, [&] {
      unblocked.wait();
      finished.count_down();
    });
  }
  threads.post(2, [&] { ran.set_value(); });
  EXPECT_EQ(ran.get_future().wait_for(std::chrono::seconds(30)), std::future_status::ready);
  unblocked.count_down();
  finished.wait();
}

}  // namespace
}  // namespace kcache::testing
