#include "tests/support/test_bed.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>
#include <random>
#include <sstream>

#include "client/cachectl/daemons/admin_client.hpp"
#include "common/base/text.hpp"
#include "common/files/file_observer.hpp"
#include "common/os/unix_socket.hpp"

namespace kcache::testing {

namespace fs = std::filesystem;

namespace {

// Returns the folder of toolkits of a store that a daemon has started on, which all tests of a build share.
// It is empty where the tests have been carried away from their build.
std::string prepared_toolkits() {
  const std::string store = built("../tests/prepared-store");
  const Descriptor lock(open((store + ".lock").c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, 0644));
  if (!lock || flock(lock.get(), LOCK_EX) != 0) return "";
  const std::string& library = toolkit().libraries.front();
  const std::string wanted = must(read_file("/proc/sys/kernel/random/boot_id")) + library +
                             std::to_string(signature_of(library).ctime_ns);
  if (const auto made = read_file(store + "/wanted"); !made || *made != wanted) {
    // The daemon brings the store up to date. Removing it would take the copies from tests that are running.
    const Scratch scratch;
    const Finished started = run({{built("kcached"), "--socket", scratch.path("socket"), "--store", store,
                                   "--toolkit", toolkit().directory, "--idle-exit", "1s"}});
    if (started.status != 0) throw std::runtime_error("cannot prepare a store: " + started.err);
    must(write_file(store + "/wanted", wanted));
  }
  return store + "/toolkits";
}

// Saves a new daemon from hashing and copying the toolkit, which takes longer than most tests. The links are
// symbolic, because a hard link would change the copy's ctime under the other daemons.
void link_prepared_toolkits(const std::string& store) {
  static const std::string prepared = prepared_toolkits();
  if (prepared.empty()) return;
  fs::create_directories(store + "/toolkits");
  for (const std::string& folder : {store, store + "/toolkits"})
    fs::permissions(folder, fs::perms::owner_all);
  for (const auto& entry : fs::directory_iterator(prepared))
    fs::create_symlink(entry, store + "/toolkits/" + entry.path().filename().string());
}

}  // namespace

const ToolkitFiles& toolkit() {
  static const ToolkitFiles files = [] {
    if (!find_any_toolkit(nvrtc_tool())) setenv("CUDA_HOME", source_file(".cache/cuda-13.0.88").c_str(), 1);
    return must(find_any_toolkit(nvrtc_tool()));
  }();
  return files;
}

ToolkitFiles nvrtc_in(const std::string& folder) {
  return must(find_toolkit(folder, nvrtc_tool()));
}

Strings toolkit_options() {
  const std::string include = fs::path(toolkit().directory).parent_path() / "include";
  return {"-std=c++17", "-I" + include, "-I" + include + "/cccl"};
}

std::string sample(const std::string& name) {
  return source_file("tests/kernels/" + name);
}

std::string built(const std::string& program) {
  // The link is read once, because it loses its path when a test has left the mount namespace and that has
  // gone.
  static const fs::path folder = fs::read_symlink("/proc/self/exe").parent_path();
  return folder / program;
}

std::string source_file(const std::string& path) {
  const std::string carried = environment_value("KCACHE_TEST_SOURCE");
  return (carried.empty() ? KCACHE_SOURCE_DIR : carried) + "/" + path;
}

std::string linker_library() {
  return must(find_toolkit(toolkit().directory, nvjitlink_tool())).libraries.front();
}

std::string fetched(const std::string& name) {
  const fs::path path = source_file(".cache/" + name);
  if (!fs::exists(path)) throw std::runtime_error(path.string() + " is missing. tests/run.sh fetches it");
  // In CI, .cache is a link.
  return fs::canonical(path);
}

unsigned test_seed() {
  return static_cast<unsigned>(std::atoi(environment_value("KCACHE_TEST_SEED").c_str()));
}

int test_scale() {
  return std::max(std::atoi(environment_value("KCACHE_TEST_SCALE").c_str()), 1);
}

Request request_for(const std::string& name, std::string source, Strings options) {
  Request request = compile_request(name, std::move(source));
  request.options = std::move(options);
  request.arch = "sm_90";
  request.toolkit_place = toolkit().directory;
  return request;
}

Request request_for_file(const std::string& path, Strings options) {
  return request_for(path, must(read_file(path)), std::move(options));
}

Request bulky(unsigned seed, size_t bytes) {
  std::mt19937_64 random(seed);
  std::string text = "__device__ unsigned long long table[] = {";
  for (size_t word = 0; word < bytes / 8; ++word) text += std::to_string(random()) + "u,";
  return request_for("bulky.cu", text + "};");
}

Launch TestBed::daemon_launch(const Strings& flags) const {
  return {Strings{built("kcached"), "--socket", socket(), "--store", path("store"), "--toolkit",
                  toolkit().directory, "--stop-timeout", "0", "--stall-timeout", "30s"} +
          flags};
}

void TestBed::start_daemon(const Strings& flags) {
  if (!fs::exists(path("store"))) link_prepared_toolkits(path("store"));
  start_daemon(daemon_launch(flags));
  if (std::ranges::count(flags, "--pch") > 0) return;
  wait_until("the canary is over", [&] {
    AdminClient admin = must(AdminClient::connect({{Endpoint::Kind::named, socket()}}));
    const auto first = must(admin.call<v1::StatusResponse>("Status", v1::StatusRequest())).toolkits(0);
    return first.has_snapshots() || !first.snapshot_trouble().empty();
  });
}

void TestBed::start_daemon(const Launch& launch) {
  daemon_ = std::make_unique<Process>(launch);
  wait_until("the daemon listens", [&] {
    if (!daemon_->running()) throw std::runtime_error("the daemon has exited: " + daemon_->err());
    return static_cast<bool>(connect_to(socket(), silence_limit));
  });
}

Finished TestBed::stop_daemon(int signal) {
  daemon_->signal(signal);
  return daemon_->wait();
}

std::vector<pid_t> TestBed::descendants(const std::string& name) const {
  std::vector<pid_t> found;
  auto children = children_by_parent();
  std::vector<pid_t> parents = children[daemon_->pid()];
  for (size_t index = 0; index < parents.size(); ++index) {
    for (const pid_t child : children[parents[index]]) {
      parents.push_back(child);
      if (status_field(child, "Name") == name && !status_field(child, "State").starts_with('Z'))
        found.push_back(child);
    }
  }
  return found;
}

Launch TestBed::cachectl_launch(const Strings& arguments) const {
  return launch(Strings{built("cachectl")} + arguments);
}

Launch TestBed::under_cache(Launch launch, const Strings& flags) {
  launch.command = Strings{built("cachectl"), "run"} + flags + Strings{"--"} + launch.command;
  return launch;
}

Launch TestBed::nvrtc_user(const Strings& command) const {
  Launch program = launch(command);
  program.environment["LD_LIBRARY_PATH"] = toolkit().directory;
  return program;
}

Launch TestBed::python_client(const Strings& arguments) const {
  const std::string packages = fetched("python");
  Launch client =
      nvrtc_user(Strings{packages + "/interpreter", source_file("tests/frameworks/client.py")} + arguments);
  fs::remove_all(path("cupy"));
  client.environment["CUDA_HOME"] = fs::path(toolkit().directory).parent_path();
  client.environment.insert({{"PYTHONPATH", packages},
                             {"CUPY_CACHE_DIR", path("cupy")},
                             {"HOME", root()},
                             {"PYTHONWARNINGS", "ignore"},
                             {"PATH", "/usr/bin:/bin:/usr/sbin:/sbin"}});
  return client;
}

Launch TestBed::as_user(uid_t user, const Strings& arguments) const {
  Launch launch = cachectl_launch(arguments);
  launch.environment.erase("CUDA_HOME");
  launch.user = user;
  return launch;
}

std::string TestBed::copy_programs() const {
  for (const std::string file :
       {"bin/cachectl", "bin/kcached", "libexec/kcache/kcache-worker", "lib/libkcache.so.1",
        "lib/libkcache-preload.so", "lib/libkcache-stage.so"}) {
    const fs::path copy = path("prefix/" + file);
    fs::create_directories(copy.parent_path());
    fs::copy_file(built("../" + file), copy, fs::copy_options::skip_existing);
  }
  // The programs of the tarball have their libraries here.
  if (fs::exists(built("../lib/kcache")))
    fs::copy(built("../lib/kcache"), path("prefix/lib/kcache"),
             fs::copy_options::recursive | fs::copy_options::skip_existing);
  return path("prefix");
}

Launch TestBed::launch(const Strings& command) const {
  return {command,
          {{"KCACHE_SOCKET", socket()},
           {"KCACHE_SYSTEM_SOCKET", socket()},
           {"XDG_CACHE_HOME", path("cache")},
           {"CUDA_HOME", toolkit().directory}},
          root()};
}

uint64_t TestBed::figure(const std::string& name) const {
  constexpr std::chrono::minutes patience(1);
  AdminClient admin = must(AdminClient::connect({{Endpoint::Kind::named, socket()}}));
  const auto status = must(admin.call<v1::StatusResponse>("Status", v1::StatusRequest(), patience));
  if (name == "running") return status.running();
  if (name == "queued") return status.queued();
  if (name == "waiting") return status.waiting();
  const auto stats = must(admin.call<v1::StatsResponse>("Stats", v1::StatsRequest(), patience));
  for (const auto& counter : stats.counters()) {
    if (counter.name() == name) return counter.value();
  }
  throw std::runtime_error("no such figure: " + name);
}

void TestBed::wait_for_figure(const std::string& name, uint64_t value) const {
  wait_until(name + " is " + std::to_string(value), [&] { return figure(name) == value; });
}

void TestBed::zero_counters(const std::string& admin_socket) {
  v1::StatsRequest request;
  request.set_zero(true);
  must(must(AdminClient::connect({{Endpoint::Kind::named, admin_socket}}))
           .call<v1::StatsResponse>("Stats", request));
}

CacheClient TestBed::client() const {
  return CacheClient({{{Endpoint::Kind::named, socket()}}, false});
}

Launch TestBed::direct_launch(const Request& request, const ToolkitFiles& files) const {
  Strings command{built("nvrtc-direct"), files.libraries.front(),
                  write("direct/source", nvrtc_input(request).source.text), request.name, path("direct/out")};
  chmod(path("direct").c_str(), 0777);
  for (const char* output : {".cubin", ".ptx", ".ltoir"}) fs::remove(path("direct/out") + output);
  for (const std::string& expression : request.name_expressions)
    command = command + Strings{"-e", expression};
  for (const auto& set : nvrtc_input(request).header_sets) {
    for (const Header& header : set->headers) {
      command = command +
                Strings{"-H", header.name, write("direct/" + std::to_string(command.size()), header.text)};
    }
  }
  command.emplace_back("--");
  if (!request.arch.empty()) command.push_back("--gpu-architecture=" + request.arch);
  // Where there is a driver, NVRTC would answer from a cache of its own.
  return {
      command + request.options, {{"LD_LIBRARY_PATH", files.directory}, {"CUDA_CACHE_DISABLE", "1"}}, root()};
}

CompileOutput TestBed::direct(const Launch& launch) const {
  const Finished finished = run(launch);
  CompileOutput output{finished.status,
                       finished.err,
                       {},
                       read("direct/out.cubin"),
                       read("direct/out.ptx"),
                       read("direct/out.ltoir"),
                       ""};
  std::istringstream names(finished.out);
  for (std::string name; std::getline(names, name);) output.lowered_names.push_back(name);
  return output;
}

}  // namespace kcache::testing
