#include "daemon/cluster/sealed_store.hpp"

#include <algorithm>

#include "common/base/text.hpp"
#include "common/base/units.hpp"
#include "common/request/keys.hpp"
#include "daemon/store/labels.hpp"

namespace kcache::core {
namespace {

constexpr size_t max_lists = 16;
// A label's list is short, and no client is asked about it. Each node that saves a kept folder adds one.
constexpr size_t max_labels = 8192;
// The newest labels stay however old they are, and the others for an hour.
constexpr size_t lasting_labels = 512;
constexpr uint64_t shortest_label_seconds = 3600;
// Looking for old labels takes a call, so about one new label in so many leads to that.
constexpr size_t labels_per_look = 16;
constexpr uint64_t part_bytes = 16 * mebibyte;
// A server may hold all the answers of a call in memory.
constexpr size_t parts_per_call = 4;
// A whole entry starts with its key, and so never with this.
constexpr std::string_view head_mark = "kcache: this entry is stored in parts\n";
// An offer means nothing without its reservation, so it is not renewed. It expires in case its node dies.
constexpr std::chrono::milliseconds offer_life = std::chrono::hours(1);

struct SharedList {
  uid_t owner = 0;
  std::string paths;
  // Only the list of a label has this in its stored form.
  uint64_t written_unix_seconds = 0;

  void fields(auto& archive) {
    archive(owner, paths);
    if (paths.starts_with(label_probe_prefix)) archive(written_unix_seconds);
  }
};

struct Head {
  Digest id;
  uint64_t bytes = 0;

  void fields(auto& archive) { archive(id, bytes); }
};

// Returns a head of no bytes if the record is none.
Head head_in(std::string_view record) {
  if (!record.starts_with(head_mark)) return {};
  return decode_record<Head>(record.substr(head_mark.size())).value_or(Head());
}

size_t limit_beside(const PathList& probes) {
  return label_in(probes).empty() ? max_lists : max_labels;
}

}  // namespace

RemoteStore::Names SealedStore::names_of(std::string_view kind, const Keys& keys) const {
  RemoteStore::Names names;
  for (const Digest& key : keys) names.push_back(cipher_.name(kind, key));
  return names;
}

RemoteStore::Names SealedStore::part_names(std::string_view head) const {
  const auto [id, bytes] = head_in(head);
  RemoteStore::Names names;
  for (uint64_t start = 0; start < bytes; start += part_bytes)
    names.push_back(cipher_.name("part", Hasher().field("id", id).field("start", start).finish()));
  return names;
}

std::string SealedStore::reservation_name(const Digest& request) const {
  return cipher_.name("lease", Hasher().field("reservation", request).finish());
}

std::string SealedStore::offer_name(const Digest& request, const std::string& holder) const {
  return cipher_.name("offer", Hasher().field("request", request).field("holder", holder).finish());
}

std::string SealedStore::seal(const std::string& name, std::string_view plain) {
  std::string sealed = cipher_.seal(name, plain);
  bytes_written += name.size() + sealed.size();
  return sealed;
}

std::optional<std::string> SealedStore::unseal(const std::string& name, std::string_view sealed) {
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
      if (!lists->empty() && lists->size() >= limit_beside(lists->front().paths)) break;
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
  const auto decode = [&](size_t index, std::string_view record) {
    if (auto entry = decode_entry(record)) answer(index, std::make_shared<const Entry>(std::move(*entry)));
  };
  const auto names = names_of("entry", keys);
  std::vector<std::pair<size_t, std::string>> heads;
  auto read = remote_->get(names, [&](size_t index, const std::string& sealed) {
    const auto record = unseal(names[index], sealed);
    if (!record) return;
    if (!record->starts_with(head_mark)) return decode(index, *record);
    heads.emplace_back(index, *record);
  });
  for (const auto& [index, head] : heads) {
    const auto record = get_parts(head);
    if (!record) return record.error();
    decode(index, *record);
  }
  return read;
}

// Returns no bytes if a part is missing.
Result<std::string> SealedStore::get_parts(std::string_view head) {
  const auto names = part_names(head);
  std::string record;
  for (size_t first = 0; first < names.size(); first += parts_per_call) {
    const RemoteStore::Names some(names.data() + first,
                                  names.data() + std::min(first + parts_per_call, names.size()));
    std::vector<std::string> parts(some.size());
    const auto read = remote_->get(some, [&](size_t index, const std::string& sealed) {
      parts[index] = unseal(some[index], sealed).value_or("");
    });
    if (!read) return read.error();
    for (const std::string& part : parts) {
      if (part.empty()) return std::string();
      record += part;
    }
  }
  return record;
}

// Returns the head. Each upload has parts of its own, so two nodes that publish one entry cannot mix theirs.
Result<std::string> SealedStore::put_parts(std::string_view record) {
  const std::string head =
      std::string(head_mark) + encode_record(Head{content_digest(random_bytes(Digest::size)), record.size()});
  for (const std::string& name : part_names(head)) {
    const std::string_view part = record.substr(0, part_bytes);
    if (const auto written = remote_->put(name, seal(name, part)); !written) return written.error();
    record.remove_prefix(part.size());
  }
  return head;
}

Result<> SealedStore::put(const Entry& entry, uid_t owner, WallTime now) {
  const uint64_t size = entry.output->size();
  if (size > remote_->capacity() / 2)
    return Error{ErrorCode::over_limit,
                 "an entry of " + format_size(size) + " is more than half of cluster-max-size"};
  Result<std::string> record = encode_entry(entry);
  if (size > largest_whole_entry) record = put_parts(*record);
  if (!record) return record.error();
  const std::string name = cipher_.name("entry", entry.key);
  if (auto written = remote_->put(name, seal(name, *record)); !written) return written;

  const std::string lists = cipher_.name("lists", entry.info.request);
  // The list's key is hashed with the request key, so that the back end cannot tell when different requests
  // have equal lists.
  const std::string label = cipher_.name(
      "list", Hasher().field("request", entry.info.request).field("list", entry.info.probe_list).finish());
  const auto seconds = static_cast<uint64_t>(std::chrono::system_clock::to_time_t(now));
  const std::string list = encode_record(SharedList{owner, entry.probes.packed(), seconds});
  auto added = remote_->add_to_group(lists, {label, seal(lists + label, list)}, limit_beside(entry.probes));
  // The entry is there even if this fails.
  if (added && !label_in(entry.probes).empty() && DigestHash()(entry.key) % labels_per_look == 0)
    static_cast<void>(drop_old_labels(lists, seconds));
  return added;
}

Result<> SealedStore::drop_old_labels(const std::string& lists, uint64_t now_seconds) {
  std::vector<std::pair<uint64_t, std::string>> by_time;
  auto read = remote_->get_groups({lists}, [&](size_t /*index*/, const RemoteStore::Group& group) {
    if (group.size() <= lasting_labels) return;
    for (const auto& [label, sealed] : group) {
      const auto list = decode_record<SharedList>(unseal(lists + label, sealed).value_or(""));
      by_time.emplace_back(list ? list->written_unix_seconds : 0, label);
    }
  });
  std::ranges::sort(by_time);
  RemoteStore::Names old;
  for (size_t index = 0; index + lasting_labels < by_time.size(); ++index) {
    if (by_time[index].first + shortest_label_seconds < now_seconds) old.push_back(by_time[index].second);
  }
  return old.empty() ? read : remote_->remove_from_group(lists, old);
}

Result<std::vector<bool>> SealedStore::keep(const std::vector<UsedEntry>& entries) {
  RemoteStore::Names names;
  for (const UsedEntry& used : entries) {
    names.push_back(cipher_.name("entry", used.key));
    names.push_back(cipher_.name("lists", used.request));
  }
  const auto are_there = remote_->keep(names);
  if (!are_there) return are_there.error();
  std::vector<bool> are_whole;
  for (const UsedEntry& used : entries) {
    const size_t first = 2 * are_whole.size();
    Result<bool> is_whole = (*are_there)[first] && (*are_there)[first + 1];
    if (*is_whole && used.bytes > largest_whole_entry) is_whole = keep_parts(used.key);
    if (!is_whole) return is_whole.error();
    are_whole.push_back(*is_whole);
  }
  return are_whole;
}

Result<bool> SealedStore::keep_parts(const Digest& key) {
  const std::string name = cipher_.name("entry", key);
  RemoteStore::Names parts;
  const auto read = remote_->get({name}, [&](size_t /*index*/, const std::string& sealed) {
    parts = part_names(unseal(name, sealed).value_or(""));
  });
  if (!read) return read.error();
  const auto are_there = remote_->keep(parts);
  if (!are_there) return are_there.error();
  return !parts.empty() && std::count(are_there->begin(), are_there->end(), false) == 0;
}

Result<> SealedStore::get_values(std::string_view kind, const Keys& keys, const Answer<std::string>& answer) {
  const auto names = names_of(kind, keys);
  return remote_->get(names, [&](size_t index, const std::string& sealed) {
    if (auto plain = unseal(names[index], sealed)) answer(index, std::move(*plain));
  });
}

Result<> SealedStore::put_value(std::string_view kind, const Digest& key, std::string_view plain) {
  const std::string name = cipher_.name(kind, key);
  return remote_->put(name, seal(name, plain));
}

Result<Trail> SealedStore::get_trail(const Digest& request) {
  Trail next;
  const auto read = get_values("next", {request}, [&](size_t /*index*/, const std::string& record) {
    next = decode_record<Trail>(record).value_or(Trail());
  });
  if (!read) return read.error();
  return next;
}

Result<> SealedStore::put_trail(const Digest& request, const Trail& next) {
  return put_value("next", request, encode_record(next));
}

Result<size_t> SealedStore::remove(const Keys& keys) {
  auto removed = remote_->remove(names_of("entry", keys));
  ++removals;
  return removed;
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
  if (!only_counts) ++removals;
  if (!listed) return listed.error();
  return count;
}

// `from` is the node that must hold them now, if any.
Result<std::vector<bool>> SealedStore::take_reservations(const Keys& requests,
                                                         const std::optional<std::string>& from) {
  std::vector<RemoteReservations::Change> changes;
  for (const Digest& request : requests) {
    const std::string name = reservation_name(request);
    changes.push_back({name, from, node_ + seal(name, node_)});
  }
  return remote_->reservations()->exchange(changes, life_);
}

Result<> SealedStore::reserve(const Keys& requests, const Answer<bool>& answer) {
  const auto taken = take_reservations(requests, std::nullopt);
  if (!taken) return taken.error();
  for (size_t index = 0; index < requests.size(); ++index) answer(index, (*taken)[index]);
  return {};
}

Result<> SealedStore::read_reservations(const Keys& requests, bool with_offers,
                                        const Answer<ReservationState>& answer) {
  RemoteStore::Names names;
  for (const Digest& request : requests) names.push_back(reservation_name(request));
  std::vector<ReservationState> states(names.size());
  std::vector<size_t> taken;
  RemoteStore::Names offers;
  auto read = remote_->reservations()->get_expiring(names, [&](size_t index, const std::string& value) {
    const auto holder = unseal(names[index], value.substr(std::min(node_.size(), value.size())));
    if (!holder) return;
    states[index] = {*holder, value.substr(node_.size())};
    taken.push_back(index);
    offers.push_back(offer_name(requests[index], *holder));
  });
  if (read && with_offers) {
    read = remote_->reservations()->get_expiring(
        offers, [&](size_t at, const std::string& /*value*/) { states[taken[at]].is_offered = true; });
  }
  if (!read) return read;
  for (size_t index = 0; index < states.size(); ++index) answer(index, std::move(states[index]));
  return {};
}

Result<std::vector<bool>> SealedStore::renew(const Keys& requests) {
  return take_reservations(requests, node_);
}

Result<std::vector<bool>> SealedStore::release(const Digest& request) {
  return remote_->reservations()->exchange({{reservation_name(request), node_, std::nullopt}}, life_);
}

Result<std::vector<bool>> SealedStore::offer(const Keys& requests) {
  std::vector<RemoteReservations::Change> offers;
  for (const Digest& request : requests) offers.push_back({offer_name(request, node_), std::nullopt, ""});
  return remote_->reservations()->exchange(offers, offer_life);
}

Result<std::vector<bool>> SealedStore::withdraw_offers(const Keys& requests) {
  std::vector<RemoteReservations::Change> offers;
  for (const Digest& request : requests) offers.push_back({offer_name(request, node_), "", std::nullopt});
  return remote_->reservations()->exchange(offers, offer_life);
}

Result<bool> SealedStore::accept_offer(const Digest& request, const std::string& holder) {
  auto made = remote_->reservations()->exchange({{offer_name(request, holder), "", std::nullopt}}, life_);
  if (made && made->front()) made = take_reservations({request}, holder);
  if (!made) return made.error();
  return static_cast<bool>(made->front());
}

}  // namespace kcache::core
