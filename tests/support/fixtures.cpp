#include "tests/support/fixtures.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>

#include "common/base/text.hpp"

namespace kcache::testing {
namespace {

int extend_silence_limit() {
  return setenv("KCACHE_SILENCE_LIMIT", "30s", 1);
}

// This also serves the tests that have no fixture.
[[maybe_unused]] const int silence_limit_extended = extend_silence_limit();

}  // namespace

BedTest::~BedTest() {
  fs::current_path("/");
  if (environment_value("KCACHE_SILENCE_LIMIT").empty()) extend_silence_limit();
}

void BedTest::use_default_silence_limit() {
  unsetenv("KCACHE_SILENCE_LIMIT");
}

Compiled BedTest::expect_served(const Request& request, Served served) const {
  Compiled compiled = compile(request);
  EXPECT_EQ(compiled.served, served);
  expect_direct(request, compiled.output);
  return compiled;
}

void BedTest::expect_direct(const Request& request, const CompileOutput& output) const {
  const CompileOutput expected = direct(request);
  EXPECT_EQ(output.status, expected.status);
  // NVRTC ends some logs with a second NUL.
  EXPECT_STREQ(output.log.c_str(), expected.log.c_str());
  EXPECT_EQ(output.lowered_names, expected.lowered_names);
  const Output kind = expected.most_finished();
  EXPECT_TRUE(output.code(kind) == expected.code(kind)) << "the code is not plain NVRTC's";
  EXPECT_TRUE(expected.status != status_success || !expected.code(kind).empty());
}

void BedTest::expect_first_release_hit(Request request) const {
  request.toolkit_place = fetched("cuda-12") + "/nvidia";
  const Compiled compiled = compile(request);
#if defined(__x86_64__)
  EXPECT_EQ(compiled.served, Served::hit);
#endif
  EXPECT_TRUE(compiled.output.cubin == direct(request, nvrtc_in(request.toolkit_place)).cubin);
}

void BedTest::expect_error(Request request, ErrorCode code, const std::string& text) const {
  const auto result = try_compile(std::move(request));
  ASSERT_FALSE(result) << result->output.log;
  EXPECT_EQ(name_of(result.error().code), name_of(code));
  EXPECT_THAT(result.error().message, HasSubstr(text));
}

void BedTest::restart_daemon(const Strings& flags) {
  const Finished stopped = stop_daemon(SIGTERM);
  EXPECT_EQ(stopped.status, 0) << stopped.err;
  start_daemon(flags);
  const auto admin_flag = std::ranges::find(flags, "--admin-socket");
  zero_counters(admin_flag != flags.end() ? *std::next(admin_flag) : socket());
}

void BedTest::reload(const std::string& config, const std::string& outcome) {
  const size_t logged = daemon().err().size();
  write("kcached.toml", config);
  daemon().signal(SIGHUP);
  wait_until("the daemon logs " + outcome, [&] { return contains(daemon().err().substr(logged), outcome); });
}

bool holds_with_some_limit(const std::function<bool(std::chrono::milliseconds limit)>& attempt) {
  for (const int milliseconds : {300, 1'200, 5'000, 20'000}) {
    if (attempt(std::chrono::milliseconds(milliseconds))) return true;
  }
  return false;
}

std::string value_kernel(const std::string& prologue) {
  return prologue + "\nextern \"C\" __global__ void store(int* out) { *out = VALUE; }\n";
}

std::string define_value(int value) {
  return "#define VALUE " + std::to_string(value) + "\n";
}

Request endless_request() {
  constexpr int depth = 60;
  const auto name = [](int level) { return "level" + std::to_string(level) + ".h"; };
  std::vector<Header> headers{{name(depth), ""}};
  for (int level = 0; level < depth; ++level) {
    const std::string line = "#include \"" + name(level + 1) + "\"\n";
    headers.push_back({name(level), line + line});
  }
  Request request = request_for("endless.cu", "#include \"level0.h\"\n");
  nvrtc_input(request).header_sets = {HeaderSet::of(std::move(headers))};
  return request;
}

void BedTest::expect_refusal(const Launch& launch, int status, const std::string& text) const {
  const Finished finished = run(launch);
  EXPECT_EQ(finished.status, status) << text;
  EXPECT_THAT(finished.err, HasSubstr(text));
}

std::string BedTest::patched_copy(const std::string& folder, const std::string& patch) const {
  for (const std::string& library : toolkit().libraries) {
    const std::string name = folder + "/" + file_name(library);
    fs::rename(write(name + ".new",
                     must(read_file(library)) + (library == toolkit().libraries.front() ? patch : "")),
               path(name));
  }
  return path(folder);
}

bool make_mounts_private() {
  return unshare(CLONE_NEWNS) == 0 && mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0;
}

bool mount_private(const std::string& folder, const char* options, unsigned long flags) {
  fs::create_directories(folder);
  if (!make_mounts_private()) return false;
  // The checkout may lie in that folder, and must stay in reach.
  const std::string checkout = fs::path(source_file("")).parent_path();
  const Descriptor place(open(checkout.c_str(), O_PATH | O_CLOEXEC));
  if (mount("none", folder.c_str(), "tmpfs", flags, options) != 0) return false;
  if (!checkout.starts_with(folder + "/")) return true;
  fs::create_directories(checkout);
  const std::string source = "/proc/self/fd/" + std::to_string(place.get());
  return mount(source.c_str(), checkout.c_str(), nullptr, MS_BIND | MS_REC, nullptr) == 0;
}

Request numbered(int value) {
  return request_for("k.cu", value_kernel(define_value(value)));
}

}  // namespace kcache::testing
