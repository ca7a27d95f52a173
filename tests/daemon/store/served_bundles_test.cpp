#include <sys/mount.h>

#include <fstream>

#include "common/base/record.hpp"
#include "tests/support/fixtures.hpp"
#include "tests/support/json_report.hpp"
#include "tests/support/stepped_request.hpp"

namespace kcache::testing {
namespace {

class ServedBundle : public ReportTest {
 protected:
  // Leaves the store empty.
  std::string bundle_of(const std::string& name, std::vector<Request> requests) const {
    for (Request& request : requests) {
      request.driver = "any";
      compile(request);
    }
    report({"export", name});
    report({"purge", "--all"});
    fs::permissions(name, fs::perms::others_read, fs::perm_options::add);
    return path(name);
  }

  // Returns a program that compiles the request under "cachectl run", and finds no daemon running.
  Launch job(const Request& request, const std::string& bundles) const {
    Launch program = direct_launch(request);
    program.environment.insert({{"KCACHE_SYSTEM_SOCKET", path("none")},
                                {"XDG_CACHE_HOME", path("cache")},
                                {"KCACHE_BUNDLES", bundles}});
    return program;
  }

  static Launch cachectl_beside(Launch job, const Strings& arguments) {
    job.command = Strings{built("cachectl")} + arguments;
    return job;
  }

  // The usual client would name this process's own toolkit.
  Served served_without_toolkit(Request request) const {
    request.toolkit_place.clear();
    const auto stream = must(ItemStream::open(socket()));
    stream->send(1, encode_request(1, request, true));
    auto reply = must(stream->receive());
    // A request that takes long gets heartbeats first.
    while (std::holds_alternative<Stage>(reply.body)) reply = must(stream->receive());
    return std::get<Compiled>(reply.body).served;
  }

  void TearDown() override { run(cachectl_beside(job(numbered(0), ""), {"stop"})); }
};

TEST_F(ServedBundle, HitsOnlyWithTheSameHeadersAndIsNeitherCopiedNorPurged) {
  write("include/value.h", define_value(1));
  const Request including = request_for("k.cu", value_kernel("#include <value.h>"), {"-Iinclude"});
  const Strings flags{"--bundle", bundle_of("one", {including}), "--bundle", bundle_of("two", {numbered(2)})};
  restart_daemon(flags);
  report({"purge", "--all"});
  expect_served(including, Served::hit);
  expect_served(numbered(2), Served::hit);
  EXPECT_EQ(figure("entries"), 0U);
  write("include/value.h", define_value(3));
  expect_served(including, Served::compiled);
  write("include/value.h", define_value(1));
  expect_served(including, Served::hit);
  EXPECT_EQ(report({"status"})["bundles"][1]["entries"], 1);
}

TEST_F(ServedBundle, OfTheFirstRelease) {
  restart_daemon(
      {"--bundle", source_file("tests/data/bundle-1"), "--toolkit", fetched("cuda-12") + "/nvidia"});
  EXPECT_EQ(report({"status"})["bundles"][0]["entries"], 3);
  expect_first_release_hit(numbered(1));
}

TEST_F(ServedBundle, OfFormat2IsServedAndImported) {
  bundle_of("bundle", {numbered(1)});
  // Format 2 has the same entries, and ends with the checksum where the index now begins.
  const std::string heading = "kcache bundle 2\n";
  const std::string entries = read("bundle").substr(heading.size());
  const uint64_t entry_size = *decode_record<uint64_t>(entries.substr(0, sizeof entry_size));
  std::string bytes = heading + entries.substr(0, entry_size + 2 * sizeof entry_size);
  Hasher checksum;
  checksum.append(bytes);
  bytes += checksum.finish().view();
  restart_daemon({"--bundle", write("earlier", bytes)});
  expect_served(numbered(1), Served::hit);
  EXPECT_EQ(report({"import", "earlier"})["entries"], 1);
}

TEST_F(ServedBundle, ThatIsDamagedIsNamedAndSkipped) {
  const std::string good = bundle_of("good", {numbered(1)});
  bundle_of("other", {numbered(2)});
  const std::string other = read("other");
  const std::pair<std::string, std::string> cases[] = {
      {write("cut", other.substr(0, other.size() - 50)), "truncated or damaged"},
      {write("empty", ""), "is not one"},
      {write("copy", "K" + read("good").substr(1)), "is not one"},
      {write("later", "kcache bundle 99\n" + other), "has the format 99"},
      {path("missing"), "No such file"},
      {root(), "not a regular file"}};
  std::string list;
  for (const auto& [file, cause] : cases) list += file + ":";
  Finished finished;
  EXPECT_EQ(counts(summarize(job(numbered(1), list + ":" + good), finished)), "1 hit, 0 missed, 0 bypassed");
  for (const auto& [file, cause] : cases) {
    EXPECT_THAT(finished.err, ::testing::ContainsRegex((file + ": [^\n]*").append(cause)));
    expect_refusal(daemon_launch({"--check", "--bundle", file}), 1, file);
  }
  EXPECT_THAT(finished.err, Not(HasSubstr(good)));
  EXPECT_THAT(run(cachectl_beside(job(numbered(1), ""), {"doctor"})).out,
              ::testing::ContainsRegex("problem +bundle +" + path("cut")));
}

TEST_F(ServedBundle, NeverGivesAnEntryThatIsDamagedOrWasChangedUnderTheDaemon) {
  const std::string bundle = bundle_of("bundle", {numbered(1)});
  restart_daemon({"--bundle", bundle, "--memory-cache", "0"});
  expect_served(numbered(1), Served::hit);
  std::string bytes = read("bundle");
  bytes[bytes.find("\x7f"
                   "ELF") +
        1000] ^= 1;
  std::ofstream(bundle, std::ios::in | std::ios::out) << bytes;
  expect_served(numbered(1), Served::compiled);
  EXPECT_THAT(report({"status"})["bundles"][0]["trouble"], HasSubstr("damaged entry"));
  EXPECT_THAT(daemon().err(), HasSubstr(bundle + ": the bundle has a damaged entry"));
}

TEST_F(ServedBundle, NeedsNoCopyOfTheToolkitUntilAMiss) {
  const std::string bundle = bundle_of("bundle", {numbered(1)});
  const Launch status = cachectl_beside(job(numbered(1), bundle), {"status"});
  Finished finished;
  EXPECT_EQ(counts(summarize(job(numbered(1), bundle), finished)), "1 hit, 0 missed, 0 bypassed");
  EXPECT_EQ(finished.err, "");
  EXPECT_EQ(json_report(status)["toolkits"].size(), 0U);
  EXPECT_EQ(counts(summarize(job(numbered(2), bundle), finished)), "0 hit, 1 missed, 0 bypassed");
  EXPECT_EQ(json_report(status)["toolkits"].size(), 1U);
}

TEST_F(ServedBundle, IsSaidNotToHitOrNotToBeServed) {
  const Request request = numbered(1);
  compile(request);
  report({"export", "old"});
  EXPECT_THAT(run(under_cache(job(request, "old"))).err, Not(HasSubstr("old")));
  EXPECT_THAT(run(under_cache(job(request, "new"))).err, HasSubstr("new is not served"));
  EXPECT_THAT(run(under_cache(job(request, "./old"))).err, Not(HasSubstr("is not served")));
  report({"export", "old", "--arch", "80"});
  EXPECT_THAT(run(under_cache(job(request, "old"))).err, HasSubstr("old is not served"));
  EXPECT_THAT(run(cachectl_beside(job(request, ""), {"export", "again"})).err,
              HasSubstr("left out 1 entry that the daemon serves from bundles"));
  json_report(cachectl_beside(job(request, ""), {"stop"}));
  EXPECT_THAT(run(under_cache(job(request, "old"))).err, HasSubstr("old: the bundle has no entries"));
}

TEST_F(ServedBundle, ThatCannotHitIsAWarningOfDoctor) {
  report({"export", "empty"});
  const std::string any = bundle_of("any", {numbered(1)});
  restart_daemon({"--bundle", path("empty"), "--bundle", any});
  const std::string checks = cachectl({"doctor"}).out;
  EXPECT_THAT(checks, ::testing::ContainsRegex("warning +bundle +[^\n]*empty: the bundle has no entries"));
  EXPECT_THAT(checks, ::testing::ContainsRegex("ok +bundle +" + any));
  // cachectl remembers the version of a driver's file, and other tests give the original another version.
  fs::copy(built("../tests/gpu_driver"), "driver");
  Launch doctor = cachectl_launch({"doctor"});
  doctor.environment["LD_LIBRARY_PATH"] = path("driver");
  doctor.environment["STAND_IN_GPUS"] = "86";
  EXPECT_THAT(run(doctor).out, HasSubstr(any + ": 1 entry is for sm_90, but the first GPU here is sm_86"));
}

TEST_F(ServedBundle, OfAnotherToolkitIsAWarningOfDoctorAlsoIfTheDaemonLacksTheCallers) {
  restart_daemon({"--bundle", bundle_of("bundle", {numbered(1)})});
  Launch doctor = cachectl_launch({"doctor"});
  EXPECT_THAT(run(doctor).out, Not(HasSubstr("compiles with another")));
  doctor.environment["CUDA_HOME"] = patched_copy("other", "1");
  EXPECT_THAT(run(doctor).out, HasSubstr("compiles with another"));
}

TEST_F(ServedBundle, LeavesTheMachinesToolkitForARequestThatNamesNoneAndKeepsItFromThenOn) {
  const Launch daemon{{built("kcached"), "--socket", socket(), "--store", path("other"), "--adopt", "anyone",
                       "--bundle", bundle_of("bundle", {numbered(1)})},
                      {{"CUDA_HOME", patched_copy("own", "1")}}};
  stop_daemon(SIGTERM);
  start_daemon(daemon);
  EXPECT_EQ(served_without_toolkit(numbered(1)), Served::hit);
  EXPECT_EQ(report({"status"})["toolkits"].size(), 0U);
  EXPECT_EQ(report({"import", "bundle"})["without_toolkit"], 0);
  EXPECT_EQ(served_without_toolkit(numbered(2)), Served::compiled);
  stop_daemon(SIGTERM);
  start_daemon(daemon);
  EXPECT_EQ(report({"purge", "--stale"})["entries"], 0);
  EXPECT_EQ(served_without_toolkit(numbered(2)), Served::hit);
  Launch doctor = cachectl_launch({"doctor"});
  doctor.environment["CUDA_HOME"] = path("own");
  EXPECT_THAT(run(doctor).out, ::testing::ContainsRegex("bundle was made by NVRTC .* compiles with another"));
}

TEST_F(ServedBundle, NeverGivesWhatAUsersToolkitHasCompiledToARequestThatNamesNone) {
  SKIP_UNLESS_ROOT();
  restart_daemon({"--adopt", "anyone"});
  const std::string file = write("k.cu", value_kernel(define_value(1)));
  Launch sender = as_user(4001, {"compile", file, "--arch", "sm_90", "--no-fallback"});
  sender.environment["CUDA_HOME"] = patched_copy("patched", "1");
  json_report(sender);
  report({"export", "bundle"});
  stop_daemon(SIGTERM);
  start_daemon(Launch{{built("kcached"), "--socket", socket(), "--store", path("other"), "--adopt", "anyone",
                       "--bundle", path("bundle")},
                      {{"CUDA_HOME", patched_copy("own", "2")}}});
  EXPECT_EQ(served_without_toolkit(request_for_file(file)), Served::compiled);
  EXPECT_EQ(json_report(sender)["served"], "hit");
}

TEST_F(ServedBundle, WithARelativePathIsFoundByTheDaemonThatWarmStartsInAnotherFolder) {
  bundle_of("bundle", {numbered(1)});
  write("sub/m.toml", "[[kernel]]\nfile = \"" + write("k.cu", value_kernel(define_value(1))) + "\"\n");
  const Launch program = job(numbered(1), "bundle");
  json_report(cachectl_beside(program, {"warm", "sub/m.toml", "--arch", "90", "--driver", "any"}));
  EXPECT_EQ(json_report(cachectl_beside(program, {"status"}))["bundles"][0]["entries"], 1);
}

TEST_F(ServedBundle, IsServedFromTheSparePlaceIfTheHomeIsFull) {
  SKIP_UNLESS_MOUNTS();
  const Launch program = job(numbered(1), bundle_of("bundle", {numbered(1)}));
  ASSERT_TRUE(mount_private("cache", "size=4k"));
  Finished finished;
  EXPECT_EQ(counts(summarize(program, finished)), "1 hit, 0 missed, 0 bypassed");
  const std::string store = json_report(cachectl_beside(program, {"status"}))["store"];
  json_report(cachectl_beside(program, {"stop"}));
  fs::remove_all(store);
  umount2("cache", MNT_DETACH);
}

TEST_F(ServedBundle, StartsAUserWarmWhoHasNoHomeAndOnlyASmallTmpThatForbidsPrograms) {
  SKIP_UNLESS_MOUNTS();
  const std::string bundle = bundle_of("bundle", {numbered(1)});
  const std::string cachectl = copy_programs() + "/bin/cachectl";
  ASSERT_TRUE(mount_private("/tmp", "size=64m,mode=1777", MS_NOEXEC));
  uid_t user = 40'000;
  for (const char* home : {"", "/", "/nonexistent"}) {
    for (const int value : {1, 2}) {
      const std::string expected = direct(numbered(value)).cubin;
      Launch program = under_cache(job(numbered(value), bundle), {"--summary"});
      program.command[0] = cachectl;
      program.environment.erase("XDG_CACHE_HOME");
      if (*home != '\0') program.environment["HOME"] = home;
      program.user = ++user;
      const Finished finished = run(program);
      EXPECT_THAT(finished.err, ::testing::StartsWith(value == 1 ? "cachectl: 1 hit" : "cachectl: 0 hits"))
          << home;
      EXPECT_TRUE(read("direct/out.cubin") == expected);
      program.command = {cachectl, "stop"};
      EXPECT_EQ(run(program).status, 0);
    }
  }

  Launch damaged = job(numbered(1), write("damaged", "kcache bundle 3\n"));
  damaged.environment.erase("XDG_CACHE_HOME");
  damaged.command = {cachectl, "run", "--", cachectl, "stop"};
  damaged.user = ++user;
  EXPECT_THAT(run(damaged).err, HasSubstr("damaged: the bundle is truncated"));
}

}  // namespace
}  // namespace kcache::testing
