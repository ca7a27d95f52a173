#include "daemon/cluster/sealed_store.hpp"

#include "common/base/text.hpp"
#include "common/base/units.hpp"
#include "common/request/keys.hpp"

namespace kcache::core {
namespace {

constexpr size_t max_lists = 16;
// This limit bounds the time that a node waits for one entry.
constexpr size_t largest_entry = 64 * mebibyte;
constexpr std::chrono::minutes longest_purge(20);
// An offer means nothing without its reservation, so it is not renewed. It expires only in case its node
// dies.
constexpr std::chrono::milliseconds offer_life = std::chrono::hours(1);

struct SharedList {
  uid_t owner = 0;
  std::string paths;
};

template <typename Archive>
void fields(Archive& archive, SharedList& list) {
  archive(list.owner, list.paths);
}

Result<> without_reply(const Result<RedisReply>& reply) {
  if (!reply) return reply.error();
  return {};
}

Result<bool> is_one(const Result<RedisReply>& reply) {
  if (!reply) return reply.error();
  return reply->text == "1";
}

}  // namespace

Result<> SealedStore::probe(bool with_write) {
  if (auto answered = redis_.probe(); !answered) return answered;
  std::string name;
  {
    const Lock lock(mutex_);
    name = unanswered_name_;
  }
  Result<> read = without_reply(redis_.call({"EXISTS", name}));
  if (!read || !with_write) return read;
  Result<> written = without_reply(redis_.call({"HDEL", name, "no such field"}));
  if (!written && written.error().code != ErrorCode::io) return written;
  return {};
}

// A name that holds a value of another type has been tampered with. It reads as missing, and HSET replaces
// it.
Result<RedisReply> SealedStore::call(const Redis::Command& command) {
  for (const std::string_view word : command) bytes_written += word.size();
  auto reply = redis_.call(command);
  if (!reply && reply.error().code == ErrorCode::unreachable) {
    const Lock lock(mutex_);
    unanswered_name_ = command[1];
  }
  if (reply || !reply.error().message.starts_with("WRONGTYPE")) return reply;
  ++rejected;
  if (command.front() != "HSET") return RedisReply();
  const auto removed = redis_.call({"DEL", command[1]});
  if (!removed) return removed.error();
  return redis_.call(command);
}

std::optional<std::string> SealedStore::unseal(const std::string& name, const RedisReply& reply) {
  if (!reply.text) return std::nullopt;
  bytes_read += reply.text->size();
  auto plain = cipher_.unseal(name, *reply.text);
  if (!plain) ++rejected;
  return plain;
}

Result<ProbeLists> SealedStore::get_lists(const Digest& request) {
  const std::string name = cipher_.name("lists", request);
  const auto reply = call({"HGETALL", name});
  if (!reply) return reply.error();
  ProbeLists lists;
  for (size_t index = 0; index + 1 < reply->items.size() && lists.size() < max_lists; index += 2) {
    const auto record = unseal(name + reply->items[index].text.value_or(""), reply->items[index + 1]);
    if (!record) continue;
    auto list = decode_record<SharedList>(*record);
    if (!list) continue;
    PathList paths(std::move(list->paths));
    lists.push_back({probe_list_key(paths), std::move(paths), {list->owner}});
  }
  return lists;
}

Result<std::optional<Entry>> SealedStore::get_entry(const Digest& key) {
  const std::string name = cipher_.name("entry", key);
  const auto reply = call({"GET", name});
  if (!reply) return reply.error();
  const auto record = unseal(name, *reply);
  return record ? decode_entry(*record) : std::nullopt;
}

Result<> SealedStore::put(const Entry& entry, uid_t owner) {
  if (entry.output->size() > largest_entry)
    return Error{ErrorCode::over_limit, "an entry over 64 MiB is not shared"};
  const std::string name = cipher_.name("entry", entry.key);
  const auto set = call({"SET", name, cipher_.seal(name, encode_entry(entry, encode_output_for_cluster))});
  if (!set) return set.error();

  const std::string lists = cipher_.name("lists", entry.info.request);
  // The list's key is hashed with the request key, so that Redis cannot tell when different requests have
  // equal lists.
  const Digest list =
      Hasher().field("request", entry.info.request).field("list", entry.info.probe_list).finish();
  const std::string field = cipher_.name("list", list);
  const std::string sealed_list =
      cipher_.seal(lists + field, encode_record(SharedList{owner, entry.probes.packed()}));
  const auto is_new = is_one(call({"HSET", lists, field, sealed_list}));
  if (!is_new) return is_new.error();
  if (!*is_new || entry.probes.empty()) return {};

  // If the request now has too many lists, one other than the new one is removed.
  const auto all = call({"HKEYS", lists});
  if (!all) return all.error();
  if (all->items.size() <= max_lists) return {};
  const RedisReply& other = all->items[0].text == field ? all->items[1] : all->items[0];
  return without_reply(call({"HDEL", lists, other.text.value_or("")}));
}

// Reservations only save work, so they do not use Redis scripts. As a result, a node that was frozen for
// longer than a reservation's life may renew or drop the reservation of its successor.
Result<RedisReply> SealedStore::set_reservation(const Digest& request, std::string_view condition) {
  const std::string name = cipher_.name("lease", request);
  return call(
      {"SET", name, cipher_.seal(name, node_), "PX", std::to_string(reservation_life.count()), condition});
}

Result<bool> SealedStore::take_reservation(const Digest& request) {
  const auto reply = set_reservation(request, "NX");
  if (!reply) return reply.error();
  return reply->text.has_value();
}

Result<bool> SealedStore::still_holds(const Digest& request, bool was_offered) {
  if (!was_offered) return true;
  const auto state = read_reservation(request, false);
  if (!state) return state.error();
  return state->holder == node_;
}

Result<> SealedStore::renew_reservation(const Digest& request, bool was_offered) {
  const auto holds = still_holds(request, was_offered);
  if (!holds) return holds.error();
  if (!*holds) return {};
  return without_reply(set_reservation(request, "XX"));
}

Result<> SealedStore::drop_reservation(const Digest& request, bool was_offered) {
  const auto holds = still_holds(request, was_offered);
  if (!holds) return holds.error();
  if (!*holds) return {};
  return without_reply(call({"DEL", cipher_.name("lease", request)}));
}

Result<ReservationState> SealedStore::read_reservation(const Digest& request, bool with_offer) {
  const std::string name = cipher_.name("lease", request);
  const auto reply = call({"GET", name});
  if (!reply) return reply.error();
  const auto holder = unseal(name, *reply);
  if (!holder) return ReservationState();
  if (!with_offer) return ReservationState{*holder, *reply->text};
  const auto is_offered = is_one(call({"EXISTS", offer_name(request, *holder)}));
  if (!is_offered) return is_offered.error();
  return ReservationState{*holder, *reply->text, *is_offered};
}

std::string SealedStore::offer_name(const Digest& request, const std::string& holder) const {
  return cipher_.name("offer", Hasher().field("request", request).field("holder", holder).finish());
}

Result<> SealedStore::offer_reservation(const Digest& request) {
  return without_reply(
      call({"SET", offer_name(request, node_), "", "PX", std::to_string(offer_life.count())}));
}

Result<> SealedStore::withdraw_offer(const Digest& request) {
  return without_reply(call({"DEL", offer_name(request, node_)}));
}

Result<bool> SealedStore::accept_offer(const Digest& request, const std::string& holder) {
  auto is_first = is_one(call({"DEL", offer_name(request, holder)}));
  if (!is_first || !*is_first) return is_first;
  const auto reply = set_reservation(request, "XX");
  if (!reply) return reply.error();
  return reply->text.has_value();
}

Result<bool> SealedStore::has(const Digest& key) {
  return is_one(call({"EXISTS", cipher_.name("entry", key)}));
}

Result<bool> SealedStore::remove(const Digest& key) {
  return is_one(call({"DEL", cipher_.name("entry", key)}));
}

Result<uint64_t> SealedStore::remove_all(bool only_counts) {
  const auto nodes = redis_.primaries();
  if (!nodes) return nodes.error();
  const auto deadline = std::chrono::steady_clock::now() + longest_purge;
  uint64_t entries = 0;
  for (const RedisNode& node : *nodes) {
    for (std::string cursor = "0";;) {
      const auto page =
          redis_.call_at(node, {"SCAN", cursor, "MATCH", cipher_.prefix() + "*", "COUNT", "1000"});
      if (!page) return page.error();
      if (page->items.size() != 2 || std::chrono::steady_clock::now() > deadline)
        return Error{ErrorCode::io, "the keys of " + node.endpoint() + " were not done in time. Purge again"};
      for (const RedisReply& name : page->items[1].items) {
        const std::string text = name.text.value_or("");
        if (!only_counts) {
          const auto removed = is_one(call({"DEL", text}));
          if (!removed) return removed.error();
          if (!*removed) continue;
        }
        if (contains(text, ":entry:")) ++entries;
      }
      cursor = page->items[0].text.value_or("0");
      if (cursor == "0") break;
    }
  }
  return entries;
}

}  // namespace kcache::core
