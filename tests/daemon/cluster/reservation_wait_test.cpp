#include "daemon/cluster/reservation_wait.hpp"

#include <gtest/gtest.h>

namespace kcache::testing {
namespace {

using namespace core;
using namespace std::chrono_literals;
using Verdict = ReservationWait::Verdict;

constexpr TimePoint wait_start{1h};
constexpr Duration wait_life = reservation_life(500ms);

TEST(ReservationWaits, EndWhenTheReservationGoesOrChangesHands) {
  EXPECT_EQ(ReservationWait(wait_start, wait_life).look({}, wait_start, 10min), Verdict::none_seen);
  for (const char* next_holder : {"", "another node"}) {
    ReservationWait wait(wait_start, wait_life);
    EXPECT_EQ(wait.look({"a node", "1"}, wait_start, 10min), Verdict::keep_waiting);
    EXPECT_EQ(wait.look({next_holder, "2"}, wait_start + 1s, 10min), Verdict::ended);
  }
}

TEST(ReservationWaits, GiveUpOnAReservationThatIsNotRenewed) {
  ReservationWait wait(wait_start, wait_life);
  EXPECT_EQ(wait.look({"a node", "1"}, wait_start, 10min), Verdict::keep_waiting);
  EXPECT_EQ(wait.look({"a node", "1"}, wait_start + wait_life, 10min), Verdict::keep_waiting);
  EXPECT_EQ(wait.look({"a node", "1"}, wait_start + 2 * wait_life, 10min), Verdict::give_up);
}

TEST(ReservationWaits, LookAtLeastOnceASecondAndLastNoLongerThanACompileMay) {
  ReservationWait wait(wait_start, wait_life);
  TimePoint now = wait_start + 10ms;
  int looks = 0;
  while (wait.look({"a node", std::to_string(++looks)}, now, 10min) == Verdict::keep_waiting) {
    ASSERT_GT(wait.next_look(), now);
    ASSERT_LE(wait.next_look(), now + 1s);
    now = wait.next_look();
  }
  EXPECT_GT(now, wait_start + 10min);
  EXPECT_LE(now, wait_start + 10min + 1s);
  EXPECT_LT(looks, 700);
}

}  // namespace
}  // namespace kcache::testing
