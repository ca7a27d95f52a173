#include "daemon/cache/lookup.hpp"

#include <algorithm>

#include "common/nvrtc_options.hpp"

namespace kcache::core {
namespace {

// While other clients keep storing entries under the same request key.
constexpr int most_searches = 8;
constexpr size_t most_lists = 2 * Store::max_lists_per_user;

// An entry may have been stored with the program's real file name, or by the first release.
std::vector<Order> others_of(const Order& order) {
  std::vector<Order> others;
  if (order.plan.paths.hides_file_name()) {
    PlanRules rules = order.rules;
    rules.hides_file_name = false;
    others.push_back(replanned(order, rules));
  }
  const Request& request = *order.request;
  if (request.name_is_temporary || has_option(scan_options(request.options), OptionKind::pre_include)) {
    Order earlier = replanned(order, {.has_pch = order.rules.has_pch, .as_first_release = true});
    if (earlier.key != order.key) others.push_back(std::move(earlier));
  }
  return others;
}

}  // namespace

Lookup::Lookup(Flights& flights, StatMemo& memo, const Toolkits& toolkits, Adoptions& adoptions,
               Caller& caller, const Peer& peer, uint64_t id)
    : flights_(flights),
      memo_(memo),
      toolkits_(toolkits),
      adoptions_(adoptions),
      settings_(flights.settings()),
      caller_(&caller),
      peer_(peer),
      id_(id) {}

void Lookup::set_order(Order order) {
  // A request that comes again need not be the same.
  if (order.key != order_.key) {
    pchs_.reset();
    outfit_ = {};
    drop_lease();
    is_done_with_cluster_ = false;
  }
  order_ = std::move(order);
  other_orders_.reset();
  searched_ = 0;
  route_ = flights_.route(order_.key);
}

void Lookup::show_file_name() {
  if (const auto flight = std::exchange(flight_, nullptr)) flight->leave(this);
  PlanRules rules = order_.rules;
  rules.hides_file_name = false;
  shows_file_name_ = true;
  set_order(replanned(order_, rules));
  search();
}

void Lookup::search() {
  ++searches_;
  stores_seen_ = route_->stores;
  searched_ = 0;
  lists_are_the_clusters_ = false;
  get_lists();
}

void Lookup::get_lists() {
  const auto take = [self = shared_from_this()](std::shared_ptr<const ProbeLists> lists) {
    if (self->caller_ == nullptr) return;
    self->lists_ = std::move(lists);
    self->next_list_ = 0;
    self->try_next_list();
  };
  if (lists_are_the_clusters_) return flights_.cluster()->get_lists(searched().key, take);
  flights_.entries().get_lists(searched().key, take);
}

void Lookup::search_next_key() {
  if (!other_orders_) other_orders_ = others_of(order_);
  if (searched_ < other_orders_->size()) {
    ++searched_;
    return get_lists();
  }
  searched_ = 0;
  lists_are_the_clusters_ ? after_cluster_search() : miss();
}

void Lookup::try_next_list() {
  while (next_list_ < lists_->size()) {
    const ProbeList& list = (*lists_)[next_list_++];
    const bool is_own = std::count(list.owners.begin(), list.owners.end(), peer_.uid) > 0;
    if (!is_own && (next_list_ > most_lists || !may_be_shown(list.paths))) continue;
    return list.paths.empty() ? try_entry({}) : survey(list.paths, &Lookup::try_entry);
  }
  search_next_key();
}

// Another user's paths must not send this client looking outside its own folders.
bool Lookup::may_be_shown(const PathList& paths) const {
  for (const std::string_view path : paths) {
    if (!searched().plan.paths.is_inside(path)) return false;
  }
  return true;
}

void Lookup::survey(const PathList& paths, Continuation then) {
  after_survey_ = then;
  survey_ = Survey(searched().plan.paths.to_real(paths), settings_.trust_stat);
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
  (this->*after_survey_)(done.observations());
  return {};
}

void Lookup::try_entry(const std::vector<Observation>& observations) {
  const Order& order = searched();
  OutcomeLog log(order.plan.invocation.file_times);
  log.reserve(observations.size());
  for (const Observation& seen : observations) log.add(seen);
  const ProbeList& list = (*lists_)[next_list_ - 1];
  // If this compile probes the same, it is declined when it ends.
  if (order.plan.paths.namesake_in(list.paths, log.outcomes())) return try_next_list();
  const Digest key = result_key(order.key, list.key, log.outcomes());
  if (lists_are_the_clusters_) return try_cluster_entry(key);
  flights_.entries().get_output(
      key, [self = shared_from_this(), key](std::shared_ptr<const CompileOutput> output) {
        if (self->caller_ == nullptr) return;
        // The first release stored results whose symbols have the stand-in for a name.
        if (!output || needs_real_file_name(self->searched(), *output)) return self->try_next_list();
        self->answer(self->searched(), key, std::move(output), Served::hit);
      });
}

void Lookup::miss() {
  if (route_->stores != stores_seen_ && searches_ < most_searches) return search();
  flight_ = flights_.find(*route_, peer_.uid, left_);
  if (flight_) {
    leading_ = false;
    boarded_ = Flight::Clock::now();
    matched_.emplace(order_.plan.invocation.file_times);
    shown_bytes_ = 0;
    flight_->board(shared_from_this());
    follow();
  } else if (flights_.cluster() != nullptr && flights_.cluster()->is_up() && !is_done_with_cluster_ &&
             !order_.request->is_check) {
    search_cluster();
  } else if (order_.request->contents_present()) {
    take_off();
  } else {
    resend_.contents = true;
    ask(Awaited::request, resend_);
  }
}

// Returns whether the answer is still of use.
Result<bool> Lookup::accept(Awaited answer) {
  if (awaited_ != answer)
    return Error{ErrorCode::invalid_argument, "an item answers no question of its request"};
  awaited_ = Awaited::nothing;
  if (lease_) lease_->questions.erase(this);
  if (!std::exchange(question_is_stale_, false)) return true;
  miss();
  return false;
}

void Lookup::ask(Awaited answer, Question question) {
  awaited_ = answer;
  if (lease_) lease_->questions[this] = Flight::Clock::now();
  caller_->ask(id_, std::move(question));
}

void Lookup::answer(const Order& order, const Digest& key, std::shared_ptr<const CompileOutput> output,
                    Served served) {
  Answer answer{key, served, std::move(output), {}, order_.request->outputs};
  answer.is_check = order_.request->is_check;
  answer.log = order.plan.paths.restore_in(answer.output->log);
  if (answer.wanted.empty()) answer.wanted = {answer.output->most_finished()};
  if (!order_.device_arch.empty()) {
    answer.fitted_arch = order_.request->arch;
    answer.log += order_.toolkit->compiler().ptx_note(order_.device_arch);
  }
  if (order_.request->trace) {
    Timeline timeline;
    timeline.add("lookup", "", arrived_, flight_ ? *boarded_ : Flight::Clock::now());
    if (flight_)
      leading_ ? timeline.add_all(flight_->timeline())
               : timeline.add("wait for an equal request", "", *boarded_);
    answer.spans = timeline.since(arrived_);
  }
  finish(std::move(answer));
}

void Lookup::finish(const Result<Answer>& result) {
  const auto self = shared_from_this();
  Caller* caller = caller_;
  cancel();
  caller->finish(id_, result);
}

void Lookup::drop_lease() {
  if (lease_) lease_->questions.erase(this);
  lease_.reset();
}

void Lookup::cancel() {
  caller_ = nullptr;
  drop_lease();
  if (const auto offered = std::exchange(offered_, std::nullopt)) adoptions_.leave(offered->first, this);
  if (const auto flight = std::exchange(flight_, nullptr)) flight->leave(this);
}

Stage Lookup::stage() const {
  if (!flight_) return Stage::looking_up;
  if (!leading_) return Stage::joined;
  return flight_->started() ? Stage::compiling : Stage::queued;
}

}  // namespace kcache::core
