#pragma once

#include <memory>
#include <string>
#include <vector>

#include "client/core/cache_client.hpp"
#include "common/base/text.hpp"
#include "common/tools/nvjitlink/nvjitlink_tool.hpp"
#include "common/tools/nvrtc/nvrtc.hpp"
#include "common/tools/nvrtc/nvrtc_tool.hpp"
#include "tests/support/process.hpp"

namespace kcache::testing {

// The toolkit that tests use: $CUDA_HOME's, the machine's, or the one that tests/run.sh has fetched.
const ToolkitFiles& toolkit();
// Returns the NVRTC in another folder. Throws if there is none.
ToolkitFiles nvrtc_in(const std::string& folder);

// What the sample kernels need to find the toolkit's headers.
Strings toolkit_options();

std::string sample(const std::string& name);
// A path from the folder of this program.
std::string built(const std::string& program);
// A file of the checkout, or of the copy that $KCACHE_TEST_SOURCE names.
std::string source_file(const std::string& path);
std::string linker_library();

// What tests/run.sh has fetched: a folder of .cache, such as "cuda-12". Throws if it has not.
std::string fetched(const std::string& name);

// How much longer than usual the long tests run: $KCACHE_TEST_SCALE, or 1.
int test_scale();
// $KCACHE_TEST_SEED, or 0.
unsigned test_seed();

// A request for sm_90, with that toolkit.
Request request_for(const std::string& name, std::string source, Strings options = {});
Request request_for_file(const std::string& path, Strings options = {});
// Its cubin has this many bytes that do not compress.
Request bulky(unsigned seed, size_t bytes);

// A scratch folder with a daemon of its own, and the programs to run against it. Everything that it
// starts is pointed at sockets and stores inside that folder.
class TestBed : public Scratch {
 public:
  std::string socket() const { return path("kcached.sock"); }

  Launch daemon_launch(const Strings& flags = {}) const;
  // The first also waits for the toolkit's canary, so that the daemon has no workers of its own. If there is
  // no store yet, it links to a copy of the toolkit that all tests share.
  void start_daemon(const Strings& flags = {});
  void start_daemon(const Launch& launch);
  Finished stop_daemon(int signal);
  Process& daemon() { return *daemon_; }

  // Those that are compiling now.
  std::vector<pid_t> workers() const { return descendants("kcache-worker"); }
  // Returns the live processes of this name that descend from the daemon's warm parents.
  std::vector<pid_t> descendants(const std::string& name) const;

  // Runs in the scratch folder.
  Launch cachectl_launch(const Strings& arguments) const;
  Finished cachectl(const Strings& arguments) const { return run(cachectl_launch(arguments)); }
  // Another program with the same environment, and that program under "cachectl run".
  Launch launch(const Strings& command) const;
  static Launch under_cache(Launch launch, const Strings& flags = {});
  // One that calls NVRTC itself. The wheel of NVRTC 13.0 finds its builtins only through the search path.
  Launch nvrtc_user(const Strings& command) const;
  // tests/frameworks/client.py, with CuPy's own cache empty.
  Launch python_client(const Strings& arguments) const;
  // cachectl as another user, who names no toolkit. Needs root.
  Launch as_user(uid_t user, const Strings& arguments) const;

  // Copies the programs and libraries to a prefix in the scratch folder, which any user can read.
  std::string copy_programs() const;

  // A counter of "stats", or "running", "queued" or "waiting" of "status".
  uint64_t figure(const std::string& name) const;
  void wait_for_figure(const std::string& name, uint64_t value) const;

  static void zero_counters(const std::string& admin_socket);

  // Without fallback.
  CacheClient client() const;
  Result<Compiled> try_compile(Request request) const { return client().compile(request); }
  Compiled compile(Request request) const { return must(try_compile(std::move(request))); }

  // Plain NVRTC in a process of its own, which runs in the scratch folder.
  Launch direct_launch(const Request& request, const ToolkitFiles& files = toolkit()) const;
  CompileOutput direct(const Request& request, const ToolkitFiles& files = toolkit()) const {
    return direct(direct_launch(request, files));
  }
  CompileOutput direct(const Launch& launch) const;

 private:
  std::unique_ptr<Process> daemon_;
};

}  // namespace kcache::testing
