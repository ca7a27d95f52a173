#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "client/process/cancellation.hpp"
#include "client/transport/silent_daemons.hpp"
#include "common/base/text.hpp"
#include "common/os/unix_socket.hpp"
#include "tests/support/fixtures.hpp"
#include "tests/support/json_report.hpp"
#include "tests/support/redis_server.hpp"
#include "tests/support/stepped_request.hpp"

namespace kcache::testing {
namespace {

class Service : public ReportTest {
 protected:
  void SetUp() override {}

  // Freezes the daemon and calls it. The client runs `hold_up` while it waits, which must resume the daemon.
  bool answers_after_freeze(std::chrono::milliseconds silence, const std::function<void()>& hold_up) {
    daemon().signal(SIGSTOP);
    const auto connection = must(GrpcConnection::open(socket()));
    const Descriptor readable(eventfd(1, EFD_CLOEXEC));
    connection->watch(readable.get(), [&] {
      eventfd_t ignored = 0;
      eventfd_read(readable.get(), &ignored);
      hold_up();
    });
    const auto answer = connection->call("/grpc.health.v1.Health/Check", "", silence);
    return answer && *answer == "\x08\x01";
  }

  Descriptor listen_for_notices() const {
    Descriptor notices(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    const sockaddr_un address = must(socket_address(path("notify")));
    EXPECT_EQ(bind(notices.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
    return notices;
  }

  static void wait_for_notice(const Descriptor& notices, const std::string& wanted) {
    wait_until("the notice " + wanted, [&] {
      char text[256] = {};
      return recv(notices.get(), text, sizeof text - 1, MSG_DONTWAIT) > 0 && text == wanted;
    });
  }
};

TEST_F(Service, ReadsItsConfigFileAndFlagsOverrideIt) {
  write("etc/kcached.toml",
        "max_size = \"2 GiB\"\nworkers = 3\ncompile_timeout = \"90s\"\ntrust_stat = false\nstore = "
        "\"store\"\nsocket = \"../kcached.sock\"\ntoolkits = [\"" +
            toolkit().directory + "\"]\n");
  start_daemon(Launch{{built("kcached"), "--config", path("etc/kcached.toml"), "--workers", "5"}});
  const Json status = report({"status"});
  EXPECT_EQ(status["max_size_bytes"], 2ULL << 30);
  EXPECT_EQ(status["workers"], 5);
  EXPECT_EQ(status["store"], path("etc/store"));
}

TEST_F(Service, NamesTheFileTheLineAndWhatIsAllowed) {
  const std::pair<std::string, std::string> cases[] = {
      {"\nmax_sise = \"1G\"\n", ":2: unknown key \"max_sise\". The keys are toolkits, bundles, socket"},
      {"# sizes\n\nmax_size = \"lots\"\n", ":3: max_size: \"lots\" is not a size. Write it like"},
      {"adopt = \"everyone\"\n", ":1: adopt: \"everyone\" is neither administrators nor anyone"},
      {"max_size = 10\n", ":1: max_size: \"10\" would be bytes"},
      {"metrics = \"9464\"\n", ":1: metrics: must be like 127.0.0.1:9464"},
      {"cluster = \"redis.test\"\n", ":1: cluster: must be like redis://"},
      {"workers = [2]\n", ":1: workers takes one value"},
      {"max_size = 10G\n", "goes in straight double quotes"}};
  for (const auto& [text, message] : cases) {
    const Launch check{{built("kcached"), "--check", "--config", write("bad.toml", text)}};
    expect_refusal(check, 2, path("bad.toml") + ":");
    expect_refusal(check, 2, message);
  }
  EXPECT_EQ(run({{built("kcached"), "--check", "--config", source_file("systemd/kcached.toml")}}).status, 0);
}

TEST_F(Service, ReloadsOnSighupAndAFailedReloadKeepsTheOldSettings) {
  start_daemon({"--config", write("kcached.toml", "workers = 1\n")});
  for (const int value : {1, 2, 3}) compile(numbered(value));
  reload("workers = 4\nmax_size = \"12K\"\ntrust_stat = false\n", "reloaded");
  EXPECT_EQ(report({"status"})["workers"], 4);
  EXPECT_THAT(daemon().err(), HasSubstr("trust-stat changes only with a restart"));
  wait_until("entries are evicted", [&] { return figure("size_bytes") <= 12U << 10; });
  reload("workers = 2\nmax_size = \"lots\"\n", "keeping the old settings");
  EXPECT_EQ(report({"status"})["workers"], 4);
}

TEST_F(Service, ImportsUnderTheReloadedResultLimit) {
  start_daemon({"--config", write("kcached.toml", "max_result_size = 100\n")});
  const Strings import_bundle{"import", source_file("tests/data/bundle-1")};
  expect_refusal(import_bundle, 1, "larger than max-result-size");
  reload("", "reloaded");
  EXPECT_EQ(report(import_bundle)["entries"], 3);
}

TEST_F(Service, LetsRunningCompilesFinishWhenItStopsButNotForEver) {
  write("value.h", define_value(1));
  const Request request = request_for("k.cu", value_kernel("#include \"value.h\""), {"-I."});
  start_daemon({"--stop-timeout", "1h"});
  SteppedRequest running(socket(), request);
  running.run_until_fetch("value.h");
  daemon().signal(SIGTERM);
  wait_until("it is stopping", [&] { return !fs::exists(socket()); });
  expect_direct(request, must(running.finish()).output);
  EXPECT_EQ(daemon().wait().status, 0);

  start_daemon({"--stop-timeout", "200ms"});
  expect_served(request, Served::hit);
  SteppedRequest endless(socket(), endless_request());
  must(endless.stream().transmit());
  wait_for_figure("running", 1);
  EXPECT_EQ(stop_daemon(SIGTERM).status, 0);
}

TEST_F(Service, IsActivatedOnBothSocketsAndNotifiesSystemd) {
  const Descriptor notices = listen_for_notices();
  Launch launch = daemon_launch({"--socket", path("unused.sock")});
  launch.command = Strings{on_path("systemd-socket-activate"),
                           "-l",
                           socket(),
                           "-l",
                           path("admin.sock"),
                           "--fdname=kcached:admin",
                           "-E",
                           "NOTIFY_SOCKET=" + path("notify")} +
                   launch.command;
  start_daemon(launch);
  wait_for_notice(notices, "READY=1");
  wait_for_notice(notices, "WATCHDOG=1");
  expect_served(numbered(1), Served::compiled);
  EXPECT_EQ(report({"status"})["administrator"], false);
  Launch admin = cachectl_launch({"status"});
  admin.environment["KCACHE_ADMIN_SOCKET"] = path("admin.sock");
  EXPECT_EQ(json_report(admin)["administrator"], true);
  daemon().signal(SIGTERM);
  wait_for_notice(notices, "STOPPING=1");
  EXPECT_EQ(daemon().wait().status, 0);
  EXPECT_TRUE(fs::is_socket(socket()));
}

TEST_F(Service, LogsWithPrioritiesAndWithoutTimesToTheJournal) {
  Launch launch = daemon_launch();
  launch.command =
      Strings{"/bin/sh", "-c", "JOURNAL_STREAM=$(/usr/bin/stat -Lc %d:%i /proc/$$/fd/2) exec \"$0\" \"$@\""} +
      launch.command;
  start_daemon(launch);
  EXPECT_THAT(daemon().err(), ::testing::StartsWith("<6>NVRTC "));
}

TEST_F(Service, KeepsTheSocketsFolderSoThatAContainerReconnects) {
  start_daemon();
  // As a bind mount does, this holds on to the folder itself and not to its name.
  const Descriptor folder(open(root().c_str(), O_PATH | O_CLOEXEC));
  CacheClient contained(
      {{{Endpoint::Kind::named, "/proc/self/fd/" + std::to_string(folder.get()) + "/kcached.sock"}}, false});
  Request request = numbered(1);
  must(contained.compile(request));
  restart_daemon();
  EXPECT_EQ(must(contained.compile(request)).served, Served::hit);
  EXPECT_THAT(must(read_file(source_file("systemd/kcached.service.in"))),
              Not(HasSubstr("\nRuntimeDirectory=")));
}

TEST_F(Service, UnitsAreValidAndHardened) {
  ASSERT_EQ(run({{KCACHE_CMAKE, "--install", built(".."), "--prefix", path("prefix")}}).status, 0);
  const std::string units = path("prefix/lib/systemd/system/");
  const std::string analyze = on_path("systemd-analyze");
  const Finished verified = run({{analyze, "verify", "--man=no", units + "kcached.service",
                                  units + "kcached.socket", units + "kcached-admin.socket"}});
  EXPECT_EQ(verified.status, 0);
  EXPECT_THAT(verified.err, Not(HasSubstr("kcached")));
  const Finished own =
      run({{analyze, "verify", "--user", "--man=no", path("prefix/lib/systemd/user/kcached.service")},
           {{"XDG_RUNTIME_DIR", root()}, {"HOME", root()}}});
  EXPECT_EQ(own.status, 0) << own.err;
  const Finished rated =
      run({{analyze, "security", "--offline=true", "--threshold=20", units + "kcached.service"}});
  EXPECT_EQ(rated.status, 0) << rated.out;
}

TEST_F(Service, ServesMetricsWithoutUsersNames) {
  const std::string address = "127.0.0.1:" + std::to_string(free_port());
  start_daemon({"--metrics", address});
  for (int turn = 0; turn < 2; ++turn)
    compile(request_for("private\"}\n.cu", nvrtc_input(numbered(1)).source.text));
  const auto scrape = [&] {
    return run({{on_path("curl"), "--silent", "--noproxy", "*", "http://" + address + "/metrics"}}).out;
  };
  const std::string metrics = scrape();
  EXPECT_THAT(metrics, HasSubstr("\nkcache_hits_total 1\n"));
  EXPECT_THAT(metrics, HasSubstr("\nkcache_user_entries{uid=\"" + std::to_string(geteuid()) + "\"} 1\n"));
  for (const std::string name : {"hit_latency", "queue_wait", "compile"})
    EXPECT_THAT(metrics, HasSubstr("\nkcache_" + name + "_seconds_bucket{le=\"+Inf\"} 1\n"));
  EXPECT_THAT(metrics, HasSubstr("\nkcache_compile_seconds_bucket{le=\"0.001\"} 0\n"));
  EXPECT_THAT(metrics, Not(HasSubstr("private")));
  expect_refusal(daemon_launch({"--socket", path("s"), "--store", path("t"), "--metrics", address}), 1,
                 "cannot serve metrics at " + address);

  // Prometheus would count a total that survives a restart again, if that had lost its latest counts.
  stop_daemon(SIGTERM);
  start_daemon({"--metrics", address});
  EXPECT_EQ(figure("hits"), 1U);
  EXPECT_THAT(scrape(), HasSubstr("\nkcache_hits_total 0\n"));
  EXPECT_THAT(scrape(), HasSubstr("\nkcache_user_hits_total{uid=\"" + std::to_string(geteuid()) + "\"} 0\n"));
}

TEST_F(Service, AnswersHealthChecksAndReflection) {
  start_daemon();
  const auto connection = must(GrpcConnection::open(socket()));
  EXPECT_EQ(must(connection->call("/grpc.health.v1.Health/Check", "")), "\x08\x01");
  for (const std::string version : {"v1", "v1alpha"}) {
    const std::string method = "/grpc.reflection." + version + ".ServerReflection/ServerReflectionInfo";
    EXPECT_THAT(must(connection->call(method, "\x3a\x01*")), HasSubstr("kcache.v1.Admin"));
    EXPECT_THAT(must(connection->call(method, "\x22\x0fkcache.v1.Cache")), HasSubstr("ClientMessage"));
  }
  EXPECT_FALSE(connection->call("/kcache.v1.Admin/NoSuchMethod", ""));
}

// Python's function would wait for the interpreter's lock, whose holder may be forking.
TEST_F(Service, ThatIsFrozenIsLookedAtWithoutAskingTheCallerWhetherToCancel) {
  start_daemon();
  daemon().signal(SIGSTOP);
  note_silence(socket());
  int questions = 0;
  const CancelScope scope([&] { return ++questions < 0; });
  while (questions == 0) CancelScope::is_cancelled();
  const auto second_is_due = std::chrono::steady_clock::now() + CancelScope::period;
  while (std::chrono::steady_clock::now() <= second_is_due) ASSERT_TRUE(is_silent(socket()));
  ASSERT_TRUE(is_silent(socket()));
  EXPECT_EQ(questions, 1);
  daemon().signal(SIGCONT);
  wait_until("the daemon answers", [&] { return !is_silent(socket()); });
}

// The client is held up here by its own callback, as it would be if its process were suspended.
TEST_F(Service, IsNotTakenForDeadByAClientThatWasItselfHeldUpPastTheDeadline) {
  use_default_silence_limit();
  start_daemon();
  EXPECT_TRUE(holds_with_some_limit([&](std::chrono::milliseconds silence) {
    return answers_after_freeze(silence, [&] {
      daemon().signal(SIGCONT);
      std::this_thread::sleep_for(2 * silence);
    });
  }));
}

// The test imitates a job that is suspended with its daemon, and whose client is resumed first. The client is
// held up by its own callback.
TEST_F(Service, IsNotTakenForDeadByAClientThatWasHeldUpTogetherWithIt) {
  use_default_silence_limit();
  start_daemon();
  EXPECT_TRUE(holds_with_some_limit([&](std::chrono::milliseconds limit) {
    // Up to half a second of being held up counts as silence.
    const auto silence = limit + std::chrono::seconds(1);
    std::jthread resumer;
    return answers_after_freeze(silence, [&] {
      std::this_thread::sleep_for(silence);
      resumer = std::jthread([&] {
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
        daemon().signal(SIGCONT);
      });
    });
  }));
}

TEST_F(Service, ChecksTheFilesThatItsSettingsNameAndFitsItsWorkersToTheirMemory) {
  expect_refusal(daemon_launch({"--check", "--toolkit", path("none")}), 1, path("none"));
  start_daemon({"--workers-memory", "300M"});
  EXPECT_EQ(report({"status"})["workers"], 1);
}

TEST_F(Service, IsNotAdministeredThroughTheSocketOfAnother) {
  TestBed other;
  other.start_daemon({"--admin-socket", other.path("admin.sock")});
  start_daemon();
  Launch status = cachectl_launch({"status"});
  status.environment["KCACHE_ADMIN_SOCKET"] = other.path("admin.sock");
  EXPECT_EQ(json_report(status)["store"], path("store"));
}

}  // namespace
}  // namespace kcache::testing
