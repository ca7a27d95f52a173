#include <sys/socket.h>

#include "common/os/unix_socket.hpp"
#include "tests/support/fixtures.hpp"
#include "tests/support/json_report.hpp"
#include "tests/support/stepped_request.hpp"

namespace kcache::testing {
namespace {

constexpr uid_t alice = 4001;
constexpr uid_t bob = 4002;

class Users : public ReportTest {
 protected:
  void SetUp() override {
    SKIP_UNLESS_ROOT();
    start_daemon({"--workers", "1"});
  }

  // In a folder that only the user can enter.
  std::string write_as(uid_t user, const std::string& name, const std::string& content) const {
    const std::string folder = std::to_string(user);
    std::string file = write(folder + "/" + name, content);
    fs::permissions(folder, fs::perms::owner_all);
    EXPECT_EQ(chown(folder.c_str(), user, user), 0);
    return file;
  }

  Launch compile_as(uid_t user, const std::string& source) const {
    return as_user(user, {"compile", write_as(user, "k.cu", source), "--arch", "sm_90", "--no-fallback", "-o",
                          path(std::to_string(user) + "/out")});
  }

  // A stream that the daemon takes for that user's.
  std::unique_ptr<SteppedRequest> request_as(uid_t user, const Request& request) const {
    EXPECT_EQ(seteuid(user), 0);
    auto stepped = std::make_unique<SteppedRequest>(socket(), request);
    EXPECT_EQ(seteuid(0), 0);
    return stepped;
  }
};

TEST_F(Users, WithHeadersOfOneNameGetTheirOwnCodeAlsoAtTheSameMoment) {
  restart_daemon({"--workers", "2", "--stall-timeout", "1h"});
  const std::string source = value_kernel("#include \"value.h\"\n#include \"last.h\"");
  for (const uid_t user : {alice, bob})
    write_as(user, "value.h", define_value(static_cast<int>(user))), write_as(user, "last.h", "");
  const Request alices = request_for(write_as(alice, "k.cu", source), source);
  const auto held = request_as(alice, alices);
  held->run_until_fetch("last.h");
  json_report(compile_as(bob, source));
  EXPECT_TRUE(read("4002/out") == direct(request_for(path("4002/k.cu"), source)).cubin);
  expect_direct(alices, must(held->finish()).output);
}

TEST_F(Users, CompileFilesThatTheDaemonCannotReadButNoneThatTheyCannot) {
  stop_daemon(SIGTERM);
  ASSERT_EQ(chown(root().c_str(), 4000, 4000), 0);
  Launch daemon = daemon_launch({"--store", path("own")});
  daemon.command[0] = copy_programs() + "/bin/kcached";
  daemon.user = 4000;
  start_daemon(daemon);

  const std::string source = "#include \"" + write_as(alice, "secret.h", "#error the secret\n") + "\"\n";
  EXPECT_THAT(json_report(compile_as(alice, source), 1)["log"], HasSubstr("the secret"));
  const Json denied = json_report(compile_as(bob, source), 1);
  Launch plain = direct_launch(request_for(path("4002/k.cu"), source));
  plain.user = bob;
  EXPECT_EQ(denied["log"], direct(plain).log);
  EXPECT_THAT(denied["log"], Not(HasSubstr("the secret")));
}

TEST_F(Users, ShareCodeButSeeAndPurgeOnlyTheirOwnEntries) {
  const std::string key = json_report(compile_as(alice, nvrtc_input(numbered(1)).source.text))["key"];
  EXPECT_EQ(json_report(compile_as(bob, nvrtc_input(numbered(1)).source.text))["served"], "hit");
  EXPECT_EQ(json_report(as_user(bob, {"list"}))["entries"].size(), 0U);
  EXPECT_EQ(json_report(as_user(bob, {"purge", "--all"}))["entries"], 0);
  for (const char* command : {"show", "explain", "purge"})
    expect_refusal(as_user(bob, {command, key}), 1, "no entry of yours");
  const Json seen = json_report(as_user(bob, {"stats"}))["users"];
  ASSERT_EQ(seen.size(), 1U);
  EXPECT_EQ(seen[0]["uid"], bob);
  EXPECT_EQ(report({"stats"})["users"].size(), 2U);
  EXPECT_EQ(json_report(as_user(alice, {"purge", key}))["entries"], 1);
}

TEST_F(Users, RootOnTheSharedSocketIsAnOrdinaryUser) {
  json_report(compile_as(alice, nvrtc_input(numbered(1)).source.text));
  report({"export", "bundle"});
  restart_daemon({"--admin-socket", path("admin.sock")});
  for (const Strings& command : {Strings{"import", "bundle"}, {"export", "other"}, {"stop"}})
    expect_refusal(command, 1, "only an administrator");
  expect_refusal({"toolkit", "add", patched_copy("own", "1")}, 1, "An administrator can add it");
  EXPECT_EQ(report({"purge", "--all"})["entries"], 0);

  Launch admin = cachectl_launch({"purge", "--all"});
  admin.environment["KCACHE_ADMIN_SOCKET"] = path("admin.sock");
  EXPECT_EQ(json_report(admin)["entries"], 1);
  Launch intruder = as_user(bob, {"list"});
  intruder.environment["KCACHE_SOCKET"] = path("admin.sock");
  expect_refusal(intruder, 3, "Permission denied");
}

TEST_F(Users, AreKnownByTheKernelAndNotByTheNamesOfTheirSockets) {
  // The daemon's own name for a connection of root has this form.
  const sockaddr_un name = must(socket_address(std::string(48, '0')));
  const sockaddr_un daemon = must(socket_address(socket()));
  Descriptor named(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  ASSERT_EQ(bind(named.get(), reinterpret_cast<const sockaddr*>(&name), sizeof name), 0);
  ASSERT_EQ(seteuid(alice), 0);
  EXPECT_EQ(connect(named.get(), reinterpret_cast<const sockaddr*>(&daemon), sizeof daemon), 0);
  ASSERT_EQ(seteuid(0), 0);
  const auto stopped = GrpcConnection(socket(), std::move(named)).call("/kcache.v1.Admin/Stop", "");
  ASSERT_FALSE(stopped);
  EXPECT_THAT(stopped.error().message, HasSubstr("only an administrator"));
}

TEST_F(Users, AreNotStarvedByAnothersFloodOfCompiles) {
  write("value.h", define_value(1));
  const auto flood = request_as(alice, request_for("held.cu", value_kernel("#include \"value.h\""), {"-I."}));
  flood->run_until_fetch("value.h");
  for (int value = 0; value < 200; ++value)
    flood->stream().send(100 + value, encode_request(100 + value, numbered(value), true));
  must(flood->stream().transmit());
  wait_for_figure("queued", 200);
  EXPECT_EQ(json_report(compile_as(bob, nvrtc_input(numbered(-1)).source.text))["served"], "compiled");
  EXPECT_GT(figure("queued"), 150U);
}

TEST_F(Users, AreNotShutOutByAnothersFloodOfConnections) {
  restart_daemon({"--max-user-connections", "8"});
  std::vector<Descriptor> flood;
  ASSERT_EQ(seteuid(alice), 0);
  for (int count = 0; count < 300; ++count) flood.push_back(must(connect_to(socket(), silence_limit)));
  ASSERT_EQ(seteuid(0), 0);
  EXPECT_EQ(json_report(compile_as(bob, nvrtc_input(numbered(1)).source.text))["served"], "compiled");
  EXPECT_LT(std::distance(fs::directory_iterator("/proc/" + std::to_string(daemon().pid()) + "/fd"), {}),
            100);
  flood.clear();
  wait_until("the first user is served again",
             [&] { return run(compile_as(alice, nvrtc_input(numbered(1)).source.text)).status == 0; });
}

TEST_F(Users, KeepTheirEntriesThroughAnothersFlood) {
  restart_daemon({"--max-size", "400K"});
  json_report(compile_as(bob, nvrtc_input(numbered(1)).source.text));
  for (unsigned seed = 0; seed < 10; ++seed)
    json_report(compile_as(alice, nvrtc_input(bulky(seed, 32'768)).source.text));
  EXPECT_GT(figure("evicted"), 3U);
  EXPECT_EQ(json_report(compile_as(bob, nvrtc_input(numbered(1)).source.text))["served"], "hit");
}

}  // namespace
}  // namespace kcache::testing
