#include "daemon/cache/flight.hpp"

#include <algorithm>

#include "common/nvjitlink.hpp"
#include "common/text.hpp"
#include "daemon/cache/flights.hpp"

namespace kcache::core {
namespace {

bool is_same_file(const Observation& one, const Observation& other) {
  if (!is_regular(one.kind) || !is_regular(other.kind)) return one.kind == other.kind;
  return one.digest == other.digest && one.signature.device == other.signature.device &&
         one.signature.inode == other.signature.inode;
}

// The other codes tell of the tool's own state, not of the input. nvJitLink gives its code for an
// internal error also for faults of the input. Of those, only a symbol that nothing defines is stored: the
// preload library meets one whenever it tries out PTX that calls into another input.
bool is_repeatable(const CompileOutput& output, bool is_link) {
  constexpr int nvjitlink_thread_pool_error = 7;
  const int status = output.status;
  if (is_link && contains(output.log, "Undefined reference to")) return true;
  if (is_link) return status != nvjitlink_internal_error && status != nvjitlink_thread_pool_error;
  return status == nvrtc_success || status == nvrtc_invalid_option || status == nvrtc_compilation_error;
}

}  // namespace

// Carries a job's calls over to the event loop, for as long as the compile is wanted.
class Flight::Relay final : public Job::Listener {
 public:
  Relay(Executor& loop, std::weak_ptr<Flight> flight) : loop_(loop), flight_(std::move(flight)) {}

  void started() override {
    relay([at = Clock::now()](Flight& flight) {
      flight.started_ = true;
      flight.started_at_ = at;
      if (!flight.order_.request->is_check) ++flight.flights_.counters().compiles;
    });
  }

  void probed(PathList absent, std::string path) override {
    relay([absent = std::move(absent), path = std::move(path)](Flight& flight) {
      flight.on_probe(absent, path);
    });
  }

  void timed(const std::string& phases) override {
    relay([phases](Flight& flight) { flight.phases_ = phases; });
  }

  void ended(PathList absent, JobEnding ending, std::chrono::milliseconds took) override {
    relay([absent = std::move(absent), ending = std::move(ending), took](Flight& flight) mutable {
      flight.on_end(absent, std::move(ending), took);
    });
  }

 private:
  template <typename Call>
  void relay(Call call) {
    loop_.post([weak = flight_, call = std::move(call)]() mutable {
      const auto flight = weak.lock();
      if (flight && flight->job_) call(*flight);
    });
  }

  Executor& loop_;
  const std::weak_ptr<Flight> flight_;
};

Flight::Flight(Flights& flights, Order order, std::shared_ptr<Passenger> leader)
    : flights_(flights),
      order_(std::move(order)),
      leader_(std::move(leader)),
      log_(order_.plan.invocation.file_times),
      prefetcher_(order_.plan.invocation) {}

void Flight::take_off(Outfit outfit) {
  job_ = std::make_shared<Job>(order_.toolkit, order_.request, order_.plan.invocation,
                               std::make_unique<Relay>(flights_.loop(), weak_from_this()));
  dated_ = outfit.needs_time || order_.request->is_check;
  if (dated_) job_->give_real_time();
  prefix_ = outfit.prefix;
  pch_ = std::move(outfit.pch);
  if (pch_) {
    job_->set_pch(PchUse::use, pch_->file);
    probes_ = pch_->probes;
    for (const std::string_view path : pch_->probes) {
      const size_t index = outcomes().size();
      pch_probes_[path] = {index, outfit.pch_files.at(index)};
      files_ += log_.add(outfit.pch_files[index]).kind == FileKind::regular ? 1 : 0;
    }
  } else if (prefix_) {
    recording_ = flights_.precompiled().note_compile(*prefix_, order_);
  }
  flights_.pool().submit(order_.user, job_, outfit.heavy);
}

void Flight::leave(const Passenger* passenger) {
  std::erase_if(waiters_, [&](const auto& waiter) { return waiter.get() == passenger; });
  if (leader_.get() != passenger) return;
  leader_.reset();
  if (job_) interrupt({false, "the client left"});
}

void Flight::tick(Clock::time_point now) {
  const bool stalled = fetching_ && now - asked_at_ > flights_.settings().stall_timeout;
  if (stalled && (!waiters_.empty() || flights_.pool().backlogged())) {
    return interrupt({false, "this client took longer than stall-timeout to send a file"});
  }
  for (const auto& waiter : std::vector(waiters_)) waiter->follow();
}

void Flight::on_probe(const PathList& absent, std::string path) {
  if (const auto noted = note_absent(absent); !noted) return refuse_leader(noted.error());
  if (fetching_ || path.empty())
    return refuse_leader({ErrorCode::unsupported, "the worker asked out of turn"});
  if (!order_.plan.paths.is_faithful(path)) {
    return refuse_leader(
        {ErrorCode::unsupported, "the include " + in_quotes(order_.plan.paths.to_real(path)) +
                                     " goes up too many folders for portable paths. Use exact paths"});
  }
  fetching_ = std::move(path);
  asked_at_ = Clock::now();
  advance();
}

// Serves the worker if its file is here, and keeps the leader busy with the next files.
void Flight::advance() {
  if (auto stocked = fetching_ ? prefetcher_.take(*fetching_) : std::nullopt) serve(std::move(*stocked));
  if (!job_ || leader_is_asked_) return;
  const PathList guesses = prefetcher_.next_guesses();
  if (!fetching_ && guesses.empty()) return;
  leader_is_asked_ = true;
  leader_->fetch(fetching_ ? order_.plan.paths.to_real(*fetching_) : "", order_.plan.paths.to_real(guesses));
}

void Flight::supply(std::optional<Fetched> wanted, std::vector<Fetched> guessed) {
  if (!job_) return;
  leader_is_asked_ = false;
  prefetcher_.stock(std::move(guessed));
  if (wanted && fetching_) {
    prefetcher_.learn(*fetching_, wanted->file);
    serve(std::move(*wanted));
  }
  advance();
}

Result<> Flight::note_absent(const PathList& absent) {
  for (const std::string_view path : absent) {
    if (std::none_of(absent_directories_.begin(), absent_directories_.end(),
                     [&](const std::string& directory) { return path.starts_with(directory); })) {
      return Error{ErrorCode::unsupported, "the worker took a file for absent without asking"};
    }
    if (pch_probes_.contains(path)) continue;
    probes_.add(path);
    log_.add({FileKind::absent, {}, {}});
  }
  return {};
}

Result<> Flight::check(const FileAnswer& file, const std::string& real_path) const {
  const Settings& settings = flights_.settings();
  if (file.kind == FileKind::unknown) return Error{ErrorCode::unsupported, file.error};
  if (file.kind == FileKind::too_large || file.content.size() > settings.max_file_size) {
    return over_limit("the file " + in_quotes(real_path), settings, &Settings::max_file_size);
  }
  if (is_regular(file.kind) && files_ >= settings.max_files) {
    return over_limit("the number of files that the compile reads", settings, &Settings::max_files);
  }
  return {};
}

// Such a file would be read again in spite of its #pragma once.
bool Flight::has_other_name_in_pch(const Outcome& outcome) const {
  if (outcome.kind != FileKind::regular || outcome.same_as >= pch_probes_.size()) return false;
  return std::any_of(outcomes().begin(), outcomes().end(), [&](const Outcome& other) {
    return &other != &outcome && other.kind == FileKind::regular && other.same_as == outcome.same_as;
  });
}

void Flight::serve(Fetched fetched) {
  FileAnswer& file = fetched.file;
  const std::string path = *std::exchange(fetching_, std::nullopt);
  const std::string real_path = order_.plan.paths.to_real(path);
  waited_ += Clock::now() - asked_at_;
  if (const auto checked = check(file, real_path); !checked) return refuse_leader(checked.error());

  if (order_.request->trace) timeline_.add("fetch", real_path, asked_at_);
  if (recording_ && !recording_->add(path, fetched)) recording_.reset();

  const auto earlier = pch_probes_.find(path);
  const bool is_new = earlier == pch_probes_.end();
  if (!is_new && !is_same_file(earlier->second.second, fetched.seen))
    return interrupt({false, "a header changed during the compile", true});
  if (is_new) probes_.add(path);
  const Outcome& outcome = is_new ? log_.add(fetched.seen) : outcomes()[earlier->second.first];
  if (has_other_name_in_pch(outcome))
    return interrupt({false, "a precompiled header knows its files by one name only", true});
  ServedFile served{outcome.kind, outcome.same_as, outcome.mtime_seconds, {}, {}};
  if (is_regular(file.kind)) {
    files_ += is_new ? 1 : 0;
    served.content = std::move(file.content);
  }
  const size_t cut = file.absent_prefix;
  if (file.kind == FileKind::absent && cut > 0 && cut < real_path.size() && real_path[cut] == '/' &&
      absent_directories_.size() < most_absent_directories) {
    served.absent_directory = order_.plan.paths.prefix_of(path, cut + 1);
    absent_directories_.insert(served.absent_directory);
    if (recording_) recording_->absent_directories.push_back(served.absent_directory);
  }
  job_->supply(served);
}

// A log must be that of a plain compile, and the precompiled header itself may be what is wrong.
bool Flight::must_redo(const JobEnding& ending) {
  const auto* output = std::get_if<CompileOutput>(&ending);
  const auto* error = std::get_if<Error>(&ending);
  if (!pch_ || (error != nullptr && error->code == ErrorCode::timed_out)) return false;
  const bool is_clean = output != nullptr && output->status == nvrtc_success && output->log.empty();
  is_clean ? flights_.precompiled().note_use(pch_) : void(++pch_->wasted);
  return !is_clean;
}

void Flight::on_end(const PathList& absent, JobEnding ending, std::chrono::milliseconds took) {
  if (const auto* interruption = std::get_if<Interruption>(&ending)) return interrupt(*interruption);
  if (must_redo(ending)) return interrupt({false, "", true});
  if (order_.request->trace) {
    const auto end = started_at_ + took;
    timeline_.add("queue", "", queued_at_, started_at_);
    timeline_.add(order_.request->is_link() ? "link"
                  : pch_                    ? "compile, with a precompiled header"
                                            : "compile",
                  "", started_at_, std::min(end, Clock::now()));
    timeline_.add_phases(phases_, started_at_, std::min(end, Clock::now()));
  }
  if (const auto noted = note_absent(absent); !noted) return refuse_leader(noted.error());
  if (const auto* error = std::get_if<Error>(&ending)) {
    const auto waited = waited_ + (fetching_ ? Clock::now() - asked_at_ : Clock::duration());
    if (error->code == ErrorCode::timed_out && waited > took / 2) {
      return refuse_leader(
          {ErrorCode::busy, "the compile spent most of compile-timeout waiting for this client's files"});
    }
    return land(*error, false);
  }
  auto& output = std::get<CompileOutput>(ending);
  const size_t names = output.status == nvrtc_success ? order_.request->name_expressions.size() : 0;
  if (fetching_ || output.lowered_names.size() != names) {
    return refuse_leader({ErrorCode::unsupported, "the worker's result does not fit the request"});
  }
  job_.reset();
  if (recording_) flights_.precompiled().build(order_, std::move(recording_));
  store(std::move(output), took);
}

// Nobody is answered before the entry is written, so whoever comes later finds the flight or the entry.
void Flight::store(CompileOutput output, std::chrono::milliseconds took) {
  EntryInfo info;
  info.request = order_.key;
  info.probe_list = probe_list_key(probes_);
  info.toolkit = order_.toolkit->key();
  info.name = order_.request->name;
  for (const LinkInput& input : order_.request->inputs) {
    if (info.name.size() < 256) info.name += (info.name.empty() ? "" : " + ") + input.name;
  }
  info.arch = order_.plan.arch;
  info.driver = order_.driver;
  info.failed = output.status != nvrtc_success;
  info.compile_ms = output.compile_ms = static_cast<uint64_t>(took.count());
  const Landing landing{result_key(info.request, info.probe_list, outcomes()),
                        std::make_shared<const CompileOutput>(std::move(output))};
  auto done = [self = shared_from_this(), landing, start = Clock::now()](const Entries::Stored& stored) {
    Flights& flights = self->flights_;
    if (!stored.is_kept && !self->order_.request->is_check) ++flights.counters().not_stored;
    if (stored.reason != nullptr) ++(flights.counters().*stored.reason);
    if (stored.entry && flights.cluster() != nullptr)
      flights.cluster()->publish(stored.entry, self->order_.user);
    if (self->order_.request->trace) self->timeline_.add("store", "", start);
    self->land(landing, stored.is_kept);
  };
  // Nobody is given such a result. Each request starts over with its real name.
  if (needs_real_file_name(order_, *landing.output)) return land(landing, false);
  if (dated_ || !is_repeatable(*landing.output, order_.request->is_link())) return done({});
  flights_.entries().put(order_, outcomes(), {landing.key, std::move(info), probes_, {}, landing.output},
                         std::move(done));
}

void Flight::land(Result<Landing> landing, bool stored) {
  const auto self = shared_from_this();
  close(stored);
  landing_ = std::move(landing);
  if (const auto leader = std::exchange(leader_, nullptr)) leader->follow();
  for (const auto& waiter : std::exchange(waiters_, {})) waiter->follow();
}

// For a fault that lies with the leader's files or client. Others may fare better.
void Flight::refuse_leader(Error error) {
  const auto self = shared_from_this();
  const auto waiters = std::exchange(waiters_, {});
  land(std::move(error), false);
  for (const auto& waiter : waiters) waiter->start_over(nullptr);
}

void Flight::abandon(const Interruption* interruption) {
  const auto self = shared_from_this();
  close(false);
  if (const auto leader = std::exchange(leader_, nullptr)) leader->start_over(interruption);
  for (const auto& waiter : std::exchange(waiters_, {})) waiter->start_over(nullptr);
}

void Flight::close(bool stored) {
  if (const auto job = std::exchange(job_, nullptr)) flights_.pool().cancel(order_.user, job);
  fetching_.reset();
  recording_.reset();
  flights_.remove(*this, stored);
}

}  // namespace kcache::core
