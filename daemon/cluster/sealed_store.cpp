#include "daemon/cluster/sealed_store.hpp"

#include <algorithm>

#include "common/base/text.hpp"
#include "common/base/units.hpp"
#include "common/request/keys.hpp"

namespace kcache::core {
namespace {

constexpr size_t max_lists = 16;
// This limit bounds the time that a node waits for one entry.
constexpr size_t largest_entry = 64 * mebibyte;
// An offer means nothing without its reservation, so it is not renewed. It expires in case its node dies.
constexpr std::chrono::milliseconds offer_life = std::chrono::hours(1);

struct SharedList {
  uid_t owner = 0;
  std::string paths;
};

template <typename Archive>
void fields(Archive& archive, SharedList& list) {
  archive(list.owner, list.paths);
}

}  // namespace

RemoteStore::Names SealedStore::names_of(std::string_view kind, const Keys& keys) const {
  RemoteStore::Names names;
  for (const Digest& key : keys) names.push_back(cipher_.name(kind, key));
  return names;
}

std::string SealedStore::offer_name(const Digest& request, const std::string& holder) const {
  return cipher_.name("offer", Hasher().field("request", request).field("holder", holder).finish());
}

std::string SealedStore::seal(const std::string& name, std::string_view plain) {
  std::string sealed = cipher_.seal(name, plain);
  bytes_written += name.size() + sealed.size();
  return sealed;
}

std::optional<std::string> SealedStore::unseal(const std::string& name, const std::string& sealed) {
  bytes_read += sealed.size();
  auto plain = cipher_.unseal(name, sealed);
  if (!plain) ++rejected;
  return plain;
}

Result<> SealedStore::get_lists(const Keys& requests,
                                const Answer<std::shared_ptr<const ProbeLists>>& answer) {
  const auto names = names_of("lists", requests);
  return remote_->get_groups(names, [&](size_t index, const RemoteStore::Group& group) {
    auto lists = std::make_shared<ProbeLists>();
    for (const RemoteStore::Member& member : group) {
      if (lists->size() == max_lists) break;
      const auto record = unseal(names[index] + member.label, member.sealed);
      if (!record) continue;
      auto list = decode_record<SharedList>(*record);
      if (!list) continue;
      PathList paths(std::move(list->paths));
      lists->push_back({probe_list_key(paths), std::move(paths), {list->owner}});
    }
    answer(index, std::move(lists));
  });
}

Result<> SealedStore::get_entries(const Keys& keys, const Answer<std::shared_ptr<const Entry>>& answer) {
  const auto names = names_of("entry", keys);
  return remote_->get(names, [&](size_t index, const std::string& sealed) {
    const auto record = unseal(names[index], sealed);
    if (!record) return;
    if (auto entry = decode_entry(*record)) answer(index, std::make_shared<const Entry>(std::move(*entry)));
  });
}

Result<> SealedStore::put(const Entry& entry, uid_t owner) {
  if (entry.output->size() > largest_entry)
    return Error{ErrorCode::over_limit, "an entry over 64 MiB is not shared"};
  const std::string name = cipher_.name("entry", entry.key);
  if (auto written = remote_->put(name, seal(name, encode_entry(entry))); !written) return written;

  const std::string lists = cipher_.name("lists", entry.info.request);
  // The list's key is hashed with the request key, so that the back end cannot tell when different requests
  // have equal lists.
  const std::string label = cipher_.name(
      "list", Hasher().field("request", entry.info.request).field("list", entry.info.probe_list).finish());
  const std::string record = encode_record(SharedList{owner, entry.probes.packed()});
  return remote_->add_to_group(lists, {label, seal(lists + label, record)}, max_lists);
}

Result<size_t> SealedStore::count(const Keys& keys) {
  const auto are_there = remote_->has(names_of("entry", keys));
  if (!are_there) return are_there.error();
  return static_cast<size_t>(std::count(are_there->begin(), are_there->end(), true));
}

Result<uint64_t> SealedStore::remove_all(bool only_counts) {
  uint64_t count = 0;
  const auto listed = remote_->list(cipher_.prefix(), [&](const RemoteStore::Names& names) -> Result<> {
    RemoteStore::Names entries;
    RemoteStore::Names others;
    for (const std::string& name : names) (contains(name, ":entry:") ? entries : others).push_back(name);
    if (only_counts) {
      count += entries.size();
      return {};
    }
    if (const auto removed = remote_->remove(others); !removed) return removed.error();
    const auto removed = remote_->remove(entries);
    if (!removed) return removed.error();
    count += *removed;
    return {};
  });
  if (!listed) return listed.error();
  return count;
}

// Reservations only save work, so no back end has to compare values before it writes. As a result, a node
// that was frozen for longer than a reservation's life may renew or release that of its successor.
Result<std::vector<bool>> SealedStore::put_reservations(const Keys& requests, Condition condition) {
  std::vector<RemoteReservations::Value> values;
  for (const std::string& name : names_of("lease", requests)) values.push_back({name, seal(name, node_)});
  return remote_->reservations()->put_expiring(values, life_, condition);
}

Result<> SealedStore::reserve(const Keys& requests, const Answer<bool>& answer) {
  const auto taken = put_reservations(requests, Condition::if_absent);
  if (!taken) return taken.error();
  for (size_t index = 0; index < requests.size(); ++index) answer(index, (*taken)[index]);
  return {};
}

Result<> SealedStore::read_reservations(const Keys& requests, bool with_offers,
                                        const Answer<ReservationState>& answer) {
  const auto names = names_of("lease", requests);
  std::vector<ReservationState> states(names.size());
  std::vector<size_t> taken;
  RemoteStore::Names offers;
  auto read = remote_->get(names, [&](size_t index, const std::string& sealed) {
    const auto holder = unseal(names[index], sealed);
    if (!holder) return;
    states[index] = {*holder, sealed};
    taken.push_back(index);
    offers.push_back(offer_name(requests[index], *holder));
  });
  if (!read) return read;
  if (with_offers) {
    const auto are_open = remote_->has(offers);
    if (!are_open) return are_open.error();
    for (size_t at = 0; at < taken.size(); ++at) states[taken[at]].is_offered = (*are_open)[at];
  }
  for (size_t index = 0; index < states.size(); ++index) answer(index, std::move(states[index]));
  return {};
}

Result<SealedStore::Keys> SealedStore::still_held(const std::vector<Held>& held) {
  Keys own;
  Keys offered;
  for (const Held& one : held) (one.was_offered ? offered : own).push_back(one.request);
  if (offered.empty()) return own;
  const auto read = read_reservations(offered, false, [&](size_t index, const ReservationState& state) {
    if (state.holder == node_) own.push_back(offered[index]);
  });
  if (!read) return read.error();
  return own;
}

Result<> SealedStore::renew(const std::vector<Held>& held) {
  const auto own = still_held(held);
  if (!own) return own.error();
  if (const auto renewed = put_reservations(*own, Condition::if_present); !renewed) return renewed.error();
  return {};
}

Result<size_t> SealedStore::release(const Held& held) {
  const auto own = still_held({held});
  if (!own) return own.error();
  return remote_->remove(names_of("lease", *own));
}

Result<std::vector<bool>> SealedStore::offer(const Keys& requests) {
  std::vector<RemoteReservations::Value> offers;
  for (const Digest& request : requests) offers.push_back({offer_name(request, node_), ""});
  return remote_->reservations()->put_expiring(offers, offer_life, Condition::always);
}

Result<size_t> SealedStore::withdraw_offers(const Keys& requests) {
  RemoteStore::Names offers;
  for (const Digest& request : requests) offers.push_back(offer_name(request, node_));
  return remote_->remove(offers);
}

Result<bool> SealedStore::accept_offer(const Digest& request, const std::string& holder) {
  const auto removed = remote_->remove({offer_name(request, holder)});
  if (!removed) return removed.error();
  if (*removed == 0) return false;
  const auto replaced = put_reservations({request}, Condition::if_present);
  if (!replaced) return replaced.error();
  return static_cast<bool>(replaced->front());
}

}  // namespace kcache::core
