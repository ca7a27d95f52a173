#include "tests/support/process.hpp"

#include <fcntl.h>
#include <grp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <sstream>

#include "common/base/text.hpp"
#include "common/os/shared_library.hpp"

namespace kcache::testing {
namespace {

std::string content_of(const Descriptor& file) {
  return must(read_file("/proc/self/fd/" + std::to_string(file.get())));
}

int status_of(int wait_status) {
  return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 128 + WTERMSIG(wait_status);
}

[[noreturn]] void become(const Launch& launch, std::vector<const char*>& arguments,
                         std::vector<const char*>& environment, int out, int err) {
  // Tests stop their children. If a shell exits while a member of its job's process group is stopped, the
  // kernel sends SIGHUP to that whole group. A child's own group is not orphaned for as long as the test
  // lives.
  setpgid(0, 0);
  // Opened first, as the other user may not be able to reach the build folder.
  const int program = open(arguments[0], O_RDONLY | O_CLOEXEC);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(out, STDOUT_FILENO);
  dup2(err, STDERR_FILENO);
  if (launch.user && (setgroups(0, nullptr) != 0 || setgid(*launch.user) != 0 || setuid(*launch.user) != 0))
    _exit(126);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (chdir(launch.directory.c_str()) == 0) {
    execve(arguments[0], const_cast<char**>(arguments.data()), const_cast<char**>(environment.data()));
    fexecve(program, const_cast<char**>(arguments.data()), const_cast<char**>(environment.data()));
  }
  _exit(127);
}

}  // namespace

Process::Process(const Launch& launch)
    : out_(memfd_create("out", MFD_CLOEXEC)), err_(memfd_create("err", MFD_CLOEXEC)) {
  Strings variables;
  for (const auto& [name, value] : launch.environment)
    variables.push_back(std::string(name).append("=").append(value));
  for (const std::string name : {"ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS", "KCACHE_SILENCE_LIMIT"}) {
    if (const std::string value = environment_value(name.c_str());
        !value.empty() && !launch.environment.contains(name))
      variables.push_back((name + '=').append(value));
  }
  std::vector<const char*> arguments = c_strings(launch.command);
  std::vector<const char*> environment = c_strings(variables);
  arguments.push_back(nullptr);
  environment.push_back(nullptr);
  // fork() would add a millisecond to what the benchmark times, but a change of user needs it.
  // NOLINTNEXTLINE(clang-analyzer-security.insecureAPI.vfork)
  const pid_t child = launch.user ? fork() : vfork();
  if (child == 0) become(launch, arguments, environment, out_.get(), err_.get());
  if (child < 0) throw std::runtime_error("cannot fork");
  pid_ = child;
}

Process::~Process() {
  if (status_) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void Process::signal(int number) const {
  if (!status_) kill(pid_, number);
}

bool Process::running() {
  int status = 0;
  if (!status_ && waitpid(pid_, &status, WNOHANG) == pid_) status_ = status_of(status);
  return !status_;
}

Finished Process::wait() {
  int status = 0;
  if (!status_ && TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0)) == pid_) status_ = status_of(status);
  return {status_.value(), content_of(out_), content_of(err_)};
}

std::string Process::err() const {
  return content_of(err_);
}

std::map<pid_t, std::vector<pid_t>> children_by_parent() {
  std::map<pid_t, std::vector<pid_t>> children;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const std::string name = entry.path().filename();
    const std::string parent = all_digits(name) ? status_field(std::stoi(name), "PPid") : "";
    if (!parent.empty()) children[std::stoi(parent)].push_back(std::stoi(name));
  }
  return children;
}

std::vector<pid_t> children_of(pid_t parent) {
  return children_by_parent()[parent];
}

std::string status_field(pid_t process, const std::string& name) {
  auto status = read_file("/proc/" + std::to_string(process) + "/status");
  if (status) status->insert(0, "\n");
  const size_t line = status ? status->find("\n" + name + ":") : std::string::npos;
  if (line == std::string::npos) return "";
  const size_t start = line + name.size() + 2;
  return std::string(trimmed(std::string_view(*status).substr(start, status->find('\n', start) - start)));
}

std::string on_path(const std::string& program) {
  std::istringstream folders(environment_value("PATH") + ":/usr/sbin");
  for (std::string path; std::getline(folders, path, ':');) {
    if (access(path.append("/").append(program).c_str(), X_OK) == 0) return path;
  }
  throw std::runtime_error(program + " is not installed. tests/run.sh installs what the tests need");
}

std::string writable_memory_of(pid_t process) {
  const std::string folder = "/proc/" + std::to_string(process);
  const Descriptor memory(open((folder + "/mem").c_str(), O_RDONLY | O_CLOEXEC));
  std::istringstream maps(must(read_file(folder + "/maps")));
  std::string all;
  for (std::string line; std::getline(maps, line);) {
    if (line[line.find(' ') + 2] != 'w') continue;
    const uint64_t start = std::stoull(line, nullptr, 16);
    std::string part(std::stoull(line.substr(line.find('-') + 1), nullptr, 16) - start, '\0');
    if (pread(memory.get(), part.data(), part.size(), static_cast<off_t>(start)) < 0)
      throw std::runtime_error("cannot read " + line);
    all += part;
  }
  return all;
}

}  // namespace kcache::testing
