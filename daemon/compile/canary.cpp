#include "common/base/text.hpp"
#include "common/tools/snapshot_rules.hpp"
#include "daemon/compile/snapshots.hpp"
#include "daemon/pool/job.hpp"

namespace kcache::core {
namespace {

// Keeps what one job reports, and tells it that no file exists.
class CanaryListener final : public Job::Listener {
 public:
  void started() override {}
  void passed(PathList /*paths*/) override {}
  void probed(std::string path) override {
    std::vector<ServedFile> files(1);
    files[0].path = std::move(path);
    job->supply(files);
  }
  void made_snapshot(const std::shared_ptr<SnapshotProcess>& process, SnapshotFit fit) override {
    if (fit >= SnapshotFit::same_length) snapshot = process;
  }
  void ended(JobEnding how, std::chrono::milliseconds /*took*/) override { ending = std::move(how); }

  Job* job = nullptr;
  std::shared_ptr<SnapshotProcess> snapshot;
  JobEnding ending;
};

struct CanaryRun {
  std::string encoded_output;
  std::shared_ptr<SnapshotProcess> snapshot;
};

Result<CanaryRun> run_job(const std::shared_ptr<Toolkit>& toolkit, const Request& request, SnapshotUse use,
                          const Settings& settings) {
  const auto plan = request.tool->plan(request, {});
  if (!plan) return plan.error();
  auto owned = std::make_unique<CanaryListener>();
  CanaryListener& listener = *owned;
  Job job(toolkit, std::make_shared<const Request>(request), plan->invocation, std::move(owned));
  listener.job = &job;
  job.set_snapshot_use(std::move(use));
  job.run(settings, [](uint64_t /*resident*/) { return true; });

  if (const auto* error = std::get_if<Error>(&listener.ending)) return *error;
  if (const auto* interruption = std::get_if<Interruption>(&listener.ending)) {
    const bool is_accident = interruption->cause == Interruption::Cause::accident;
    return Error{is_accident ? ErrorCode::busy : ErrorCode::unsupported, interruption->reason};
  }
  const auto& output = std::get<CompileOutput>(listener.ending);
  if (output.status != status_success)
    return Error::unsupported("a test kernel does not compile: " + in_quotes(output.log));
  return CanaryRun{encode_output(output), listener.snapshot};
}

Result<CanaryRun> run_both_ways(const std::shared_ptr<Toolkit>& toolkit, const Request& request,
                                SnapshotUse use, const Settings& settings) {
  // The last plain compile leaves a spare worker for the first miss.
  auto plain = run_job(toolkit, request, {nullptr, 0, {}, use.from ? 1U : 0U}, settings);
  if (!plain) return plain;
  auto other = run_job(toolkit, request, std::move(use), settings);
  if (other && other->encoded_output != plain->encoded_output)
    return Error::unsupported("a test kernel comes out differently");
  return other;
}

}  // namespace

Result<> run_canary(const std::shared_ptr<Toolkit>& toolkit, const Settings& settings) {
  // The limits for users' compiles may be too tight for a verdict on the toolkit.
  Settings limits;
  limits.worker_nice = settings.worker_nice;
  limits.compile_timeout = std::chrono::seconds(20);

  const Canary canary = toolkit->tool().snapshot_rules()->canary(toolkit->compiler());
  const auto first = run_both_ways(toolkit, canary.first, {nullptr, 0, canary.shared_bytes}, limits);
  if (!first) return first.error();
  if (!first->snapshot) return Error::unsupported("the compiler could not be paused and forked");
  const auto second =
      run_both_ways(toolkit, canary.second, {first->snapshot, canary.shared_bytes, {}}, limits);
  if (!second) return second.error();
  return {};
}

}  // namespace kcache::core
