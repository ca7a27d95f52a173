#include "common/request/file_set.hpp"
#include "tests/support/fixtures.hpp"
#include "tests/support/json_report.hpp"
#include "tests/support/redis_server.hpp"
#include "tests/support/stepped_request.hpp"

namespace kcache::testing {
namespace {

// A member is a real uid with a secret, which may be empty.
struct Member {
  uid_t user = 0;
  std::string secret;
};

class Scopes : public BedTest {
 protected:
  void SetUp() override {
    SKIP_UNLESS_ROOT();
    start_daemon(per_user_);
  }

  // This is one request on a connection of its own, which the test takes step by step.
  struct Asked {
    std::unique_ptr<ItemStream> stream;
    BuildCall call;
    Result<Compiled> reply;
  };

  static Asked ask(const TestBed& node, const Member& member, const std::string& key = "key",
                   const std::string& tool = "mine") {
    EXPECT_EQ(seteuid(member.user), 0);
    auto stream = must(ItemStream::open(node.socket()));
    EXPECT_EQ(seteuid(0), 0);
    BuildCall call{{tool, key, "kernel", member.secret}};
    Result<Compiled> reply = run_call(*stream, call);
    return {std::move(stream), std::move(call), std::move(reply)};
  }

  static std::string set_of(const std::string& code) {
    FileSetWriter files;
    must(files.add("out", code));
    return files.take();
  }

  static Result<Compiled> supply(const Asked& asked, const Supply& supply) {
    BuildCall call = asked.call;
    call.supply = &supply;
    // The limit is left for the daemon to enforce.
    call.lease.value().terms.max_result_bytes = UINT64_MAX;
    return run_call(*asked.stream, call);
  }

  // Returns the code that the member gets, who builds `code` on a miss.
  static std::string get(const TestBed& node, const Member& member, const std::string& code,
                         const std::string& key = "key", const std::string& tool = "mine") {
    const Asked asked = ask(node, member, key, tool);
    if (!asked.call.lease) return std::string(must(read_file_set(asked.reply->output.files)).at(0).content);
    EXPECT_TRUE(supply(asked, {set_of(code)}));
    return code;
  }

  Launch command_of(const Member& member, const Strings& arguments) const {
    Launch launch = as_user(member.user, arguments);
    launch.environment["KCACHE_SCOPE"] = member.secret;
    return launch;
  }

  // The team's code and Alice's own have been supplied. Each outsider must have to build.
  void expect_only_the_team_gets_its_code(const TestBed& node) const {
    EXPECT_EQ(get(node, {alice_.user, other_secret_}, "other scope"), "other scope");
    EXPECT_EQ(get(node, {teammate_.user, ""}, "no secret"), "no secret");
    EXPECT_EQ(get(node, {0, ""}, "root"), "root");
    EXPECT_EQ(get(node, teammate_, "unused"), "team");
  }

  void supply_for_team_and_alice() const {
    get(*this, {alice_.user, ""}, "alice");
    get(*this, alice_, "team");
  }

  const Strings per_user_{"--supplied", "per-user"};
  const std::string team_secret_ = "the-secret-of-the-team-0123456789abcdef";
  const std::string other_secret_ = "the-secret-of-another-0123456789abcdef";
  const Member alice_{4001, team_secret_};
  const Member teammate_{4002, team_secret_};
};

TEST_F(Scopes, HoldOnTheNode) {
  supply_for_team_and_alice();
  expect_only_the_team_gets_its_code(*this);
  EXPECT_EQ(get(*this, {alice_.user, ""}, "unused"), "alice");
}

TEST_F(Scopes, HoldThroughABundle) {
  supply_for_team_and_alice();
  EXPECT_EQ(json_report(cachectl_launch({"export", "all", "--arch", "sm_90"}))["left_out"], 1);
  TestBed node;
  node.start_daemon(per_user_);
  EXPECT_EQ(json_report(node.cachectl_launch({"import", path("all")}))["without_toolkit"], 0);
  expect_only_the_team_gets_its_code(node);
  EXPECT_EQ(get(node, {alice_.user, ""}, "another person"), "another person");

  const auto notes_with_secret = [&](const std::string& secret) {
    Launch import = node.cachectl_launch({"import", path("all")});
    import.environment["KCACHE_SCOPE"] = secret;
    return run(import).err;
  };
  EXPECT_EQ(notes_with_secret(alice_.secret), "");
  EXPECT_THAT(notes_with_secret(other_secret_), HasSubstr("1 entry was supplied under another secret"));
  node.stop_daemon(SIGTERM);
  node.start_daemon({"--supplied", "off"});
  EXPECT_THAT(notes_with_secret(alice_.secret), HasSubstr("the daemon has supplied = \"off\""));
}

// Her uid may be another person's on the machine that imports.
TEST_F(Scopes, OfAnExportersUidAreLeftOutOfAnotherUsersImport) {
  restart_daemon(per_user_ + Strings{"--admin-socket", path("admin.sock")});
  fs::permissions(path("admin.sock"), fs::perms::all);
  supply_for_team_and_alice();
  Launch exporting = as_user(alice_.user, {"export", "-"});
  exporting.environment["KCACHE_ADMIN_SOCKET"] = path("admin.sock");
  const std::string bundle = write("alices", run(exporting).out);

  TestBed node;
  node.start_daemon(per_user_);
  const auto report = json_report(node.cachectl_launch({"import", bundle}));
  EXPECT_EQ(report["entries"], 1);
  EXPECT_EQ(report["of_other_users"], 1);
  EXPECT_EQ(get(node, {alice_.user, ""}, "another person"), "another person");
  EXPECT_EQ(get(node, teammate_, "unused"), "team");
}

TEST_F(Scopes, OfABundlesExporterAreOpenOnlyToTheDaemonsOwnUser) {
  get(*this, {0, ""}, "root");
  get(*this, alice_, "team", "another key");
  Launch exporting = cachectl_launch({"export", "all"});
  exporting.environment["KCACHE_SCOPE"] = team_secret_;
  EXPECT_EQ(json_report(exporting)["entries"], 2);
  TestBed node;
  node.start_daemon(per_user_ + Strings{"--bundle", path("all")});
  EXPECT_EQ(get(node, {alice_.user, ""}, "alice"), "alice");
  EXPECT_EQ(get(node, {alice_.user, other_secret_}, "other", "another key"), "other");
  EXPECT_EQ(get(node, {0, ""}, "unused"), "root");
  EXPECT_EQ(get(node, {0, ""}, "unused", "another key"), "team");
}

TEST_F(Scopes, HoldThroughTheClusterWhichNeverHasAUsersOwn) {
  const RedisServer redis(*this);
  const Strings flags = per_user_ + cluster_flags(*this, redis);
  restart_daemon(flags);
  supply_for_team_and_alice();
  wait_for_figure("cluster_published", 1);
  TestBed node;
  node.start_daemon(flags);
  expect_only_the_team_gets_its_code(node);
  EXPECT_EQ(get(node, {alice_.user, ""}, "another person"), "another person");
}

TEST_F(Scopes, NeverServeACompileWhateverKeyIsSuppliedAndHoweverItTravels) {
  const RedisServer redis(*this);
  const Strings flags = cluster_flags(*this, redis);
  restart_daemon(flags);
  TestBed scout;
  scout.start_daemon();
  const Request request = numbered(1);
  const Digest key = scout.compile(request).key.value();
  const std::string forged = direct(numbered(2)).cubin;
  const Strings keys{std::string(key.view()), key.hex(), nvrtc_input(request).source.text};
  for (const std::string& each : keys) get(*this, alice_, forged, each, "compile");
  EXPECT_THAT(ask(*this, alice_, "key", "nvrtc").reply.error().message, HasSubstr("only the daemon makes"));
  wait_for_figure("cluster_published", keys.size());
  json_report(cachectl_launch({"export", "all"}));

  TestBed importer;
  importer.start_daemon();
  json_report(importer.cachectl_launch({"import", path("all")}));
  TestBed neighbour;
  neighbour.start_daemon(flags + Strings{"--cluster-read-only", "true"});
  for (const TestBed* node : {&importer, &neighbour, static_cast<TestBed*>(this)}) {
    const Compiled compiled = node->compile(request);
    EXPECT_EQ(compiled.served, Served::compiled);
    expect_direct(request, compiled.output);
  }
}

TEST_F(Scopes, DoNotWaitForEachOthersBuilds) {
  restart_daemon(per_user_ + Strings{"--stall-timeout", "1h"});
  const Asked held = ask(*this, {alice_.user, other_secret_});
  ASSERT_TRUE(held.call.lease);
  EXPECT_EQ(get(*this, alice_, "team"), "team");
  must(supply(held, {set_of("other scope")}));
  EXPECT_EQ(get(*this, alice_, "unused"), "team");
}

TEST_F(Scopes, HideTheirEntriesFromTheSameUidInAnotherScope) {
  get(*this, alice_, "team");
  const std::string key = json_report(command_of(alice_, {"list"}))["entries"].at(0)["key"];
  EXPECT_EQ(json_report(command_of(alice_, {"stats"}))["supplied"].at(0)["entries"], 1);
  for (const Member& outsider :
       {Member{alice_.user, other_secret_}, Member{alice_.user, ""}, Member{4003, ""}}) {
    EXPECT_EQ(json_report(command_of(outsider, {"list"}))["total"], 0);
    EXPECT_EQ(json_report(command_of(outsider, {"stats"}))["supplied"], Json::array());
    EXPECT_EQ(json_report(command_of(outsider, {"verify"}))["entries"], 0);
    EXPECT_EQ(json_report(command_of(outsider, {"purge", "--all"}))["entries"], 0);
    for (const char* command : {"show", "explain", "purge"})
      expect_refusal(command_of(outsider, {command, key}), 1, "no entry of yours");
  }
  EXPECT_EQ(json_report(command_of(alice_, {"purge", "--stale"}))["entries"], 0);
  EXPECT_EQ(json_report(command_of(alice_, {"purge", "--tool", "NVRTC"}))["entries"], 0);
  EXPECT_EQ(json_report(command_of(alice_, {"purge", "--tool", "mine"}))["entries"], 1);
}

TEST_F(Scopes, KeepTheirSecretOutOfLogsListingsMetricsBundlesAndTheStore) {
  const std::string address = "127.0.0.1:" + std::to_string(free_port());
  restart_daemon({"--metrics", address});
  get(*this, alice_, "team");
  get(*this, alice_, "team", "another key");
  const std::string key = json_report(command_of(alice_, {"list"}))["entries"].at(0)["key"];
  std::string seen =
      run({{on_path("curl"), "--silent", "--noproxy", "*", "http://" + address + "/metrics"}}).out;
  EXPECT_THAT(seen, HasSubstr("kcache_misses_total 2"));
  for (const Strings& command :
       std::vector<Strings>{{"list"}, {"stats"}, {"status"}, {"show", key}, {"explain", key}})
    seen += json_report(command_of(alice_, command)).dump() + run(command_of(alice_, command)).out;
  EXPECT_THAT(seen, HasSubstr("mine gave another key"));
  json_report(cachectl_launch({"export", "all"}));
  seen += stop_daemon(SIGTERM).err;
  for (const auto& file : fs::recursive_directory_iterator(root())) {
    if (file.is_regular_file() && !contains(file.path().string(), "/toolkits/"))
      seen += must(read_file(file.path()));
  }
  EXPECT_FALSE(contains(seen, team_secret_));
}

TEST_F(Scopes, RefuseWhatAClientOfItsOwnSuppliesWrongly) {
  restart_daemon({"--max-result-size", "1KiB"});
  std::string escaping = set_of("code");
  escaping.replace(escaping.find("out"), 3, "../");
  PathList probe;
  probe.add("a.h");
  const std::pair<Supply, std::string> cases[] = {
      {{escaping}, "\"../\" must be a relative path"},
      {{set_of("one") + set_of("two")}, "is in the result twice"},
      {{set_of("code").substr(0, 10)}, "the result is damaged"},
      {{set_of(std::string(2000, 'x'))}, "max-result-size"},
      {{set_of("code"), probe}, "does not say what was at each of its probes"},
      {{set_of("code"), probe, {{FileKind::too_large, {}, {}}}},
       "does not say what was at each of its probes"}};
  for (const auto& [wrong, message] : cases)
    EXPECT_THAT(supply(ask(*this, alice_), wrong).error().message, HasSubstr(message));
  EXPECT_THAT(ask(*this, {alice_.user, "short"}).reply.error().message, HasSubstr("must have 32"));
  EXPECT_EQ(ask(*this, {alice_.user, ""}).reply.error().code, ErrorCode::needs_secret);
  EXPECT_EQ(figure("entries"), 0U);
}

}  // namespace
}  // namespace kcache::testing
