#include "daemon/cache/lookup.hpp"

#include "common/request/keys.hpp"
#include "common/tools/validation.hpp"
#include "daemon/cache/output_difference.hpp"

namespace kcache::core {
namespace {

bool may_serve(const ResolvedRequest& form, const EntrySearch::Hit& hit, const PathList& probes) {
  const bool has_real_names = form.plan.paths.has_real_names_in_code();
  if (hit.tier->checked_keys().contains(hit.key, has_real_names)) return true;
  if (!form.may_be_served(*hit.found.output, probes)) return false;
  hit.tier->checked_keys().add(hit.key, has_real_names);
  return true;
}

std::vector<std::string> bundled_drivers_of(Tiers tiers) {
  std::vector<std::string> drivers;
  for (const Tier* tier : tiers) {
    for (std::string& driver : tier->bundled_drivers()) {
      if (std::ranges::count(drivers, driver) == 0) drivers.push_back(std::move(driver));
    }
  }
  return drivers;
}

}  // namespace

Lookup::Lookup(const LookupServices& services, const Parts& parts, Caller& caller, const Peer& peer,
               uint64_t id)
    : OpenLookup(services, caller, peer, id),
      compilations_(parts.compilations),
      resolver_(std::make_shared<ToolkitResolver>(services.settings, parts.toolkits, parts.uploads,
                                                  services.memo, questions_, peer)),
      attempts_(parts.snapshots, questions_) {}

// The order is checked from the top after every step. So a request that was busy with a late step still finds
// an entry that has been stored meanwhile, or a compile that has started.
Lookup::Step Lookup::next_step() const {
  if (unresolved_) return Step::resolve;
  if (store_watch_.wants_search()) return Step::search_store;
  if (resolved_.toolkit->info().origin == Origin::bundled) return Step::get_compiler;
  if (find_compilation()) return Step::join;
  if (cluster_turn_.wants_search() && !resolved_.request->is_check) return Step::search_cluster;
  if (!resolved_.tool().has_contents(*resolved_.request)) return Step::ask_for_contents;
  if (resolved_.likely_needs_real_file_name()) return Step::show_file_name;
  if (!has_checked_refusal_ && compilations_.find_refusal(resolved_)) return Step::check_refusal;
  if (!attempts_.is_ready()) return Step::find_snapshot;
  return Step::compile;
}

void Lookup::advance() {
  // A compilation can end while the client is being asked about it, and the client takes one question at a
  // time.
  if (questions_.is_open()) return questions_.discard_answer(then_advance());
  switch (next_step()) {
    case Step::resolve: return resolve();
    case Step::search_store: return search_store();
    case Step::get_compiler: return get_compiler();
    case Step::join: return join();
    case Step::search_cluster: return search_cluster();
    case Step::ask_for_contents: return questions_.ask_for_contents();
    case Step::show_file_name: return show_file_name();
    case Step::check_refusal: return check_refusal();
    case Step::find_snapshot: return attempts_.find_snapshot(resolved_, then_advance());
    case Step::compile: return compile();
  }
}

Result<> Lookup::on_request(Request request) {
  if (auto accepted = questions_.on_request(request); !accepted) return accepted;
  unresolved_ = std::move(request);
  advance();
  return {};
}

void Lookup::resolve() {
  Request request = std::move(*unresolved_);
  unresolved_.reset();
  if (const auto valid = validate(request); !valid) return finish(valid.error());
  if (const uint64_t size = request.tool->input_size(request); size > services_.settings.max_source_size) {
    return finish(over_limit("the source, of " + format_size(size) + ",", services_.settings,
                             &Settings::max_source_size));
  }
  resolver_->resolve(std::move(request), if_open(std::bind_front(&Lookup::on_toolkit, this)));
}

void Lookup::on_toolkit(const Result<std::shared_ptr<Toolkit>>& toolkit, Request request) {
  if (!toolkit) return finish(toolkit.error());
  (*toolkit)->note_use(arrived_at_);
  if (request.adds_toolkit) {
    auto output = std::make_shared<CompileOutput>();
    output->toolkit_version = (*toolkit)->compiler().version();
    const Served served = resolver_->has_offered() ? Served::compiled : Served::hit;
    return finish(Answer{(*toolkit)->key(), served, std::move(output), "", {}});
  }
  refresh_.set_name(request.refresh);
  // A refresh that has found an entry for any driver goes on to replace that one.
  if (refresh_.old_output() && resolved_.driver == any_driver) request.driver = any_driver;
  auto resolved = ResolvedRequest::make(std::move(request), *toolkit, user_, services_.settings);
  if (!resolved) return finish(resolved.error());
  // Once the real file name has been found necessary, a request that is sent again keeps it.
  if (!resolved_.rules.hides_file_name) *resolved = resolved->with_real_file_name();
  set_resolved(std::move(*resolved));
  advance();
}

void Lookup::set_resolved(ResolvedRequest resolved) {
  // A request that is sent again need not be the same.
  if (resolved.key != resolved_.key) {
    attempts_.reset();
    cluster_turn_.reset();
    variant_ = {};
  }
  resolved_ = std::move(resolved);
  store_watch_.watch(services_.entries, resolved_.key);
}

void Lookup::show_file_name() {
  set_resolved(resolved_.with_real_file_name());
  advance();
}

void Lookup::search_store() {
  store_watch_.note_search();
  search(services_.local_tiers(), resolved_, [this] { advance(); });
}

void Lookup::search_cluster() {
  std::vector<Digest> keys{resolved_.key};
  for (const ResolvedRequest& form : resolved_.alternatives()) keys.push_back(form.key);
  const auto patience = services_.cluster->patience(user_, "", keys);
  if (!refresh_.is_on() && cluster_turn_.skips_search(patience)) return race_cluster(std::move(keys));
  services_.cluster->expect(keys);
  search(services_.cluster_tiers(), resolved_, [this, patience] {
    if (refresh_.is_on()) {
      cluster_turn_.give_up();
      return advance();
    }
    if (cluster_turn_.skips_turn(patience)) return race_cluster({});
    cluster_turn_.after_miss(resolved_.key, last_search_, then_advance());
  });
}

// A request that has joined another leaves it to the leader to break the compile off.
void Lookup::race_cluster(std::vector<Digest> unsearched) {
  cluster_turn_.go_ahead(resolved_.key, last_search_, std::move(unsearched), if_open([this] {
                           if (!waiter_) start_over(nullptr);
                         }));
  advance();
}

// `form` is `resolved_` at first, and then each of its alternatives in turn.
void Lookup::search(Tiers tiers, const ResolvedRequest& form, std::function<void()> on_miss) {
  auto done = [this, tiers, &form, on_miss = std::move(on_miss)](const EntrySearch::Hit* hit) {
    if (hit != nullptr) {
      if (refresh_.accepts(hit->key, hit->found)) return on_hit(form, *hit);
      if (form.driver == any_driver && resolved_.driver != any_driver) set_resolved(form);
      return on_miss();
    }
    if (&form == &resolved_) {
      last_search_ = search_->variant();
      alternatives_ = resolved_.alternatives(bundled_drivers_of(tiers));
    } else {
      alternatives_.erase(alternatives_.begin());
    }
    if (!alternatives_.empty()) return search(tiers, alternatives_.front(), on_miss);
    variant_.note_all(last_search_);
    on_miss();
  };
  const auto accepts = std::bind_front(may_serve, std::cref(form));
  start_search(tiers, {form.key, form.user, form.plan.paths, accepts, form.keys_file_times()},
               std::move(done));
}

void Lookup::on_hit(const ResolvedRequest& form, const EntrySearch::Hit& hit) {
  const Product product{hit.key, hit.found.output};
  if (services_.cluster != nullptr && !form.request->is_check)
    services_.cluster->note_use({form.key, hit.key, hit.found.output->size(), user_});
  if (!hit.found.entry) return finish(make_answer(form, product, Served::hit));
  services_.cluster->note_hit(user_, "");

  // An entry from another node has the paths of whoever compiled it, and this caller will be able to look at
  // its copy.
  Entry copy = *hit.found.entry;
  copy.info.name = form.tool().entry_name(*form.request);
  copy.provenance.folders = form.plan.paths.folders();
  cluster_turn_.after_hit(
      services_.store, [copy = std::move(copy)]() mutable { return std::move(copy); }, user_,
      [this, form, product] { finish(make_answer(form, product, Served::hit)); });
}

// The bundles have missed, so the request is resolved again, to a toolkit that can compile.
void Lookup::get_compiler() {
  unresolved_ = *resolved_.request;
  if (!resolved_.device_arch.empty()) unresolved_->arch = resolved_.device_arch;
  resolver_->need_compiler();
  advance();
}

// Another user whose client has been slow once may have more such clients waiting.
std::shared_ptr<Compilation> Lookup::find_compilation() const {
  return compilations_.find(resolved_, variant_, left_, /*only_own_user=*/slow_leaders_ > 0);
}

void Lookup::join() {
  joined_at_ = services_.clock.now();
  compilation_ = find_compilation();
  compilation_->join(as_participant());
  waiter_.emplace(*compilation_, resolved_, questions_, variant_);
  follow();
}

void Lookup::check_refusal() {
  has_checked_refusal_ = true;
  const auto refusal = compilations_.find_refusal(resolved_);
  const auto compare = [this, refusal](const std::vector<Observation>& files) {
    const ProbeOutcomes seen(resolved_.keys_file_times(), files);
    if (result_key(resolved_.key, {}, seen.outcomes()) != refusal->result) return advance();
    finish(refusal->error);
  };
  questions_.observe(resolved_.plan.paths, refusal->probes, if_open(compare));
}

void Lookup::compile() {
  if (const SourceRules* rules = resolved_.source_rules()) {
    if (const auto checked = rules->check_contents(*resolved_.request, resolved_.plan); !checked)
      return finish(checked.error());
  }
  joined_at_ = services_.clock.now();
  CompileOptions options = attempts_.take_options();
  options.variant = variant_;
  compilation_ = compilations_.start(resolved_, as_participant(), std::move(options));
}

void Lookup::fetch(FileSource::Question question) {
  const uint64_t question_bytes = 3 * (question.path.size() + question.guesses.packed().size());
  if (!questions_.hold(Holding::probes, compilation_->files().held_bytes() + question_bytes)) return;
  questions_.fetch(std::move(question), std::bind_front(&Compilation::supply, compilation_));
}

void Lookup::follow() {
  if (!compilation_) return;
  if (!waiter_) return take_outcome();
  waiter_->follow([this](bool has_same_files) {
    if (has_same_files) return take_outcome();
    left_.push_back(compilation_);
    leave_compilation();
    advance();
  });
}

void Lookup::take_outcome() {
  const Compilation::Outcome outcome = compilation_->outcome().value();
  const FileSource& files = compilation_->files();
  if (!outcome && files.has_too_many_files()) compilations_.note_refusal(*compilation_);
  if (!outcome) return finish(outcome.error());
  // The search for a namesake writes out the real paths.
  const uint64_t bytes = files.held_bytes() + resolved_.plan.paths.real_size(files.probes());
  if (const auto held = questions_.hold(Holding::probes, bytes); !held) return finish(held.error());
  if (const auto path = resolved_.plan.paths.namesake_in(files.probes(), files.outcomes()))
    return finish(namesake_error(*path));
  if (resolved_.needs_real_file_name(*outcome->output)) {
    leave_compilation();
    return show_file_name();
  }
  if (resolved_.shows_stand_in(*outcome->output, files.probes()))
    return finish(Error::unsupported("the code has a stand-in for one of its folders. Use exact paths"));
  Result<Answer> answer = make_answer(resolved_, *outcome, waiter_ ? Served::joined : Served::compiled);
  if (store_watch_.has_new_entry()) refresh_.note_new(outcome->key);
  // This comes last, so that nobody can remove an entry which others use without paying for a new one.
  refresh_.remove_old();
  if (answer && refresh_.old_output())
    answer->difference = output_difference(*refresh_.old_output(), *outcome->output);
  finish(answer);
}

void Lookup::start_over(const Interruption* interruption) {
  if (!compilation_) return;
  if (waiter_ && compilation_->had_slow_leader()) ++slow_leaders_;
  leave_compilation();
  if (interruption != nullptr) {
    // What has the time in it will not be stored, so no other node gains by waiting for it.
    if (interruption->cause == Interruption::Cause::needs_time) cluster_turn_.drop_reservation();
    if (const auto noted = attempts_.note(*interruption); !noted) return finish(noted.error());
  }
  advance();
}

void Lookup::leave_compilation() {
  waiter_.reset();
  if (const auto compilation = std::exchange(compilation_, nullptr)) compilation->leave(this);
}

Result<Answer> Lookup::make_answer(const ResolvedRequest& resolved, const Product& product, Served served) {
  const uint64_t log_bytes = resolved.plan.paths.restored_size(product.output->log);
  if (const auto held = questions_.hold(Holding::question, log_bytes); !held) return held.error();
  const Request& request = *resolved.request;
  Answer answer{product.key, served, product.output, resolved.plan.paths.restore_in(product.output->log),
                request.outputs};
  answer.is_check = request.is_check;
  if (refresh_.is_on()) answer.difference.emplace();
  if (answer.wanted.empty()) answer.wanted = {product.output->most_finished()};
  if (!resolved.device_arch.empty()) {
    answer.fitted_arch = request.arch;
    answer.log += resolved.toolkit->compiler().ptx_note(resolved.device_arch);
  }
  if (!request.trace) return answer;

  const TimePoint now = services_.clock.now();
  Timeline timeline;
  timeline.add("lookup", "", arrived_at_, compilation_ ? joined_at_ : now);
  if (waiter_) {
    timeline.add("wait for an equal request", "", joined_at_, now);
  } else if (compilation_) {
    timeline.add_all(compilation_->timeline());
  }
  answer.spans = timeline.since(arrived_at_);
  return answer;
}

void Lookup::stop_work() {
  resolver_->cancel();
  leave_compilation();
}

Stage Lookup::stage() const {
  if (!compilation_) return Stage::looking_up;
  if (waiter_) return Stage::joined;
  return compilation_->is_started() ? Stage::compiling : Stage::queued;
}

}  // namespace kcache::core
