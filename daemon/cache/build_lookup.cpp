#include "daemon/cache/build_lookup.hpp"

#include <algorithm>
#include <set>

#include "common/request/keys.hpp"
#include "daemon/cache/output_difference.hpp"
#include "daemon/store/labels.hpp"

namespace kcache::core {
namespace {

// A build that fails for everyone must not be tried by one client after another.
constexpr int max_awaited_builders = 2;

std::shared_ptr<const CompileOutput> no_files() {
  return std::make_shared<const CompileOutput>();
}

}  // namespace

Result<> BuildLookup::start(const BuildRequest& request) {
  if (auto accepted = questions_.on_build_request(); !accepted) return accepted;
  auto scoped = ScopedRequest::make(request, user_, services_.settings.supplied);
  if (!scoped) {
    finish(scoped.error());
    return {};
  }
  request_ = std::move(*scoped);
  likely_probes_ = request.likely_probes;
  refresh_.set_name(request.refresh);
  if (!request_.may_use_cluster) cluster_turn_.cancel();
  for (const Digest& scope : parts_.open_scopes) {
    if (scope != request_.scope && !refresh_.is_on() && request_.operation != Operation::put)
      open_keys_.push_back(ScopedRequest::key_in(scope, request));
  }
  if (request_.operation == Operation::list_labels) {
    list_labels();
    return {};
  }
  store_watch_.watch(services_.entries, request_.key);
  group_ = parts_.groups.join(request_.key);
  if (request_.operation == Operation::build) group_->members.join(as_member());
  advance();
  return {};
}

BuildLookup::Step BuildLookup::next_step() const {
  if (request_.replaces) return Step::build;
  // The last searches are kept for the result of the builder that this one waits for.
  if (store_watch_.wants_search(is_building(awaited_builder_.lock()) ? max_awaited_builders : 0))
    return Step::search_store;
  if (!open_keys_.empty()) return Step::search_open_scope;
  if (must_wait()) return Step::wait_for_builder;
  if (cluster_turn_.wants_search()) return Step::search_cluster;
  return request_.operation == Operation::get ? Step::miss : Step::build;
}

void BuildLookup::advance() {
  wait_ = Wait::none;
  switch (next_step()) {
    case Step::search_store:
      store_watch_.note_search();
      writes_before_search_ = group_->writes_ended;
      return search(own_tiers(), [this] { advance(); });
    case Step::search_open_scope: return search_open_scope();
    case Step::wait_for_builder: return wait_for_builder();
    case Step::search_cluster: return search_cluster();
    case Step::miss: return miss();
    case Step::build: return build();
  }
}

bool BuildLookup::is_building(const std::shared_ptr<BuildLookup>& member) const {
  return member && group_->members.leaders().contains(member.get()) &&
         member->cluster_turn_.is_live(services_.clock.now(), services_.settings.stall_timeout);
}

// Returns null if there is none that is worth waiting for.
std::shared_ptr<BuildLookup> BuildLookup::builder_to_await() const {
  if (auto awaited = awaited_builder_.lock(); is_building(awaited)) return awaited;
  if (builders_awaited_ == max_awaited_builders) return nullptr;
  for (const auto& [key, builder] : group_->members.leaders()) {
    if (!builder->variant_.differs_from(variant_) && is_building(builder)) return builder;
  }
  return nullptr;
}

bool BuildLookup::must_wait() const {
  if (request_.never_waits || has_waited_too_long()) return false;
  return builder_to_await() ||
         (builders_awaited_ < max_awaited_builders && group_->members.awaits_takeover());
}

void BuildLookup::wait_for_builder() {
  if (const auto builder = builder_to_await(); builder && builder != awaited_builder_.lock()) {
    awaited_builder_ = builder;
    ++builders_awaited_;
  }
  has_waited_ = true;
  wait_ = Wait::for_builder;
}

bool BuildLookup::has_waited_too_long() const {
  return services_.clock.now() - arrived_at_ >= services_.settings.compile_timeout;
}

void BuildLookup::on_group_changed(const std::shared_ptr<const Entry>& supplied) {
  if (wait_ == Wait::none) return;
  if (wait_ == Wait::for_write) return yield_to_write(awaited_write_);
  // A result without probes serves everyone, even if the store could not keep it.
  if (supplied && supplied->probes.empty() && !refresh_.is_on())
    return answer(supplied->key, supplied->output, Served::joined);
  if (wait_ == Wait::for_cluster) {
    if (!has_waited_too_long()) return;
    cluster_turn_.cancel();
  }
  advance();
}

// A bundle may have entries in the scope of its exporter's uid, which here may be another person's.
Tiers BuildLookup::own_tiers() const {
  const bool has_secret = request_.may_use_cluster;
  if (has_secret || std::ranges::count(parts_.open_scopes, request_.scope) > 0)
    return services_.local_tiers();
  return services_.local_tiers().first(1);
}

void BuildLookup::search(Tiers tiers, std::function<void()> on_miss) {
  if (!request_.label.empty()) return search_for_label(tiers, std::move(on_miss));
  auto done = [this, on_miss = std::move(on_miss)](const EntrySearch::Hit* hit) {
    if (hit != nullptr) return on_hit(*hit);
    // The search is dropped, so that its lists are not held while the client builds.
    last_search_ = std::exchange(search_, nullptr)->variant();
    end_search(on_miss);
  };
  const auto accepts = [this](const auto& hit, const auto&) { return refresh_.accepts(hit.key, hit.found); };
  // The members of a scope trust each other.
  EntrySearch::Query query{
      request_.key, user_, exact_paths_, accepts, /*file_times=*/false, /*trusts_other_users=*/true};
  start_search(tiers, std::move(query), std::move(done));
}

void BuildLookup::search_for_label(Tiers tiers, std::function<void()> on_miss) {
  if (tiers.empty()) return on_miss();
  const Digest key = request_.labelled_result_key(request_.key);
  auto take = [this, tiers, key, on_miss = std::move(on_miss)](const Tier::Found& found) {
    if (found.output && refresh_.accepts(key, found)) return on_hit({key, found});
    search_for_label(tiers.subspan(1), on_miss);
  };
  tiers.front()->get_result(key, if_open(std::move(take)));
}

// Such a hit is no entry of this request's scope, so the cluster is not told of it.
void BuildLookup::search_open_scope() {
  const Digest request = open_keys_.back();
  open_keys_.pop_back();
  const auto take = [this](const Digest& key, const Tier::Found& found) {
    if (found.output) return answer(key, found.output, Served::hit);
    search_.reset();
    advance();
  };
  if (!request_.label.empty()) {
    const Digest key = request_.labelled_result_key(request);
    return bundle_tiers().front()->get_result(key, if_open(std::bind_front(take, key)));
  }
  start_search(
      bundle_tiers(), {request, user_, exact_paths_, [](const auto&, const auto&) { return true; }},
      [take](const EntrySearch::Hit* hit) { hit != nullptr ? take(hit->key, hit->found) : take({}, {}); });
}

// Before a key has any entry, only the likely probes can show that two clients have different files.
void BuildLookup::end_search(const std::function<void()>& on_miss) {
  if (const PathList likely = std::exchange(likely_probes_, {}); !likely.empty()) {
    auto note = [this, list = probe_list_key(likely), on_miss](const auto& observations) {
      const ProbeOutcomes seen(/*file_times=*/false, observations);
      at_likely_probes_.note(list, result_key(request_.key, list, seen.outcomes()));
      end_search(on_miss);
    };
    return questions_.observe(exact_paths_, likely, if_open(std::move(note)));
  }
  last_search_.note_all(at_likely_probes_);
  variant_.note_all(last_search_);
  on_miss();
}

void BuildLookup::on_hit(const EntrySearch::Hit& hit) {
  if (services_.cluster != nullptr && request_.may_use_cluster) {
    services_.cluster->note_use({request_.key, hit.key, hit.found.output->size(), user_, request_.scope,
                                 request_.tool, !request_.label.empty()});
    if (hit.found.entry) services_.cluster->note_hit(user_, request_.tool);
  }
  if (!hit.found.entry) return answer(hit.key, hit.found.output, has_waited_ ? Served::joined : Served::hit);
  // A copy would overwrite the entry that a client has supplied since the store was searched.
  if (group_->writes_begun != writes_before_search_) {
    ++services_.counters.cluster_hits;
    return answer(hit.key, hit.found.output, Served::hit);
  }
  cluster_turn_.after_hit(
      services_.store, [entry = hit.found.entry] { return *entry; }, user_,
      [this, hit] { answer(hit.key, hit.found.output, Served::hit); });
}

void BuildLookup::search_cluster() {
  const auto patience = services_.cluster->patience(user_, request_.tool, {request_.key});
  // The get before a put has just missed.
  if (request_.operation == Operation::put && cluster_turn_.skips_turn(patience))
    return after_cluster_miss(patience);
  if (!refresh_.is_on() && cluster_turn_.skips_search(patience)) return race_cluster({request_.key});
  search(services_.cluster_tiers(), [this, patience] { after_cluster_miss(patience); });
}

// The client's build cannot be broken off, whatever the cluster turns out to have.
void BuildLookup::race_cluster(std::vector<Digest> unsearched) {
  cluster_turn_.go_ahead(request_.key, last_search_, std::move(unsearched), [] {});
  advance();
}

void BuildLookup::after_cluster_miss(SharedTier::Patience patience) {
  // The miss has been counted for the get that came before.
  if (request_.operation == Operation::put) {
    cluster_turn_.cancel();
    return advance();
  }
  if (request_.never_waits || refresh_.is_on() || has_waited_too_long()) {
    cluster_turn_.give_up();
    return advance();
  }
  if (cluster_turn_.skips_turn(patience)) return race_cluster({});
  wait_ = Wait::for_cluster;
  cluster_turn_.after_miss(request_.key, last_search_, then_advance());
}

// All tiers are asked, as each may have labels that the others lack.
void BuildLookup::list_labels() {
  std::vector<std::pair<Tier*, Digest>> places;
  for (Tier* tier : cluster_turn_.wants_search() ? Tiers(services_.tiers) : own_tiers())
    places.emplace_back(tier, request_.key);
  for (const Digest& key : open_keys_) places.emplace_back(bundle_tiers().front(), key);
  const auto labels = std::make_shared<std::set<std::string>>();
  const auto unanswered = std::make_shared<size_t>(2 * places.size());
  for (const auto& [tier, key] : places) {
    for (const bool has_label : {false, true}) {
      auto add = [this, labels, unanswered, has_label](const auto& lists) {
        for (const ProbeList& list : *lists) labels->insert(has_label ? label_in(list.paths) : "");
        if (--*unanswered > 0) return;
        answer({}, no_files(), labels->empty() ? Served::missed : Served::hit,
               {labels->begin(), labels->end()});
      };
      tier->get_lists(has_label ? labelled_request_key(key) : key, if_open(std::move(add)));
    }
  }
}

// The client may put its result under another label, which would leave the old entry to be served again.
void BuildLookup::miss() {
  refresh_.remove_old();
  answer({}, no_files(), Served::missed);
}

void BuildLookup::build() {
  // This comes first, because a build that fails now shows that the old entry must not be served again.
  refresh_.remove_old();
  if (request_.operation == Operation::build) group_->members.lead(as_member());
  const Settings& settings = services_.settings;
  // A client may miss a few signs of life before it counts as stalled.
  const auto period = std::max(settings.stall_timeout / 6, std::chrono::milliseconds(1));
  questions_.give_lease({period, max_supplied_size(settings), settings.max_file_size},
                        if_open(std::bind_front(&BuildLookup::on_supply, this)));
}

void BuildLookup::on_supply(Supply supply) {
  const Settings& settings = services_.settings;
  if (supply.observations.size() > settings.max_probes)
    return finish(over_limit("the result's number of probes", settings, &Settings::max_probes));
  if (const uint64_t size = supply.files.size() + supply.probes.packed().size();
      size > max_supplied_size(settings))
    return finish(too_large_to_supply(size, max_supplied_size(settings)));
  auto check = [request = request_, supply = std::move(supply), old = refresh_.old_output()]() mutable {
    Result<Entry> entry = make_supplied_entry(request, std::move(supply));
    std::string difference = entry && old ? output_difference(*old, *entry->output) : "";
    return std::pair(std::move(entry), std::move(difference));
  };
  const auto take = [this](auto checked) { store(std::move(checked.first), std::move(checked.second)); };
  run_off_loop(parts_.background, parts_.loop, std::move(check), if_open(take));
}

void BuildLookup::store(Result<Entry> entry, std::string difference) {
  difference_ = std::move(difference);
  if (!entry) return finish(entry.error());
  uint64_t& last_write = group_->last_writes[entry->key];
  const bool keeps_earlier = request_.operation == Operation::put && !request_.replaces && !refresh_.is_on();
  if (keeps_earlier && last_write > writes_before_search_) return yield_to_write(entry->key);
  last_write = ++group_->writes_begun;
  // The client may leave meanwhile, and with it the lookup's hold on the group.
  services_.entries.put(
      [entry = std::move(*entry)]() mutable { return std::move(entry); }, user_, request_.may_use_cluster,
      [self = as_member(), group = group_](const auto& stored) { self->on_stored(stored, group); });
}

// Another client has supplied the entry since this put searched for it, so that one stays. The answer waits
// until it is written, as the client may get it next.
void BuildLookup::yield_to_write(const Digest& key) {
  if (group_->writes_ended >= group_->last_writes.at(key)) return answer(key, no_files(), Served::hit);
  awaited_write_ = key;
  if (std::exchange(wait_, Wait::for_write) == Wait::none) group_->members.join(as_member());
}

void BuildLookup::on_stored(const LocalTier::Stored& stored, const std::shared_ptr<BuildGroup>& group) {
  ++group->writes_ended;
  if (stored.is_kept) refresh_.note_new(stored.entry->key);
  parts_.groups.notify(group, stored.entry);
  if (has_ended()) return;
  if (request_.operation == Operation::build)
    return answer(stored.entry->key, stored.entry->output, Served::compiled);
  if (stored.is_kept) return answer(stored.entry->key, no_files(), Served::stored);
  finish(Error{ErrorCode::busy, "the daemon cannot write to its store. \"cachectl status\" says why"});
}

void BuildLookup::answer(const Digest& key, std::shared_ptr<const CompileOutput> output, Served served,
                         std::vector<std::string> labels) {
  // What is counted is the get before a put, and the gets after a list of labels.
  const bool is_put = request_.operation == Operation::put;
  Answer made{key, served, is_put ? no_files() : std::move(output), "", {}};
  if (!is_put && labels.empty()) made.account = Account::of_supplied(user_, request_.scope, request_.tool);
  if (refresh_.is_on()) made.difference = difference_;
  made.labels = std::move(labels);
  finish(made);
}

void BuildLookup::stop_work() {
  wait_ = Wait::none;
  if (const auto group = std::exchange(group_, nullptr)) group->members.leave(this);
}

Stage BuildLookup::stage() const {
  if (wait_ != Wait::none) return Stage::joined;
  return questions_.awaits_supply() ? Stage::compiling : Stage::looking_up;
}

std::shared_ptr<BuildGroup> BuildGroups::join(const Digest& request) {
  std::weak_ptr<BuildGroup>& known = groups_[request];
  auto group = known.lock();
  if (!group) known = group = std::make_shared<BuildGroup>();
  return group;
}

void BuildGroups::notify(std::shared_ptr<BuildGroup> group, std::shared_ptr<const Entry> supplied) {
  loop_.post([group = std::move(group), supplied = std::move(supplied)] {
    group->members.wake(&BuildLookup::on_group_changed, supplied);
  });
}

void BuildGroups::tick() {
  std::erase_if(groups_, [](const auto& known) { return known.second.expired(); });
  for (const auto& [request, group] : groups_) notify(group.lock());
}

size_t BuildGroups::waiters() const {
  size_t count = 0;
  for (const auto& [request, known] : groups_) {
    const auto group = known.lock();
    if (group && (!group->members.leaders().empty() || group->members.awaits_takeover()))
      count += group->members.waiters().size();
  }
  return count;
}

}  // namespace kcache::core
