#include <grpc/health/v1/health.grpc.pb.h>
#include <grpcpp/grpcpp.h>
#include <kcache/v1/cache.grpc.pb.h>
#include <sys/stat.h>

#include "tests/support/fixtures.hpp"
#include "tests/support/stepped_request.hpp"

namespace kcache::testing {
namespace {

using StockClient = DaemonTest;

std::shared_ptr<grpc::Channel> channel_to(const std::string& socket) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return grpc::CreateCustomChannel("unix:" + socket, grpc::InsecureChannelCredentials(), arguments);
}

// Written from cache.proto alone, as simply as it allows: it takes no digests and makes no guesses.
v1::ServerItem compile_with_grpc(const std::string& socket, const Request& request) {
  const auto stub = v1::Cache::NewStub(channel_to(socket));
  grpc::ClientContext context;
  const auto stream = stub->Session(&context);

  v1::ClientMessage message;
  v1::ClientItem& sent = *message.add_items();
  sent.set_id(1);
  sent.mutable_request()->set_arch(request.arch);
  for (const std::string& option : request.options) sent.mutable_request()->add_options(option);
  sent.mutable_request()->mutable_compile()->set_name(request.name);
  sent.mutable_request()->mutable_compile()->mutable_source()->set_data(nvrtc_input(request).source.text);
  stream->Write(message);

  v1::ServerItem last;
  for (v1::ServerMessage reply; stream->Read(&reply);) {
    for (const v1::ServerItem& item : reply.items()) {
      if (item.has_progress()) continue;
      if (!item.has_fetch()) {
        last = item;
        stream->WritesDone();
        continue;
      }
      sent.mutable_files()->Clear();
      if (!item.fetch().path().empty()) {
        v1::File& file = *sent.mutable_files()->mutable_wanted();
        struct stat status {};
        file.set_kind(stat(item.fetch().path().c_str(), &status) == 0 ? v1::FILE_KIND_UNSETTLED
                                                                      : v1::FILE_KIND_ABSENT);
        if (file.kind() != v1::FILE_KIND_ABSENT) {
          file.set_content(must(read_file(item.fetch().path())));
          for (const uint64_t number : {0UL, status.st_dev, status.st_ino, file.content().size(), 0UL, 0UL})
            file.add_signature(number);
        }
      }
      stream->Write(message);
    }
  }
  const grpc::Status status = stream->Finish();
  EXPECT_TRUE(status.ok()) << status.error_message();
  return last;
}

TEST_F(StockClient, CompilesAKernelAndThenGetsAHit) {
  // The second depends on its folder's name, which the daemon must not ask about.
  for (const Request& request : {request_for_file(sample("saxpy.cu")),
                                 request_for("src/k.cu", "__global__ void k(int x) { assert(x); }")}) {
    for (const auto served : {v1::Result::SERVED_COMPILED, v1::Result::SERVED_HIT}) {
      const v1::Result result = compile_with_grpc(socket(), request).result();
      EXPECT_EQ(result.served(), served);
      EXPECT_TRUE(result.cubin() == direct(request).cubin);
    }
  }
}

TEST_F(StockClient, SuppliesFilesAndSharesTheEntry) {
  write("include/value.h", define_value(1));
  const Request request = request_for("k.cu", value_kernel("#include \"value.h\""), {"-Iinclude"});
  const v1::Result result = compile_with_grpc(socket(), request).result();
  EXPECT_EQ(expect_served(request, Served::hit).key, Digest::from_bytes(result.key()));
}

TEST_F(StockClient, WatchesTheHealthUntilTheDaemonStops) {
  using Response = grpc::health::v1::HealthCheckResponse;
  restart_daemon({"--max-user-connections", "4", "--stop-timeout", "1h"});
  const auto stub = grpc::health::v1::Health::NewStub(channel_to(socket()));
  grpc::health::v1::HealthCheckRequest request;
  Response response;
  // A watcher that has left must give back its place among the user's calls.
  request.set_service("no.such.Service");
  for (int turn = 0; turn < 20; ++turn) {
    grpc::ClientContext context;
    const auto left = stub->Watch(&context, request);
    ASSERT_TRUE(left->Read(&response));
    EXPECT_EQ(response.status(), Response::SERVICE_UNKNOWN);
    context.TryCancel();
    left->Finish();
  }
  grpc::ClientContext context;
  const auto watch = stub->Watch(&context, {});
  ASSERT_TRUE(watch->Read(&response));
  EXPECT_EQ(response.status(), Response::SERVING);
  // This keeps the daemon from exiting before a slow watcher has been told.
  write("value.h", define_value(1));
  SteppedRequest held(socket(), request_for("k.cu", value_kernel("#include <value.h>"), {"-I."}));
  held.run_until_fetch("value.h");
  daemon().signal(SIGTERM);
  ASSERT_TRUE(watch->Read(&response));
  EXPECT_EQ(response.status(), Response::NOT_SERVING);
  EXPECT_FALSE(watch->Read(&response));
  must(held.finish());
  EXPECT_EQ(daemon().wait().status, 0);
}

}  // namespace
}  // namespace kcache::testing
