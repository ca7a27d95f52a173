#include "client/compilers/watching/watchable.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <gnu/lib-names.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>

#include "client/compilers/commands/flags.hpp"
#include "client/process/call_watcher.hpp"
#include "client/process/process_context.hpp"
#include "common/base/text.hpp"

namespace kcache::core {
namespace {

// Watching takes about a third of each. The rest is a margin for the compiler's own needs.
constexpr size_t spare_descriptors = 64;
constexpr size_t spare_processes = 16;

Result<> check_spare_descriptors() {
  std::vector<Descriptor> trials;
  while (trials.size() < spare_descriptors) {
    if (!trials.emplace_back(eventfd(0, EFD_CLOEXEC)))
      return not_cacheable("the limit on open files (ulimit -n) leaves no room to watch the compiler");
  }
  return {};
}

// The limits count the processes of a whole user or cgroup, so only a trial tells how many are left. A
// process that has ended counts until it is awaited. These share this one's memory, and send no SIGCHLD.
Result<> check_spare_processes() {
  alignas(16) char stack[4096];
  std::vector<pid_t> trials;
  trials.reserve(spare_processes);
  while (trials.size() < spare_processes) {
    const pid_t trial = clone([](void*) { return 0; }, std::end(stack), CLONE_VM | CLONE_VFORK, nullptr);
    if (trial < 0) break;
    trials.push_back(trial);
  }
  for (const pid_t trial : trials) TEMP_FAILURE_RETRY(waitpid(trial, nullptr, __WALL));
  if (trials.size() == spare_processes) return {};
  return not_cacheable(
      "the limit on processes (ulimit -u, or pids.max) leaves no room to watch the compiler");
}

// Whichever of that library and libkcache-stage.so came first would hide the other's function.
Result<> check_preloaded_libraries() {
  // The compiler has loaded these libraries already. With RTLD_NOLOAD, their handles need no closing.
  void* c_library = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
  for (const std::string& library : pieces_of(preloaded_libraries(), ":")) {
    void* loaded = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (loaded == nullptr) continue;
    for (const char* name :
         {"getenv", "secure_getenv", "localtime", "realpath", "__realpath_chk", "canonicalize_file_name"}) {
      const void* found = dlsym(loaded, name);
      if (found != nullptr && found != dlsym(c_library, name))
        return not_cacheable("the preloaded library " + in_quotes(library) + " replaces " + name + "()");
    }
  }
  return {};
}

// A script is never stored, and is the likeliest stage to have signal handlers that would interrupt a stopped
// call. If this looks at the wrong file, the run is still refused once it starts a script.
Result<> check_host_compiler(const std::string& named) {
  if (named.empty()) return {};
  std::error_code ignored;
  std::string path = std::filesystem::is_directory(named, ignored) ? named + "/gcc" : named;
  if (!contains(path, "/")) path = find_on_path(path).value_or("");
  if (!std::filesystem::is_regular_file(path, ignored)) return {};
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string start(2, '\0');
  if (!read_exactly(file.get(), start.data(), start.size()) || start != "#!") return {};
  return not_cacheable("the host compiler " + in_quotes(path) + " is a script, which cannot be observed");
}

}  // namespace

Result<> check_watchable(const PreparedCommand& prepared) {
  // The compiler would otherwise start with the preload library, and this would go on without end.
  if (!contains(preloaded_libraries("libkcache-stage.so"), "libkcache-stage.so"))
    return not_cacheable("libkcache-preload.so was not loaded through LD_PRELOAD");
  for (const auto check : {check_kernel_can_watch_calls, check_spare_descriptors, check_spare_processes,
                           check_preloaded_libraries}) {
    if (auto passed = check(); !passed) return passed;
  }
  return check_host_compiler(prepared.command.host_compiler);
}

}  // namespace kcache::core
