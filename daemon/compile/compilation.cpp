#include "daemon/compile/compilation.hpp"

#include <algorithm>

namespace kcache::core {

// Carries a job's calls from its thread over to the event loop, for as long as the job is wanted.
class Compilation::Relay final : public Job::Listener {
 public:
  explicit Relay(Compilation& owner)
      : services_(owner.services_),
        owner_(owner),
        lifetime_(owner.weak_from_this()),
        new_snapshot_(owner.new_snapshot_) {}

  void started() override {
    relay([now = services_.clock.now()](Compilation& compilation) {
      compilation.started_at_ = now;
      if (compilation.resolved_.request->is_check) return;
      ++compilation.services_.counters.compiles;
      compilation.services_.timings.queue_wait.add(now - compilation.queued_at_);
    });
  }

  void passed(PathList paths) override {
    relay([paths = std::move(paths)](Compilation& compilation) { compilation.on_passed(paths); });
  }

  void probed(std::string path) override {
    relay([path = std::move(path)](Compilation& compilation) { compilation.on_probe(path); });
  }

  void paused(std::chrono::milliseconds took) override {
    relay([took](Compilation& compilation) { compilation.on_pause(took); });
  }

  // The compilation may be over by now.
  void made_snapshot(const std::shared_ptr<SnapshotProcess>& process, SnapshotFit fit) override {
    services_.loop.post(
        [&snapshots = services_.snapshots, snapshot = std::move(new_snapshot_), process, fit]() mutable {
          snapshot->process = process;
          snapshot->fit = fit;
          snapshots.keep(std::move(snapshot));
        });
  }

  void timed(const std::vector<Phase>& phases) override {
    relay([phases](Compilation& compilation) { compilation.phases_ = phases; });
  }

  void ended(JobEnding ending, std::chrono::milliseconds took) override {
    relay([ending = std::make_shared<JobEnding>(std::move(ending)), took](Compilation& compilation) {
      compilation.on_end(std::move(*ending), took);
    });
  }

 private:
  template <typename Call>
  void relay(Call call) {
    services_.loop.post(if_alive(lifetime_, [&owner = owner_, call = std::move(call)]() mutable {
      if (owner.job_) call(owner);
    }));
  }

  const Services services_;
  Compilation& owner_;
  const std::weak_ptr<const void> lifetime_;
  std::shared_ptr<Snapshot> new_snapshot_;
};

Compilation::Compilation(const Services& services, ResolvedRequest resolved,
                         const std::shared_ptr<Participant>& leader)
    : services_(services),
      resolved_(std::move(resolved)),
      files_(resolved_, services.settings, services.clock),
      queued_at_(services.clock.now()) {
  members_.lead(leader);
}

void Compilation::start(CompileOptions options) {
  options_ = std::move(options);
  // A check is never stored, so it need not find out whether it uses the time.
  if (resolved_.request->is_check) options_.needs_time = true;
  SnapshotUse use;
  if (options_.family) use = plan_snapshots(*options_.family);
  job_ = std::make_shared<Job>(resolved_.toolkit, resolved_.request, resolved_.plan.invocation,
                               std::make_unique<Relay>(*this));
  if (options_.needs_time) job_->give_real_time();
  job_->set_snapshot_use(std::move(use));
  services_.jobs.submit(resolved_.user, job_, options_.is_heavy);
}

SnapshotUse Compilation::plan_snapshots(const Digest& family) {
  SnapshotUse use;
  use.pause = services_.snapshots.plan_pause(family, resolved_, options_.snapshot.get());
  if (use.pause) {
    new_snapshot_ = std::make_shared<Snapshot>();
    new_snapshot_->family = family;
    new_snapshot_->prefix = resolved_.tool().snapshot_rules()->text(*resolved_.request).substr(0, *use.pause);
    new_snapshot_->name = resolved_.plan.invocation.name;
    new_snapshot_->owner = resolved_.user;
  }
  if (const auto& snapshot = options_.snapshot) {
    files_.start_from(*snapshot, std::exchange(options_.snapshot_files, {}));
    use.from = snapshot->process;
    use.start = snapshot->prefix.size();
  }
  // A spare worker costs more processor time than it saves, so it is only for a core that would be idle.
  if (services_.jobs.has_idle_workers(2))
    use.spare_bytes = services_.snapshots.room_for_spare(options_.snapshot.get());
  return use;
}

bool Compilation::could_use(const Snapshot& snapshot) const {
  if (is_started() || !options_.takes_new_snapshots || options_.family != snapshot.family) return false;
  const bool is_longer = !options_.snapshot || options_.snapshot->prefix.size() < snapshot.prefix.size();
  return is_longer && Snapshots::may_serve(snapshot, resolved_);
}

void Compilation::leave(const Participant* participant) {
  if (!members_.leave(participant) || state_ != State::compiling) return;
  cancel_job();
  if (!members_.awaits_takeover()) close();
}

// A leader that sends each file just in time never stalls, but holds up its waiters all the same. The
// waiters' own files may be as slow, so their patience doubles with each leader that they have given up on.
bool Compilation::is_leader_slow() const {
  if (waiters() == 0 || !files_.waiting_since()) return false;
  int doublings = 10;
  for (const auto& [key, waiter] : members_.waiters())
    doublings = std::min(doublings, waiter->slow_leaders());
  return time_held_up() > services_.settings.stall_timeout * (1 << doublings);
}

Duration Compilation::time_held_up() const {
  if (!is_started()) return {};
  const Duration waited = files_.time_waited();
  const Duration compiled = services_.clock.now() - *started_at_ - waited;
  return waited > compiled ? waited : Duration();
}

void Compilation::tick() {
  if (state_ == State::compiling && members_.awaits_takeover()) return abandon();
  if (state_ == State::over || !is_started()) return;
  const auto since = files_.waiting_since();
  const bool has_stalled = since && services_.clock.now() - *since > services_.settings.stall_timeout;
  had_slow_leader_ = (has_stalled && (waiters() > 0 || services_.jobs.backlogged())) || is_leader_slow();
  if (had_slow_leader_) {
    const Interruption stall{"this client took longer than stall-timeout to send its files"};
    return abandon(&stall);
  }
  members_.wake(&Participant::follow);
}

void Compilation::on_passed(const PathList& paths) {
  if (const auto noted = files_.note_passed(paths); !noted) return refuse_leader(noted.error());
  move_files();
}

void Compilation::on_probe(std::string path) {
  if (const auto noted = files_.note_wanted(std::move(path)); !noted) return refuse_leader(noted.error());
  move_files();
}

void Compilation::supply(std::optional<Fetched> wanted, std::vector<Fetched> guessed) {
  if (!job_) return;
  files_.take_answer(std::move(wanted), std::move(guessed));
  move_files();
}

// Serves the worker if its file is here, and keeps the leader busy with the next files.
void Compilation::move_files() {
  if (auto delivery = files_.next_delivery()) {
    if (!*delivery) return refuse_leader(delivery->error());
    job_->supply(std::move(**delivery));
  }
  if (auto question = files_.next_question()) members_.leaders().front()->fetch(std::move(*question));
}

void Compilation::on_pause(std::chrono::milliseconds took) {
  const auto snapshot = std::move(new_snapshot_);
  files_.describe(*snapshot);
  snapshot->took = took + time_saved();
}

std::chrono::milliseconds Compilation::time_saved() const {
  return options_.snapshot ? options_.snapshot->took : std::chrono::milliseconds();
}

void Compilation::on_end(JobEnding ending, std::chrono::milliseconds took) {
  if (const auto* interruption = std::get_if<Interruption>(&ending)) {
    if (options_.snapshot && interruption->cause == Interruption::Cause::unfit_snapshot)
      ++options_.snapshot->failures;
    return abandon(interruption);
  }
  if (!resolved_.request->is_check) services_.timings.compile.add(took);
  if (options_.snapshot) services_.snapshots.note_use(options_.snapshot);
  if (resolved_.request->trace) trace_run(took);

  if (const auto* error = std::get_if<Error>(&ending)) {
    if (error->code == ErrorCode::timed_out && files_.time_waited() > took / 2) {
      return refuse_leader(
          {ErrorCode::busy, "the compile spent most of compile-timeout waiting for this client's files"});
    }
    return conclude(*error);
  }

  auto& output = std::get<CompileOutput>(ending);
  const size_t names = output.status == status_success ? resolved_.request->name_expressions.size() : 0;
  if (files_.waiting_since() || output.lowered_names.size() != names) {
    return refuse_leader(Error::unsupported("the worker's result does not fit the request"));
  }
  // A hit saves its caller the whole compile.
  output.compile_ms = static_cast<uint64_t>((took + time_saved()).count());
  store(std::move(output));
}

void Compilation::trace_run(std::chrono::milliseconds took) {
  const TimePoint start = started_at_.value_or(queued_at_);
  const TimePoint end = std::min(start + took, services_.clock.now());
  std::string name(resolved_.tool().info().operation);
  if (options_.snapshot) name += ", from a snapshot";
  timeline_ = files_.timeline();
  timeline_.add("queue", "", queued_at_, start);
  timeline_.add(std::move(name), "", start, end);
  timeline_.add_phases(phases_, start, end);
}

// Nobody is answered before the entry is written, so whoever comes later finds either the compilation or the
// entry.
void Compilation::store(CompileOutput output) {
  state_ = State::storing;
  job_.reset();

  const auto done = [this, self = shared_from_this(), start = services_.clock.now()](const Product& product) {
    if (resolved_.request->trace) timeline_.add("store", "", start, services_.clock.now());
    conclude(product);
  };
  services_.entries.put_compiled(
      {resolved_, files_.probes(), files_.outcomes(), std::move(output), options_.needs_time}, done);
}

void Compilation::conclude(Outcome outcome) {
  const auto self = shared_from_this();
  outcome_ = std::move(outcome);
  auto members = close();
  for (const auto& [key, leader] : members.leaders()) leader->follow();
  members.wake(&Participant::follow);
}

// This is for a fault that lies with the leader's files or client. The waiters may fare better.
void Compilation::refuse_leader(Error error) {
  const auto self = shared_from_this();
  outcome_ = std::move(error);
  auto members = close();
  for (const auto& [key, leader] : members.leaders()) leader->follow();
  members.wake(&Participant::start_over, nullptr);
}

void Compilation::abandon(const Interruption* interruption) {
  const auto self = shared_from_this();
  auto members = close();
  for (const auto& [key, leader] : members.leaders()) leader->start_over(interruption);
  members.wake(&Participant::start_over, nullptr);
}

void Compilation::cancel_job() {
  if (const auto job = std::exchange(job_, nullptr)) services_.jobs.cancel(resolved_.user, job);
}

// Returns those who were still taking part.
WaitQueue<Participant> Compilation::close() {
  state_ = State::over;
  cancel_job();
  options_.snapshot.reset();
  return std::exchange(members_, {});
}

}  // namespace kcache::core
