#include "daemon/cache/lookup.hpp"

#include <algorithm>

namespace kcache::core {
namespace {

constexpr int most_interruptions = 3;
// While other clients keep storing entries under the same request key.
constexpr int most_searches = 8;
constexpr size_t most_lists = 2 * Store::max_lists_per_user;

}  // namespace

Lookup::Lookup(Flights& flights, StatMemo& memo, const Toolkits& toolkits, Caller& caller, const Peer& peer,
               uint64_t id)
    : flights_(flights),
      memo_(memo),
      toolkits_(toolkits),
      settings_(flights.settings()),
      caller_(&caller),
      peer_(peer),
      id_(id) {}

Result<> Lookup::on_request(Request request) {
  if (const auto accepted = accept(Awaited::request); !accepted) return accepted.error();
  if (resend_.contents && !request.contents_present()) {
    return Error{ErrorCode::invalid_argument,
                 "a request came again without the contents that were asked for"};
  }
  if (const auto resolved = resolve(std::move(request)); !resolved) {
    finish(resolved.error());
  } else if (!awaits_client()) {
    search();
  }
  return {};
}

Result<> Lookup::resolve(Request request) {
  if (auto valid = validate(request); !valid) return valid;
  if (request.content_size() > settings_.max_source_size) {
    return over_limit("the source, of " + format_size(request.content_size()) + ",", settings_,
                      &Settings::max_source_size);
  }
  auto plan = plan_compile(request);
  if (!plan) return plan.error();
  auto toolkit = choose_toolkit(request.toolkit);
  if (!toolkit) return toolkit.error();
  if (*toolkit == nullptr) {
    resend_.toolkit_digests = true;
    ask(Awaited::request, resend_);
    return {};
  }
  order_.toolkit = std::move(*toolkit);
  order_.plan = std::move(*plan);
  order_.driver = settings_.match_driver ? *canonical_driver(request.driver) : "any";
  order_.key = request_key(request, order_.plan, order_.toolkit->key(), order_.driver);
  order_.user = peer_.uid;
  order_.request = std::make_shared<const Request>(std::move(request));
  route_ = flights_.route(order_.key);
  return {};
}

// Null if the client has to hash its toolkit first.
Result<std::shared_ptr<Toolkit>> Lookup::choose_toolkit(std::vector<ToolkitFile>& files) {
  if (files.empty()) return toolkits_.front();
  for (const auto& toolkit : toolkits_) {
    if (settings_.trust_stat && toolkit->was_made_from(files)) return toolkit;
  }
  std::vector<Digest> digests;
  for (ToolkitFile& file : files) {
    if (!memo_.complete(peer_, file.path, file.seen)) {
      if (!resend_.toolkit_digests) return std::shared_ptr<Toolkit>();
      return Error{ErrorCode::unknown_toolkit, "the client cannot hash " + file.path};
    }
    digests.push_back(file.seen.digest);
  }
  const Digest key = toolkit_key(digests);
  for (const auto& toolkit : toolkits_) {
    if (toolkit->key() == key) return toolkit;
  }
  return Error{ErrorCode::unknown_toolkit, "the daemon does not have the toolkit of " + files.front().path +
                                               ". Start it with that --toolkit"};
}

void Lookup::search() {
  ++searches_;
  stores_seen_ = route_->stores;
  flights_.entries().get_lists(order_.key,
                               [self = shared_from_this()](std::shared_ptr<const ProbeLists> lists) {
                                 if (self->caller_ == nullptr) return;
                                 self->lists_ = std::move(lists);
                                 self->next_list_ = 0;
                                 self->try_next_list();
                               });
}

void Lookup::try_next_list() {
  while (next_list_ < lists_->size()) {
    const ProbeList& list = (*lists_)[next_list_++];
    const bool is_own = std::count(list.owners.begin(), list.owners.end(), peer_.uid) > 0;
    if (!is_own && (next_list_ > most_lists || !may_be_shown(list.paths))) continue;
    return list.paths.empty() ? try_entry({}) : survey(list.paths);
  }
  miss();
}

// Another user's paths must not send this client looking outside its own folders.
bool Lookup::may_be_shown(const PathList& paths) const {
  for (const std::string_view path : paths) {
    if (!order_.plan.paths.is_inside(path)) return false;
  }
  return true;
}

void Lookup::survey(const PathList& paths) {
  survey_ = Survey(order_.plan.paths.to_real(paths), settings_.trust_stat);
  ask(Awaited::report, survey_.question(settings_.max_file_size));
}

Result<> Lookup::on_report(std::vector<Observation> report) {
  const auto current = accept(Awaited::report);
  if (!current) return current.error();
  if (!*current) return {};
  const auto complete = survey_.take(std::move(report), peer_, memo_);
  if (!complete) return complete.error();
  if (!*complete) {
    ask(Awaited::report, survey_.question(settings_.max_file_size));
    return {};
  }
  const Survey done = std::move(survey_);
  flight_ ? compare(done.observations()) : try_entry(done.observations());
  return {};
}

void Lookup::try_entry(const std::vector<Observation>& observations) {
  OutcomeLog log(order_.plan.invocation.file_times);
  log.reserve(observations.size());
  for (const Observation& seen : observations) log.add(seen);
  const Digest key = result_key(order_.key, (*lists_)[next_list_ - 1].key, log.outcomes());
  flights_.entries().get_output(
      key, [self = shared_from_this(), key](std::shared_ptr<const CompileOutput> output) {
        if (self->caller_ == nullptr) return;
        output ? self->answer(key, std::move(output), Served::hit) : self->try_next_list();
      });
}

void Lookup::miss() {
  if (route_->stores != stores_seen_ && searches_ < most_searches) return search();
  if (!order_.request->arch.empty()) {
    const auto known = order_.toolkit->compiler().check_arch(order_.request->arch);
    if (!known) return finish(known.error());
  }
  flight_ = flights_.find(*route_, peer_.uid, left_);
  leading_ = flight_ == nullptr;
  if (!leading_) {
    matched_.emplace(order_.plan.invocation.file_times);
    shown_bytes_ = 0;
    flight_->board(shared_from_this());
    follow();
  } else if (order_.request->contents_present()) {
    flight_ = flights_.start(order_, shared_from_this(), heavy_);
  } else {
    resend_.contents = true;
    ask(Awaited::request, resend_);
  }
}

void Lookup::fetch(std::string real_path, PathList real_guesses) {
  fetch_ = {std::move(real_path), settings_.max_file_size, std::move(real_guesses)};
  ask(Awaited::file, fetch_);
}

Result<> Lookup::on_files(FileAnswers files) {
  const auto current = accept(Awaited::file);
  if (!current) return current.error();
  if (!*current) return {};
  std::vector<Fetched> guessed;
  for (const std::string_view path : fetch_.guesses) {
    if (guessed.size() < files.guessed.size())
      guessed.push_back(digest_of(path, std::move(files.guessed[guessed.size()])));
  }
  if (files.wanted.has_value() == fetch_.path.empty() || guessed.size() != files.guessed.size()) {
    return Error{ErrorCode::invalid_argument, "the files are not those that were asked for"};
  }
  auto wanted = files.wanted ? std::optional(digest_of(fetch_.path, std::move(*files.wanted))) : std::nullopt;
  std::shared_ptr(flight_)->supply(std::move(wanted), std::move(guessed));
  return {};
}

// The key comes from the bytes that the worker gets, not from what the client says of them.
Fetched Lookup::digest_of(std::string_view path, FileAnswer file) {
  Observation seen{file.kind, file.signature,
                   is_regular(file.kind) ? content_digest(file.content) : Digest()};
  memo_.complete(peer_, path, seen);
  return {std::move(file), seen};
}

void Lookup::follow() {
  if (!flight_) return;
  if (!leading_) {
    if (awaits_client()) return;
    const PathList news(flight_->probes().packed().substr(shown_bytes_));
    shown_bytes_ += news.packed().size();
    if (flight_->order().user != peer_.uid && !may_be_shown(news)) return leave_flight();
    if (!news.empty()) return survey(news);
  }
  if (!flight_->landing()) return;
  const Result<Flight::Landing> landing = *flight_->landing();
  if (!landing) return finish(landing.error());
  answer(landing->key, landing->output, leading_ ? Served::compiled : Served::joined);
}

void Lookup::compare(const std::vector<Observation>& observations) {
  for (const Observation& seen : observations) {
    const Outcome& leaders = flight_->outcomes().at(matched_->outcomes().size());
    if (matched_->add(seen) != leaders) return leave_flight();
  }
  // While the compile runs, the next probes wait for the next tick, to come in a batch.
  if (flight_->landing()) follow();
}

void Lookup::leave_flight() {
  left_.push_back(flight_);
  std::exchange(flight_, nullptr)->leave(this);
  miss();
}

void Lookup::start_over(const Interruption* interruption) {
  if (!flight_) return;
  flight_.reset();
  if (interruption != nullptr) {
    heavy_ = heavy_ || interruption->for_memory;
    if (++interruptions_ == most_interruptions) return finish(Error{ErrorCode::busy, interruption->reason});
  }
  question_is_stale_ = awaits_client();
  if (!question_is_stale_) miss();
}

// Returns whether the answer is still of use.
Result<bool> Lookup::accept(Awaited answer) {
  if (awaited_ != answer)
    return Error{ErrorCode::invalid_argument, "an item answers no question of its request"};
  awaited_ = Awaited::nothing;
  if (!std::exchange(question_is_stale_, false)) return true;
  miss();
  return false;
}

void Lookup::ask(Awaited answer, Question question) {
  awaited_ = answer;
  caller_->ask(id_, std::move(question));
}

void Lookup::answer(const Digest& key, std::shared_ptr<const CompileOutput> output, Served served) {
  Answer answer{key, served, std::move(output), {}, order_.request->outputs};
  answer.log = order_.plan.paths.restore_in(answer.output->log);
  if (answer.wanted.empty()) answer.wanted = {answer.output->most_finished()};
  finish(std::move(answer));
}

void Lookup::finish(const Result<Answer>& result) {
  const auto self = shared_from_this();
  Caller* caller = caller_;
  cancel();
  caller->finish(id_, result);
}

void Lookup::cancel() {
  caller_ = nullptr;
  if (const auto flight = std::exchange(flight_, nullptr)) flight->leave(this);
}

Stage Lookup::stage() const {
  if (!flight_) return Stage::looking_up;
  if (!leading_) return Stage::joined;
  return flight_->started() ? Stage::compiling : Stage::queued;
}

}  // namespace kcache::core
