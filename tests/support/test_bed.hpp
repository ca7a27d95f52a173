#pragma once

#include <memory>
#include <string>
#include <vector>

#include "client/cache_client.hpp"
#include "tests/support/process.hpp"

namespace kcache::testing {

// The toolkit that tests use: $CUDA_HOME's, or the machine's.
const ToolkitFiles& toolkit();

// What the sample kernels need to find the toolkit's headers.
Strings toolkit_options();

std::string sample(const std::string& name);
std::string built(const std::string& program);

// A request for sm_90.
Request request_for(const std::string& name, std::string source, Strings options = {});
Request request_for_file(const std::string& path, Strings options = {});

// A scratch folder with a daemon of its own, and the programs to run against it. Everything that it
// starts is pointed at sockets and stores inside that folder.
class TestBed : public Scratch {
 public:
  std::string socket() const { return path("kcached.sock"); }

  Launch daemon_launch(const Strings& flags = {}) const;
  void start_daemon(const Strings& flags = {}) { start_daemon(daemon_launch(flags)); }
  void start_daemon(const Launch& launch);
  Finished stop_daemon(int signal);
  Process& daemon() { return *daemon_; }

  // Those that are compiling now.
  std::vector<pid_t> workers() const;

  // Runs in the scratch folder.
  Launch cachectl_launch(const Strings& arguments) const;
  Finished cachectl(const Strings& arguments) const { return run(cachectl_launch(arguments)); }

  // A counter of "stats", or "running", "queued" or "waiting" of "status".
  uint64_t figure(const std::string& name) const;
  void wait_for_figure(const std::string& name, uint64_t value) const;

  // Without fallback.
  CacheClient client(const std::string& toolkit_directory = toolkit().directory) const;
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
