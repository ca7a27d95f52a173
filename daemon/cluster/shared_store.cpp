#include "daemon/cluster/shared_store.hpp"

#include "common/keys.hpp"
#include "common/text.hpp"
#include "common/units.hpp"

namespace kcache::core {
namespace {

constexpr size_t most_lists = 16;
// It bounds the wait for one.
constexpr size_t largest_entry = 64 * mebibyte;

struct SharedList {
  uid_t owner = 0;
  std::string paths;
};

template <typename Archive>
void fields(Archive& archive, SharedList& list) {
  archive(list.owner, list.paths);
}

Result<> done(const Result<RedisReply>& reply) {
  return reply ? Result<>() : reply.error();
}

Result<bool> is_one(const Result<RedisReply>& reply) {
  return reply ? Result<bool>(reply->text == "1") : reply.error();
}

}  // namespace

Result<> SharedStore::probe(bool with_write) {
  if (auto answered = redis_.probe(); !answered) return answered;
  std::unique_lock lock(mutex_);
  const std::string name = suspect_;
  lock.unlock();
  if (auto read = done(redis_.call({"EXISTS", name})); !read || !with_write) return read;
  const Result<> written = done(redis_.call({"HDEL", name, "no such field"}));
  return written || written.error().code == ErrorCode::io ? Result<>() : written;
}

// A name that holds a value of another type has been tampered with.
Result<RedisReply> SharedStore::call(const Redis::Command& command) {
  for (const std::string_view word : command) bytes_written += word.size();
  auto reply = redis_.call(command);
  if (!reply && reply.error().code == ErrorCode::unreachable) {
    const std::lock_guard lock(mutex_);
    suspect_ = command[1];
  }
  if (reply || !reply.error().message.starts_with("WRONGTYPE")) return reply;
  ++rejected;
  if (command.front() != "HSET") return RedisReply();
  const auto removed = redis_.call({"DEL", command[1]});
  return removed ? redis_.call(command) : removed;
}

std::optional<std::string> SharedStore::unseal(const std::string& name, const RedisReply& reply) {
  if (!reply.text) return std::nullopt;
  bytes_read += reply.text->size();
  auto plain = vault_.unseal(name, *reply.text);
  if (!plain) ++rejected;
  return plain;
}

Result<ProbeLists> SharedStore::get_lists(const Digest& request) {
  const std::string name = vault_.name("lists", request);
  const auto reply = call({"HGETALL", name});
  if (!reply) return reply.error();
  ProbeLists lists;
  for (size_t index = 0; index + 1 < reply->items.size() && lists.size() < most_lists; index += 2) {
    const auto record = unseal(name + reply->items[index].text.value_or(""), reply->items[index + 1]);
    auto list = record ? decode_record<SharedList>(*record) : std::nullopt;
    if (!list) continue;
    PathList paths(std::move(list->paths));
    lists.push_back({probe_list_key(paths), std::move(paths), {list->owner}});
  }
  return lists;
}

Result<std::optional<Entry>> SharedStore::get_entry(const Digest& key) {
  const std::string name = vault_.name("entry", key);
  const auto reply = call({"GET", name});
  if (!reply) return reply.error();
  const auto record = unseal(name, *reply);
  return record ? decode_entry(*record) : std::nullopt;
}

Result<> SharedStore::put(const Entry& entry, uid_t owner) {
  if (entry.output->size() > largest_entry)
    return Error{ErrorCode::over_limit, "an entry over 64 MiB is not shared"};
  const std::string name = vault_.name("entry", entry.key);
  if (auto set = done(call({"SET", name, vault_.seal(name, encode_entry(entry))})); !set) return set;

  const std::string lists = vault_.name("lists", entry.info.request);
  // Mixed with the request, so that equal lists of different requests do not show as equal.
  const Digest list =
      Hasher().field("request", entry.info.request).field("list", entry.info.probe_list).finish();
  const std::string field = vault_.name("list", list);
  const auto added =
      is_one(call({"HSET", lists, field,
                   vault_.seal(lists + field, encode_record(SharedList{owner, entry.probes.packed()}))}));
  if (!added || !*added || entry.probes.empty()) return added ? Result<>() : added.error();
  const auto all = call({"HKEYS", lists});
  if (!all || all->items.size() <= most_lists) return done(all);
  const RedisReply& other = all->items[all->items[0].text == field ? 1 : 0];
  return done(call({"HDEL", lists, other.text.value_or("")}));
}

// Leases only save work. So they do without scripts, at the price that a node which was frozen for
// longer than a lease's life may renew or drop its successor's.
Result<RedisReply> SharedStore::set_lease(const Digest& request, std::string_view condition) {
  const std::string name = vault_.name("lease", request);
  return call({"SET", name, vault_.seal(name, node_), "PX", std::to_string(lease_life.count()), condition});
}

Result<bool> SharedStore::take_lease(const Digest& request) {
  const auto reply = set_lease(request, "NX");
  return reply ? Result<bool>(reply->text.has_value()) : reply.error();
}

Result<> SharedStore::renew_lease(const Digest& request) {
  return done(set_lease(request, "XX"));
}

Result<> SharedStore::drop_lease(const Digest& request) {
  return done(call({"DEL", vault_.name("lease", request)}));
}

Result<SharedStore::LeaseState> SharedStore::read_lease(const Digest& request) {
  const std::string name = vault_.name("lease", request);
  const auto reply = call({"GET", name});
  if (!reply) return reply.error();
  const auto holder = unseal(name, *reply);
  return holder ? LeaseState{*holder, *reply->text} : LeaseState();
}

Result<bool> SharedStore::has(const Digest& key) {
  return is_one(call({"EXISTS", vault_.name("entry", key)}));
}

Result<bool> SharedStore::remove(const Digest& key) {
  return is_one(call({"DEL", vault_.name("entry", key)}));
}

Result<uint64_t> SharedStore::remove_all(bool only_counts) {
  const auto nodes = redis_.primaries();
  if (!nodes) return nodes.error();
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(20);
  uint64_t entries = 0;
  for (const std::string& node : *nodes) {
    for (std::string cursor = "0";;) {
      const auto page =
          redis_.call_at(node, {"SCAN", cursor, "MATCH", vault_.prefix() + "*", "COUNT", "1000"});
      if (!page) return page.error();
      if (page->items.size() != 2 || std::chrono::steady_clock::now() > deadline)
        return Error{ErrorCode::io, "the keys of " + node + " were not done in time. Purge again"};
      for (const RedisReply& name : page->items[1].items) {
        const auto removed = only_counts ? Result<bool>(true) : is_one(call({"DEL", name.text.value_or("")}));
        if (!removed) return removed.error();
        entries += *removed && contains(name.text.value_or(""), ":entry:") ? 1 : 0;
      }
      cursor = page->items[0].text.value_or("0");
      if (cursor == "0") break;
    }
  }
  return entries;
}

}  // namespace kcache::core
