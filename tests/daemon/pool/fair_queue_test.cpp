#include "daemon/pool/fair_queue.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace kcache::testing {
namespace {

using namespace core;

TEST(FairQueues, ServeANewcomerNextHoweverManyOthersHaveQueued) {
  FairQueue<int, int> queue;
  for (int item = 0; item < 1000; ++item) queue.push(1, item, item);
  EXPECT_EQ(queue.pop(), 0);
  queue.push(2, -1, -1);
  queue.push(2, -2, -2);
  queue.erase(1, 1);
  for (const int expected : {-1, 2, -2, 3, 4}) EXPECT_EQ(queue.pop(), expected);
}

}  // namespace
}  // namespace kcache::testing
