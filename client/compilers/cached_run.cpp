// This file takes one run of nvcc, ptxas, GCC or Clang from its command line to its end. The other files
// of this folder are its steps. A result is supplied, because the daemon cannot run the caller's programs.

#include <unistd.h>

#include "client/compilers/build_slots.hpp"
#include "client/compilers/facts.hpp"
#include "client/compilers/run_probes.hpp"
#include "client/pool/client_pool.hpp"
#include "client/process/run_trace.hpp"
#include "client/process/supervisor.hpp"
#include "common/base/text.hpp"

namespace kcache::core {
namespace {

Result<Supply> make_supply(const PreparedCommand& prepared, const FinishedRun& run) {
  if (run.wait_status != 0)
    return not_cacheable(prepared.tool + " has failed, and a failure is never stored");
  if (const auto complete = run.record.check_complete(); !complete) return complete.error();
  const auto outputs = RunOutputs::collect(prepared, run);
  if (!outputs) return outputs.error();
  Supply supply{outputs->encode()};
  if (const auto filled = fill_in_probes(prepared, run, *outputs, supply); !filled) return filled.error();
  // The key was made before the compiler started, and so before any file was watched.
  const auto again = PreparedCommand::make(prepared.tool, prepared.arguments);
  if (!again || again->key() != prepared.key())
    return not_cacheable("a source or an option file changed during the compile");
  supply.options = prepared.hidden_words();
  supply.names = prepared.folders.pairs();
  for (std::string& name : names_of_facts()) supply.names.push_back(std::move(name));
  return supply;
}

// The real program runs after kcache_run_compiler() has returned, so its slice ends when the process exits.
void end_at_exit(TraceSlice slice) {
  if (run_folder().empty()) return;
  static const TraceSlice kept = std::move(slice);
}

// Holds the run of this process's own command. It is a local variable of kcache_run_compiler(), on the main
// thread.
class CachedRun {
 public:
  explicit CachedRun(const char* tool) : request_{tool, "", ""}, slice_(tool, "") {}

  // Sets the wait status to end with as soon as it is known, so that a later exception changes nothing. It
  // stays unset if the real program is still to run.
  void run(std::vector<std::string> arguments, std::optional<int>& status) {
    const auto prepared = PreparedCommand::make(request_.tool, std::move(arguments));
    if (!prepared) return bypass(prepared.error());
    request_.key = prepared->key();
    request_.likely_probes = prepared->likely_probes();
    request_.name = prepared->name();
    slice_.rename(request_.name);
    request_.observe = [&](const PathList& probes, bool want_digests) {
      return observe_probes(probes, want_digests, *prepared);
    };

    auto answer = pool_->find_or_lease(request_);
    slice_.end_step("lookup");
    if (!answer) return bypass(answer.error());
    auto* found = std::get_if<Compiled>(&*answer);
    if (found == nullptr) return build(*prepared, *std::get<std::unique_ptr<HeldLease>>(*answer), status);
    if (const auto delivered = deliver_outputs(found->output.files, *prepared); !delivered)
      return bypass(delivered.error());
    status = 0;
    if (!run_folder().empty()) slice_.set_slots(build_slots());
    slice_.end(*found);
    pool_->note(request_, std::move(*found));
  }

 private:
  void build(const PreparedCommand& prepared, HeldLease& lease, std::optional<int>& status) {
    const auto start = std::chrono::steady_clock::now();
    const auto run = [&] {
      // Signals get blocked so that they can be passed on. Afterwards, they end this process.
      const SignalMaskKept kept;
      return run_watched(prepared, lease.terms().known_files);
    }();
    if (!run) return bypass(run.error());
    status = run->wait_status;
    slice_.end_step("build");
    const auto took = std::chrono::round<std::chrono::milliseconds>(std::chrono::steady_clock::now() - start);
    auto supply = make_supply(prepared, *run);
    if (supply) supply->build_ms = static_cast<uint64_t>(took.count());
    const Result<Compiled> receipt =
        supply ? lease.supply(*supply, pool_->options().patience) : supply.error();
    const Compiled outcome = receipt ? *receipt : Compiled{{}, Served::local, {}, receipt.error()};
    if (receipt) slice_.end_step("store");
    slice_.end(outcome);
    pool_->note(request_, outcome);
  }

  // Leaves the work to the real program.
  void bypass(const Error& reason) {
    slice_.set_bypass(reason);
    end_at_exit(std::move(slice_));
    pool_->note(request_, Compiled{{}, Served::local, {}, reason});
  }

  const std::shared_ptr<ClientPool> pool_ = std::make_shared<ClientPool>(kcache_client_options{});
  BuildRequest request_;
  TraceSlice slice_;
};

}  // namespace
}  // namespace kcache::core

// Only libkcache-preload.so calls this, before the main() of a compiler. It returns if that is to run.
extern "C" void kcache_run_compiler(const char* tool, char** arguments) {
  using namespace kcache::core;
  std::optional<int> status;
  try {
    std::vector<std::string> texts;
    for (char** argument = arguments; *argument != nullptr; ++argument) texts.emplace_back(*argument);
    CachedRun(tool).run(std::move(texts), status);
  } catch (...) {  // NOLINT(bugprone-empty-catch)
    // Either the work is done, or the real program does it.
  }
  if (status) _exit(end_like(*status));
}
