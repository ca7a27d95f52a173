#include "daemon/cluster/redis/redis_store.hpp"

#include "common/base/text.hpp"
#include "common/os/descriptor.hpp"
#include "daemon/cluster/tls/tls_context.hpp"

namespace kcache::core {
namespace {

constexpr std::chrono::minutes longest_listing(20);

// The arguments are the expected start of the value, and then a new value and its life, if there is one.
constexpr std::string_view exchange_script = R"(
local held = redis.pcall('GET', KEYS[1])
if type(held) ~= 'string' or held:sub(1, #ARGV[1]) ~= ARGV[1] then return 0 end
if ARGV[2] then redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) else redis.call('DEL', KEYS[1]) end
return 1)";

std::vector<RedisCommand> for_each_name(std::string_view verb, const RemoteStore::Names& names) {
  std::vector<RedisCommand> commands;
  for (const std::string& name : names) commands.push_back({verb, name});
  return commands;
}

}  // namespace

Result<std::unique_ptr<RemoteStore>> RedisStore::open(const Settings& settings) {
  auto address = RedisAddress::parse(settings.cluster);
  if (!address) return address.error();
  if (!address->user.empty() && settings.cluster_password.empty())
    return Error{ErrorCode::invalid_argument,
                 "cluster has a user in it, and so needs the file cluster-password"};
  if (!settings.cluster_password.empty()) {
    const auto text = read_file(settings.cluster_password);
    if (!text) return text.error();
    address->password = without_byte_order_mark(text->substr(0, text->find_last_not_of("\r\n") + 1));
    if (address->password.empty())
      return Error{ErrorCode::invalid_argument,
                   "the password file " + settings.cluster_password + " is empty"};
  }
  if (address->uses_tls) {
    auto tls = TlsContext::open(settings.cluster_ca);
    if (!tls) return tls.error();
    address->tls = std::make_shared<const TlsContext>(std::move(*tls));
  } else if (!settings.cluster_ca.empty()) {
    return Error{ErrorCode::invalid_argument,
                 "cluster-ca is set, but redis:// does not use TLS. Write rediss://, or remove cluster-ca"};
  }
  return {
      std::make_unique<RedisStore>(std::move(*address), settings.cluster_timeout, settings.cluster_expiry)};
}

Result<> RedisStore::call(const std::vector<RedisCommand>& commands, const Found<RedisReply>& take) {
  Result<> outcome;
  redis_.call_all(commands, [&](size_t index, Result<RedisReply> reply) {
    if (!reply && reply.error().message.starts_with("WRONGTYPE")) reply = RedisReply{"", {}};
    if (reply) {
      if (take) take(index, *reply);
    } else if (reply.error().code == ErrorCode::unreachable) {
      outcome = reply.error();
      const Lock lock(mutex_);
      unanswered_name_ = key_of(commands[index]);
    } else if (outcome) {
      outcome = reply.error();
    }
  });
  return outcome;
}

Result<> RedisStore::get(const Names& names, const Found<std::string>& found) {
  return call(for_each_name("GET", names), [&](size_t index, const RedisReply& reply) {
    if (reply.text) found(index, *reply.text);
  });
}

Result<> RedisStore::put(const std::string& name, std::string_view sealed) {
  return call({{"SET", name, sealed, "PX", expiry_}});
}

Result<size_t> RedisStore::remove(const Names& names) {
  size_t count = 0;
  const auto removed = call(for_each_name("DEL", names), [&](size_t /*index*/, const RedisReply& reply) {
    if (reply.text == "1") ++count;
  });
  if (!removed) return removed.error();
  return count;
}

Result<std::vector<bool>> RedisStore::call_for_switches(const std::vector<RedisCommand>& commands) {
  std::vector<bool> switches(commands.size());
  const auto sent = call(commands, [&](size_t index, const RedisReply& reply) {
    switches[index] = reply.text == "1" || reply.text == "OK";
  });
  if (!sent) return sent.error();
  return switches;
}

Result<std::vector<bool>> RedisStore::has(const Names& names) {
  return call_for_switches(for_each_name("EXISTS", names));
}

Result<std::vector<bool>> RedisStore::keep(const Names& names) {
  std::vector<RedisCommand> commands = for_each_name("PEXPIRE", names);
  for (RedisCommand& command : commands) command.emplace_back(expiry_);
  return call_for_switches(commands);
}

Result<> RedisStore::get_groups(const Names& names, const Found<Group>& found) {
  return call(for_each_name("HGETALL", names), [&](size_t index, const RedisReply& reply) {
    Group group;
    if (reply.text) group.emplace_back();
    for (size_t at = 0; at + 1 < reply.items.size(); at += 2)
      group.push_back({reply.items[at].text.value_or(""), reply.items[at + 1].text.value_or("")});
    found(index, group);
  });
}

Result<> RedisStore::add_to_group(const std::string& name, const Member& member, size_t limit) {
  const RedisCommand set{"HSET", name, member.label, member.sealed};
  const RedisCommand expire{"PEXPIRE", name, expiry_};
  RedisReply labels;
  auto added = call({set, {"HKEYS", name}, expire}, [&](size_t index, const RedisReply& reply) {
    if (index == 1) labels = reply;
  });
  if (!added) return added;
  const bool is_of_another_type = labels.text.has_value();
  if (is_of_another_type) return call({{"DEL", name}, set, expire});
  if (labels.items.size() <= limit) return {};
  // A hash has no order of age. Always removing its first label would soon remove only the newest ones.
  const size_t drawn = std::hash<std::string>()(member.label) % (labels.items.size() - 1);
  const RedisReply& other = labels.items[labels.items[drawn].text == member.label ? drawn + 1 : drawn];
  return remove_from_group(name, {other.text.value_or("")});
}

Result<> RedisStore::remove_from_group(const std::string& name, const Names& labels) {
  RedisCommand command{"HDEL", name};
  command.insert(command.end(), labels.begin(), labels.end());
  return call({command});
}

Result<std::vector<bool>> RedisStore::exchange(const std::vector<Change>& changes,
                                               std::chrono::milliseconds life) {
  const std::string milliseconds = std::to_string(life.count());
  std::vector<RedisCommand> commands;
  for (const auto& [name, expected, value] : changes) {
    if (expected && value) {
      commands.push_back({"EVAL", exchange_script, "1", name, *expected, *value, milliseconds});
    } else if (value) {
      commands.push_back({"SET", name, *value, "PX", milliseconds, "NX"});
    } else if (expected && !expected->empty()) {
      commands.push_back({"EVAL", exchange_script, "1", name, *expected});
    } else {
      commands.push_back({"DEL", name});
    }
  }
  return call_for_switches(commands);
}

// A server may answer PING and nothing else, or be one of several. So this also tries the name at which a
// call last went unanswered. A write that is refused counts as answered.
Result<> RedisStore::probe(const std::string& name, bool with_write) {
  if (auto answered = redis_.probe(); !answered) return answered;
  std::string tried;
  {
    const Lock lock(mutex_);
    tried = unanswered_name_.value_or(name);
  }
  Result<> read = call({{"EXISTS", tried}});
  if (!read || !with_write) return read;
  Result<> written = call({{"HDEL", tried, "no such field"}});
  if (!written && written.error().code != ErrorCode::io) return written;
  return {};
}

Result<> RedisStore::list(const std::string& prefix, const std::function<Result<>(const Names&)>& visit) {
  const auto nodes = redis_.primaries();
  if (!nodes) return nodes.error();
  const auto deadline = std::chrono::steady_clock::now() + longest_listing;
  for (const RedisNode& node : *nodes) {
    std::string cursor = "0";
    do {
      const auto page = redis_.call_at(node, {"SCAN", cursor, "MATCH", prefix + "*", "COUNT", "1000"});
      if (!page) return page.error();
      if (page->items.size() != 2 || std::chrono::steady_clock::now() > deadline)
        return Error{ErrorCode::io, "the keys of " + node.endpoint() + " were not done in time. Purge again"};
      Names names;
      for (const RedisReply& name : page->items[1].items) names.push_back(name.text.value_or(""));
      if (auto visited = visit(names); !visited) return visited;
      cursor = page->items[0].text.value_or("0");
    } while (cursor != "0");
  }
  return {};
}

}  // namespace kcache::core
