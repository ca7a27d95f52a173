#include "daemon/service/event_loop.hpp"

#include <grpcpp/server_builder.h>
#include <gtest/gtest.h>

#include <deque>

namespace kcache::core {
namespace {

// This happens when the daemon stops during a call. The call's read fails, and it then sends its status.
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
