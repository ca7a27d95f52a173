#include "common/base/units.hpp"
#include "common/os/unix_socket.hpp"
#include "tests/support/bad_clients.hpp"
#include "tests/support/fixtures.hpp"
#include "tests/support/stepped_request.hpp"

namespace kcache::testing {
namespace {

class Limits : public DaemonTest {
 protected:
  uint64_t peak_bytes() { return std::stoull(status_field(daemon().pid(), "VmHWM")) * kibibyte; }

  // What the daemon says next that is no heartbeat.
  static std::string refusal_on(ItemStream& stream) {
    for (;;) {
      const auto item = stream.receive();
      if (!item) return item.error().message;
      if (const auto* error = std::get_if<Error>(&item->body)) return error->message;
    }
  }

  static Request padded(uint64_t size) { return request_for("k.cu", std::string(size, ' ')); }

  Request including(const std::string& name, uint64_t size) const {
    fs::resize_file(write(name, std::string(std::min(size, mebibyte), ' ')), size);
    return request_for("k.cu", "#include \"" + name + "\"\n", {"-I."});
  }

  Request reading(int files, bool exist) const {
    std::string text;
    for (int index = 0; index < files; ++index) {
      text += exist ? "#include \"" + write(std::to_string(index), "") + "\"\n"
                    : "#if __has_include(\"" + path("no" + std::to_string(index)) + "\")\n#endif\n";
    }
    return request_for("k.cu", text);
  }

  static Request table_of(uint64_t size) {
    return request_for("k.cu", "__device__ char table[" + std::to_string(size) + "] = {1};");
  }
};

TEST_F(Limits, OfOneRequestHoldJustBelowAndNameThemselvesFarAboveAndNothingIsLost) {
  compile(numbered(1));
  restart_daemon({"--max-source-size", "256K", "--max-file-size", "64K", "--max-files", "20", "--max-probes",
                  "40", "--max-result-size", "64K", "--compile-memory", "1G"});
  const uint64_t before = peak_bytes();
  const std::tuple<Request, Request, std::string> cases[] = {
      {padded(256 * kibibyte), padded(200 * mebibyte), "max-source-size is 256 KiB"},
      {including("small.h", 64 * kibibyte), including("sparse.h", 100 * gibibyte), "max-file-size is 64 KiB"},
      {reading(20, true), reading(2000, true), "max-files is 20"},
      {reading(40, false), reading(2000, false), "max-probes is 40"},
      {table_of(60'000), table_of(20 * mebibyte), "max-result-size is 64 KiB"}};
  for (const auto& [below, above, limit] : cases) {
    SCOPED_TRACE(limit);
    EXPECT_EQ(compile(below).output.status, status_success);
    expect_error(above, ErrorCode::over_limit, limit);
  }
  EXPECT_LT(peak_bytes() - before, 30 * mebibyte);
  expect_served(numbered(1), Served::hit);
}

TEST_F(Limits, RefuseADeclaredSizeBeforeAnythingIsBuffered) {
  const auto stream = must(ItemStream::open(socket()));
  stream->send(1, encode_chunk(1, 500 * gibibyte, "x"));
  EXPECT_THAT(refusal_on(*stream), HasSubstr("max-source-size is 512 MiB"));
}

TEST_F(Limits, OfOneUsersConnectionsRequestsAndMemoryNameThemselves) {
  restart_daemon({"--max-user-connections", "3", "--max-user-requests", "50", "--max-user-memory", "8M",
                  "--workers", "1"});
  EXPECT_EQ(compile(padded(7 * mebibyte)).output.status, status_success);
  expect_error(padded(60 * mebibyte), ErrorCode::over_limit, "max-user-memory is 8 MiB");
  {
    SteppedRequest flood(socket(), endless_request());
    for (int value = 2; value <= 5000; ++value)
      flood.stream().send(value, encode_request(value, numbered(value), true));
    EXPECT_THAT(refusal_on(flood.stream()), HasSubstr("max-user-requests is 50"));
    wait_for_figure("queued", 49);
  }
  wait_for_figure("running", 0);
  std::vector<CacheClient> connected;
  Request request = numbered(1);
  for (int count = 0; count < 3; ++count) must(connected.emplace_back(client()).compile(request));
  expect_error(request, ErrorCode::over_limit, "max-user-connections is 3");
}

TEST_F(Limits, OfOneRequestsMessageAndOfOpenCallsHoldBeforeAnyOfItIsRead) {
  restart_daemon({"--max-user-connections", "3", "--max-user-memory", "8M"});
  const uint64_t before = peak_bytes();
  const auto flood = must(GrpcConnection::open(socket()));
  EXPECT_FALSE(flood->call("/kcache.v1.Cache/Session", std::string(400 * mebibyte, 'x')));
  EXPECT_LT(peak_bytes() - before, 200 * mebibyte);
  expect_served(numbered(1), Served::compiled);

  std::vector<std::unique_ptr<GrpcConnection>> unfinished;
  for (int count = 0; count < 3; ++count) {
    unfinished.push_back(must(GrpcConnection::open(socket())));
    unfinished.back()->start_call("/kcache.v1.Admin/Ping");
    must(unfinished.back()->transmit());
  }
  wait_until("a fourth call is refused", [&] {
    const auto answer = must(GrpcConnection::open(socket()))->call("/kcache.v1.Admin/Ping", "");
    return !answer && answer.error().message.find("max-user-connections is 3") != std::string::npos;
  });
}

TEST_F(Limits, OfOneUsersMemoryCountLongIncludeFoldersTimesManyProbes) {
  restart_daemon({"--max-user-memory", "8M"});
  std::string folder = "long";
  for (int depth = 0; depth < 15; ++depth) folder += "/" + std::string(250, 'x');
  std::string text;
  for (int index = 0; index < 5000; ++index)
    text += "#if __has_include(<no" + std::to_string(index) + ".h>)\n#endif\n";
  const Request request = request_for("k.cu", text, {"-I" + path(folder + "/a"), "-I" + path(folder + "/b")});
  compile(numbered(1));
  const uint64_t before = peak_bytes();
  expect_error(request, ErrorCode::over_limit, "max-user-memory is 8 MiB");
  EXPECT_LT(peak_bytes() - before, 16 * mebibyte);

  // With short folders it fits. A hit on that entry must not write out the long ones either.
  EXPECT_EQ(compile(request_for("k.cu", text, {"-Ia", "-Ib"})).output.status, status_success);
  expect_error(request, ErrorCode::over_limit, "max-user-memory is 8 MiB");
  EXPECT_LT(peak_bytes() - before, 16 * mebibyte);
}

TEST_F(Limits, OfOneUsersMemoryCountLargeListsOfProbesButNotAtTheCostOfAHit) {
  SKIP_UNLESS_ROOT();
  const std::string file = write("k.cu", "#include <variant.h>\n");
  const Strings arguments{"compile", file, "--arch", "sm_90", "--no-fallback", "--", "-I" + root()};
  const auto served_to = [&](uid_t user, int variant, int probes) {
    std::string text;
    for (int probe = 0; probe < probes; ++probe) {
      text += "#if __has_include(<" + std::to_string(variant) + std::string(240, 'x') +
              std::to_string(probe) + ">)\n#endif\n";
    }
    write("variant.h", text);
    const Finished finished = run(as_user(user, arguments));
    return finished.out + finished.err;
  };
  EXPECT_THAT(served_to(4001, 0, 1), HasSubstr("compiled"));
  for (int variant = 1; variant <= 6; ++variant)
    EXPECT_THAT(served_to(4002, variant, 2000), HasSubstr("compiled"));
  EXPECT_THAT(served_to(4001, 1, 2000), HasSubstr("hit"));
  restart_daemon({"--max-user-memory", "4M"});
  EXPECT_THAT(served_to(4001, 0, 1), HasSubstr("hit"));
  EXPECT_THAT(served_to(4002, 0, 1), HasSubstr("max-user-memory is 4 MiB"));
}

TEST_F(Limits, OfToolkitsNameThemselves) {
  const std::string larger = patched_copy("larger", std::string(mebibyte, 'x'));
  uint64_t size = 0;
  for (const std::string& library : toolkit().libraries) size += fs::file_size(library);
  const std::string most = std::to_string(std::max<uint64_t>(size, fs::file_size(linker_library())));
  restart_daemon({"--max-toolkit-size", most});
  expect_refusal({"toolkit", "add", larger}, 1, "max-toolkit-size is");
  const std::string huge = patched_copy("huge", "");
  fs::resize_file(nvrtc_in(huge).libraries.front(), 4 * size);
  expect_refusal({"toolkit", "add", huge}, 1, "max-toolkit-size is");
  restart_daemon({"--max-toolkits-size", most});
  expect_refusal({"toolkit", "add", larger}, 1, "max-toolkits-size is");
}

// The benchmark slowest_hits_beside_bad_clients measures the delay that they cause.
TEST_F(Limits, OthersAreServedWhileSlowSilentAndMalformedClientsStayConnected) {
  const Request large = table_of(8 * mebibyte);
  compile(large);
  const BadClients bad(socket(), large);
  wait_for_figure("hits", 7);
  for (const std::string& item : {std::string("\xff\xff\xff"), encode_chunk(1, 1, "too much")}) {
    const auto malformed = must(ItemStream::open(socket()));
    malformed->send(1, item);
    EXPECT_THAT(refusal_on(*malformed), HasSubstr("ended the"));
  }
  expect_served(numbered(1), Served::compiled);
  expect_served(large, Served::hit);
  EXPECT_TRUE(bad.are_still_connected());
}

}  // namespace
}  // namespace kcache::testing
