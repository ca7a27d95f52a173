#include "daemon/cache/flight.hpp"

#include <algorithm>

#include "common/text.hpp"
#include "daemon/cache/flights.hpp"

namespace kcache::core {
namespace {

bool mentions_time(std::string_view text) {
  return contains(text, "__DATE__") ||
         (contains(text, "__TIME") && (contains(text, "__TIME__") || contains(text, "__TIMESTAMP__")));
}

bool is_dated(const Request& request) {
  const auto in_header = [](const Header& header) { return mentions_time(header.text); };
  const auto in_set = [&](const auto& set) {
    return std::any_of(set->headers.begin(), set->headers.end(), in_header);
  };
  return mentions_time(request.source.text) ||
         std::any_of(request.options.begin(), request.options.end(), mentions_time) ||
         std::any_of(request.name_expressions.begin(), request.name_expressions.end(), mentions_time) ||
         std::any_of(request.header_sets.begin(), request.header_sets.end(), in_set);
}

// NVRTC's other codes tell of its own state, not of the input.
bool is_repeatable(int status) {
  return status == nvrtc_success || status == nvrtc_invalid_option || status == nvrtc_compilation_error;
}

}  // namespace

// Carries a job's calls over to the event loop, for as long as the compile is wanted.
class Flight::Relay final : public Job::Listener {
 public:
  Relay(Executor& loop, std::weak_ptr<Flight> flight) : loop_(loop), flight_(std::move(flight)) {}

  void started() override {
    relay([](Flight& flight) {
      flight.started_ = true;
      ++flight.flights_.counters().compiles;
    });
  }

  void probed(PathList absent, std::string path) override {
    relay([absent = std::move(absent), path = std::move(path)](Flight& flight) {
      flight.on_probe(absent, path);
    });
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
      dated_(is_dated(*order_.request)),
      prefetcher_(order_.plan.invocation) {}

void Flight::take_off(bool heavy) {
  job_ = std::make_shared<Job>(order_.toolkit, order_.request, order_.plan.invocation,
                               std::make_unique<Relay>(flights_.loop(), weak_from_this()));
  flights_.pool().submit(order_.user, job_, heavy);
}

void Flight::leave(const Passenger* passenger) {
  std::erase_if(waiters_, [&](const auto& waiter) { return waiter.get() == passenger; });
  if (leader_.get() != passenger) return;
  leader_.reset();
  if (job_) abandon({false, "the client left"});
}

void Flight::tick(Clock::time_point now) {
  const bool stalled = fetching_ && now - asked_at_ > flights_.settings().stall_timeout;
  if (stalled && (!waiters_.empty() || flights_.pool().backlogged())) {
    return abandon({false, "this client took longer than stall-timeout to send a file"});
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

void Flight::serve(Fetched fetched) {
  FileAnswer& file = fetched.file;
  const std::string path = *std::exchange(fetching_, std::nullopt);
  const std::string real_path = order_.plan.paths.to_real(path);
  waited_ += Clock::now() - asked_at_;
  if (const auto checked = check(file, real_path); !checked) return refuse_leader(checked.error());

  probes_.add(path);
  const Outcome& outcome = log_.add(fetched.seen);
  ServedFile served{outcome.kind, outcome.same_as, outcome.mtime_seconds, {}, {}};
  if (is_regular(file.kind)) {
    ++files_;
    dated_ = dated_ || mentions_time(file.content);
    // The worker learns nothing that is not in the key, unless the result will not be stored.
    if (dated_) served.mtime_seconds = file.signature.mtime_seconds();
    served.content = std::move(file.content);
  }
  const size_t cut = file.absent_prefix;
  if (file.kind == FileKind::absent && cut > 0 && cut < real_path.size() && real_path[cut] == '/' &&
      absent_directories_.size() < most_absent_directories) {
    served.absent_directory = order_.plan.paths.prefix_of(path, cut + 1);
    absent_directories_.insert(served.absent_directory);
  }
  job_->supply(served);
}

void Flight::on_end(const PathList& absent, JobEnding ending, std::chrono::milliseconds took) {
  if (const auto* interruption = std::get_if<Interruption>(&ending)) return abandon(*interruption);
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
  store(std::move(output), took);
}

// Nobody is answered before the entry is written, so whoever comes later finds the flight or the entry.
void Flight::store(CompileOutput output, std::chrono::milliseconds took) {
  EntryInfo info;
  info.request = order_.key;
  info.probe_list = probe_list_key(probes_);
  info.toolkit = order_.toolkit->key();
  info.name = order_.request->name;
  info.arch = order_.plan.arch;
  info.driver = order_.driver;
  info.owners = {order_.user};
  info.failed = output.status != nvrtc_success;
  info.compile_ms = static_cast<uint64_t>(took.count());
  const Landing landing{result_key(info.request, info.probe_list, outcomes()),
                        std::make_shared<const CompileOutput>(std::move(output))};
  auto done = [self = shared_from_this(), landing](bool stored) {
    if (!stored) ++self->flights_.counters().not_stored;
    self->land(landing, stored);
  };
  if (dated_ || !is_repeatable(landing.output->status)) return done(false);
  flights_.entries().put(landing.key, std::move(info), probes_, landing.output, std::move(done));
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

void Flight::abandon(const Interruption& interruption) {
  const auto self = shared_from_this();
  close(false);
  if (const auto leader = std::exchange(leader_, nullptr)) leader->start_over(&interruption);
  for (const auto& waiter : std::exchange(waiters_, {})) waiter->start_over(nullptr);
}

void Flight::close(bool stored) {
  if (const auto job = std::exchange(job_, nullptr)) flights_.pool().cancel(order_.user, job);
  fetching_.reset();
  flights_.remove(*this, stored);
}

}  // namespace kcache::core
