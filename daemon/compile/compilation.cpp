#include "daemon/compile/compilation.hpp"

#include <algorithm>

namespace kcache::core {

// Carries a job's calls from its thread over to the event loop, for as long as the job is wanted. The job
// owns it.
class Compilation::Relay final : public Job::Listener {
 public:
  Relay(const Services& services, std::weak_ptr<Compilation> compilation)
      : clock_(services.clock), loop_(services.loop), compilation_(std::move(compilation)) {}

  void started() override {
    relay([now = clock_.now()](Compilation& compilation) {
      compilation.started_at_ = now;
      if (!compilation.resolved_.request->is_check) ++compilation.services_.counters.compiles;
    });
  }

  void probed(PathList absent, std::string path) override {
    relay([absent = std::move(absent), path = std::move(path)](Compilation& compilation) {
      compilation.on_probe(absent, path);
    });
  }

  void timed(const std::vector<Phase>& phases) override {
    relay([phases](Compilation& compilation) { compilation.phases_ = phases; });
  }

  void ended(PathList absent, JobEnding ending, std::chrono::milliseconds took) override {
    relay([absent = std::move(absent), ending = std::move(ending), took](Compilation& compilation) mutable {
      compilation.on_end(absent, std::move(ending), took);
    });
  }

 private:
  template <typename Call>
  void relay(Call call) {
    loop_.post([weak = compilation_, call = std::move(call)]() mutable {
      const auto compilation = weak.lock();
      if (compilation && compilation->state_ == State::compiling) call(*compilation);
    });
  }

  const Clock& clock_;
  Executor& loop_;
  const std::weak_ptr<Compilation> compilation_;
};

Compilation::Compilation(const Services& services, ResolvedRequest resolved,
                         std::shared_ptr<Participant> leader, std::shared_ptr<uint64_t> store_count)
    : services_(services),
      resolved_(std::move(resolved)),
      store_count_(std::move(store_count)),
      files_(resolved_, services.settings, services.clock),
      leader_(std::move(leader)),
      queued_at_(services.clock.now()) {}

void Compilation::start(CompileOptions options) {
  options_ = std::move(options);
  // A check is never stored, so it need not find out whether it uses the time.
  if (resolved_.request->is_check) options_.needs_time = true;
  job_ = std::make_shared<Job>(resolved_.toolkit, resolved_.request, resolved_.plan.invocation,
                               std::make_unique<Relay>(services_, weak_from_this()));
  if (options_.needs_time) job_->give_real_time();
  if (options_.pch) {
    job_->set_pch(PchUse::use, options_.pch->file);
    files_.start_from(*options_.pch, options_.pch_files);
  } else if (options_.prefix) {
    files_.record_into(services_.precompiled.note_compile(*options_.prefix, resolved_));
  }
  services_.jobs.submit(resolved_.user, job_, options_.is_heavy);
}

void Compilation::leave(const Participant* participant) {
  std::erase_if(waiters_, [&](const auto& waiter) { return waiter.get() == participant; });
  if (leader_.get() != participant) return;
  leader_.reset();
  if (state_ == State::compiling) abandon();
}

void Compilation::tick() {
  if (state_ == State::over || !is_started()) return;
  const auto since = files_.waiting_since();
  const bool has_stalled = since && services_.clock.now() - *since > services_.settings.stall_timeout;
  if (has_stalled && (!waiters_.empty() || services_.jobs.backlogged())) {
    const Interruption stall{"this client took longer than stall-timeout to send a file"};
    return abandon(&stall);
  }
  // The list is copied, as a waiter may leave.
  for (const auto& waiter : std::vector(waiters_)) waiter->follow();
}

void Compilation::on_probe(const PathList& absent, std::string path) {
  if (const auto noted = files_.note_absent(absent); !noted) return refuse_leader(noted.error());
  if (const auto noted = files_.note_wanted(std::move(path)); !noted) return refuse_leader(noted.error());
  move_files();
}

void Compilation::supply(std::optional<Fetched> wanted, std::vector<Fetched> guessed) {
  if (state_ != State::compiling) return;
  files_.take_answer(std::move(wanted), std::move(guessed));
  move_files();
}

// Serves the worker if its file is here, and keeps the leader busy with the next files.
void Compilation::move_files() {
  if (const auto delivery = files_.next_delivery()) {
    if (const auto* error = std::get_if<Error>(&*delivery)) return refuse_leader(*error);
    if (const auto* interruption = std::get_if<Interruption>(&*delivery)) return abandon(interruption);
    job_->supply(std::get<ServedFile>(*delivery));
  }
  if (auto question = files_.next_question()) leader_->fetch(std::move(*question));
}

void Compilation::on_end(const PathList& absent, JobEnding ending, std::chrono::milliseconds took) {
  if (const auto* interruption = std::get_if<Interruption>(&ending)) return abandon(interruption);
  if (must_repeat_without_pch(ending)) {
    const Interruption repeat{"it did not compile cleanly with a precompiled header",
                              Interruption::Cause::unfit_pch};
    return abandon(&repeat);
  }
  if (resolved_.request->trace) trace_run(took);
  if (const auto noted = files_.note_absent(absent); !noted) return refuse_leader(noted.error());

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
    return refuse_leader({ErrorCode::unsupported, "the worker's result does not fit the request"});
  }
  output.compile_ms = static_cast<uint64_t>(took.count());
  store(std::move(output));
}

// A log must be that of a plain compile, and the precompiled header itself may be what is wrong.
bool Compilation::must_repeat_without_pch(const JobEnding& ending) {
  const auto* error = std::get_if<Error>(&ending);
  if (!options_.pch || (error != nullptr && error->code == ErrorCode::timed_out)) return false;
  const auto* output = std::get_if<CompileOutput>(&ending);
  if (output != nullptr && output->status == status_success && output->log.empty()) {
    services_.precompiled.note_use(options_.pch);
    return false;
  }
  ++options_.pch->wasted;
  return true;
}

void Compilation::trace_run(std::chrono::milliseconds took) {
  const TimePoint start = started_at_.value_or(queued_at_);
  const TimePoint end = std::min(start + took, services_.clock.now());
  std::string name(resolved_.tool().info().operation);
  if (options_.pch) name += ", with a precompiled header";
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
  if (auto recording = files_.take_recording()) services_.precompiled.build(resolved_, std::move(recording));
  const auto done = [this, self = shared_from_this(), start = services_.clock.now()](const Product& product,
                                                                                     bool is_stored) {
    if (is_stored) ++*store_count_;
    if (resolved_.request->trace) timeline_.add("store", "", start, services_.clock.now());
    conclude(product);
  };
  services_.entries.build(
      {resolved_, files_.probes(), files_.outcomes(), std::move(output), options_.needs_time}, done);
}

void Compilation::conclude(Outcome outcome) {
  const auto self = shared_from_this();
  close();
  outcome_ = std::move(outcome);
  if (const auto leader = std::exchange(leader_, nullptr)) leader->follow();
  for (const auto& waiter : std::exchange(waiters_, {})) waiter->follow();
}

// This is for a fault that lies with the leader's files or client. The waiters may fare better.
void Compilation::refuse_leader(Error error) {
  const auto self = shared_from_this();
  const auto waiters = std::exchange(waiters_, {});
  conclude(std::move(error));
  for (const auto& waiter : waiters) waiter->start_over(nullptr);
}

void Compilation::abandon(const Interruption* interruption) {
  const auto self = shared_from_this();
  close();
  if (const auto leader = std::exchange(leader_, nullptr)) leader->start_over(interruption);
  for (const auto& waiter : std::exchange(waiters_, {})) waiter->start_over(nullptr);
}

void Compilation::close() {
  state_ = State::over;
  if (const auto job = std::exchange(job_, nullptr)) services_.jobs.cancel(resolved_.user, job);
  files_.record_into(nullptr);
}

}  // namespace kcache::core
