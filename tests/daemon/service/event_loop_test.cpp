#include "daemon/service/event_loop.hpp"

#include <grpcpp/server_builder.h>
#include <gtest/gtest.h>

#include <deque>

namespace kcache::core {
namespace {

// A call that is cut off by the daemon's stop does this: when its read has failed, it sends its status.
TEST(EventLoops, LetAnOperationStartAnotherWhileTheyStop) {
  grpc::ServerBuilder builder;
  EventLoop loop(builder.AddCompletionQueue());
  std::deque<grpc::Alarm> operations;
  int completed = 0;
  std::function<void()> start = [&] {
    operations.emplace_back().Set(loop.queue(), gpr_inf_past(GPR_CLOCK_MONOTONIC), loop.tag([&](bool /*ok*/) {
      if (++completed < 10) start();
    }));
  };
  loop.post(start);
  loop.stop();
  loop.run([](TimePoint /*now*/) {});
  EXPECT_EQ(completed, 10);
}

}  // namespace
}  // namespace kcache::core
