#include "daemon/cluster/redis/redis.hpp"

#include <algorithm>
#include <numeric>
#include <random>
#include <sstream>
#include <thread>

#include "common/base/text.hpp"

namespace kcache::core {
namespace {

using std::chrono::steady_clock;

constexpr int max_redirections = 4;
constexpr std::chrono::milliseconds pause_before_trying_again(20);
// A probe may wait this long for DNS, because no request waits for a probe.
constexpr std::chrono::seconds longest_name_lookup(30);
// This many known nodes of a Redis Cluster are asked for the slots of one that has failed.
constexpr size_t max_fallback_nodes = 3;
// An error is withheld if it contains this much of the start of the password.
constexpr size_t password_prefix_size = 32;

// Says what a failed call means for the routing.
struct Setback {
  enum class Kind {
    // The command itself is refused, and no other server would do better.
    refused,
    // The slot belongs to `target` from now on.
    moved,
    // The slot is on its way to `target`, which is to be asked for this command only.
    ask,
    // The slot is on its way, and the command has to wait until more of it has arrived.
    try_again,
    // The server has become a replica.
    read_only,
    // The server has not answered, or says that it cannot serve any command now.
    down,
  };

  Kind kind = Kind::refused;
  RedisNode target = {};
};

Setback setback_of(const Error& error, const RedisNode& node) {
  using Kind = Setback::Kind;
  if (error.code != ErrorCode::io) return {Kind::down};
  // A redirection has the form "MOVED SLOT HOST:PORT" or "ASK SLOT HOST:PORT".
  std::string word;
  std::string slot;
  std::string endpoint;
  std::istringstream(error.message) >> word >> slot >> endpoint;
  if (word == "CLUSTERDOWN" || word == "LOADING" || word == "MASTERDOWN") return {Kind::down};
  if (word == "TRYAGAIN") return {Kind::try_again};
  if (word == "READONLY") return {Kind::read_only};
  const size_t colon = endpoint.rfind(':');
  if ((word != "MOVED" && word != "ASK") || colon == std::string::npos) return {Kind::refused};
  const auto target = node.neighbour(endpoint.substr(0, colon), endpoint.substr(colon + 1));
  if (!target) return {Kind::refused};
  return {word == "MOVED" ? Kind::moved : Kind::ask, *target};
}

}  // namespace

Result<RedisReply> Redis::call(const Command& command) {
  Result<RedisReply> reply;
  call_all({command}, [&](size_t /*index*/, Result<RedisReply> given) { reply = std::move(given); });
  return reply;
}

// Each round sends one node all the commands that are for it. If some have to go elsewhere, the first finds
// the way, and the others follow together in a later round.
void Redis::call_all(const std::vector<Command>& commands, const Take& take) {
  std::vector<size_t> open(commands.size());
  std::iota(open.begin(), open.end(), 0);
  while (!open.empty()) {
    const RedisNode node = node_for(commands[open.front()]);
    std::vector<size_t> sent;
    std::vector<Command> batch;
    for (const size_t index : std::exchange(open, {})) {
      const bool is_for_node = sent.empty() || node_for(commands[index]).endpoint() == node.endpoint();
      (is_for_node ? sent : open).push_back(index);
      if (is_for_node) batch.push_back(commands[index]);
    }
    TimePoint deadline = steady_clock::now() + timeout_;
    std::optional<std::pair<size_t, Error>> failed;
    send_all(node, batch, deadline, [&](size_t at, Result<RedisReply> reply) {
      if (reply) return take(sent[at], std::move(reply));
      if (setback_of(reply.error(), node).kind == Setback::Kind::refused)
        return take(sent[at], without_password(reply.error()));
      if (failed) return open.push_back(sent[at]);
      failed.emplace(sent[at], reply.error());
    });
    if (!failed) continue;
    auto reply = retry(commands[failed->first], node, failed->second, deadline);
    if (!reply && reply.error().code == ErrorCode::unreachable) open.clear();
    take(failed->first, std::move(reply));
  }
}

// `reply` is the error that `node` has given for the command.
Result<RedisReply> Redis::retry(const Command& command, RedisNode node, Result<RedisReply> reply,
                                TimePoint deadline) {
  using Kind = Setback::Kind;
  bool sends_asking = false;
  int redirections = 0;
  bool has_failed_over = false;
  while (!reply) {
    const Setback setback = setback_of(reply.error(), node);
    Error error = without_password(reply.error());
    if (setback.kind == Kind::down) error.code = ErrorCode::unreachable;

    switch (setback.kind) {
      case Kind::refused: return error;
      case Kind::moved:
      case Kind::ask:
        if (++redirections > max_redirections) return error;
        if (setback.kind == Kind::moved) note_move(slot_of(key_of(command)), node, setback.target, deadline);
        node = setback.target;
        sends_asking = setback.kind == Kind::ask;
        break;
      case Kind::try_again:
        if (steady_clock::now() + 2 * pause_before_trying_again > deadline) return error;
        std::this_thread::sleep_for(pause_before_trying_again);
        break;
      case Kind::read_only:
      case Kind::down: {
        if (std::exchange(has_failed_over, true)) return error;
        note_failure(node, deadline);
        RedisNode successor = node_for(command);
        // Behind a proxy, a new connection to the same endpoint leads to the new primary.
        if (setback.kind == Kind::down && successor.endpoint() == node.endpoint()) return error;
        node = std::move(successor);
        sends_asking = false;
        break;
      }
    }
    reply = send(node, command, deadline, sends_asking);
  }
  return reply;
}

Result<RedisReply> Redis::call_at(const RedisNode& node, const Command& command) {
  TimePoint deadline = steady_clock::now() + timeout_;
  auto reply = send(node, command, deadline);
  if (!reply) return without_password(reply.error());
  return reply;
}

Error Redis::without_password(const Error& error) const {
  const bool repeats_password = error.code == ErrorCode::io && !address_.password.empty() &&
                                contains(error.message, address_.password.substr(0, password_prefix_size));
  if (repeats_password) return {error.code, "an error that repeats the password"};
  return error;
}

Result<RedisReply> Redis::send(const RedisNode& node, const Command& command, TimePoint& deadline,
                               bool sends_asking) {
  std::vector<Command> commands{command};
  if (sends_asking) commands.insert(commands.begin(), Command{"ASKING"});
  Result<RedisReply> reply;
  send_all(node, commands, deadline, [&](size_t /*index*/, Result<RedisReply> given) {
    if (reply) reply = std::move(given);
  });
  return reply;
}

void Redis::send_all(const RedisNode& node, const std::vector<Command>& commands, TimePoint& deadline,
                     const Take& take) {
  const auto fail_from = [&](size_t index, const Error& error) {
    for (; index < commands.size(); ++index)
      take(index, Error{error.code, node.endpoint() + ": " + error.message});
  };
  auto connection = pool_.take(node);
  if (!connection) {
    auto opened = RedisConnection::open(address_, node, deadline);
    if (!opened) return fail_from(0, opened.error());
    connection = std::move(*opened);
  }
  if (const auto written = connection->write(commands, deadline); !written)
    return fail_from(0, written.error());
  for (size_t index = 0; index < commands.size(); ++index) {
    auto reply = connection->read_reply(deadline);
    if (!reply && reply.error().code != ErrorCode::io) return fail_from(index, reply.error());
    // The server is not to blame for the time that the caller spends on a reply.
    const TimePoint start = steady_clock::now();
    take(index, std::move(reply));
    deadline += steady_clock::now() - start;
  }
  pool_.give_back(node, std::move(connection), steady_clock::now());
}

RedisNode Redis::node_for(const Command& command) const {
  const uint16_t slot = slot_of(key_of(command));
  const Lock lock(mutex_);
  if (!was_redirected_) return seed_;
  return slots_.owner(slot).value_or(seed_);
}

// Slots rarely move alone, so the whole map is read again.
void Redis::note_move(uint16_t slot, const RedisNode& from, const RedisNode& to, TimePoint deadline) {
  if (const Lock refreshing(refresh_mutex_); start_refresh()) read_slots(from, deadline);
  const Lock lock(mutex_);
  slots_.set_owner(slot, to);
  was_redirected_ = true;
}

// Looks for the server that has taken the node's place. The other nodes of a Redis Cluster know it. A single
// server's successor is found under the same host name.
void Redis::note_failure(const RedisNode& node, TimePoint deadline) {
  pool_.close_all_to(node);
  {
    const Lock lock(mutex_);
    last_failed_ = node.endpoint();
  }
  const Lock refreshing(refresh_mutex_);
  if (steady_clock::now() >= deadline || !start_refresh()) return;
  Result<std::vector<RedisNode>> candidates = some_other_nodes();
  if (candidates->empty()) candidates = configured_nodes(deadline);
  if (!candidates) return;
  for (const RedisNode& candidate : *candidates) {
    if (adopt_seed(candidate, deadline)) return;
  }
}

// Returns whether a refresh may be made now, and counts it as made.
bool Redis::start_refresh() {
  const TimePoint now = steady_clock::now();
  if (now < next_refresh_) return false;
  next_refresh_ = now + shortest_refresh_interval;
  return true;
}

// Returns the addresses that the configured host has now. They start after the one that has failed last, so
// that each gets its turn when several are replicas.
Result<std::vector<RedisNode>> Redis::configured_nodes(TimePoint deadline) const {
  auto nodes = address_.node.resolve(deadline);
  if (!nodes) return nodes;
  const Lock lock(mutex_);
  const auto failed = std::ranges::find(*nodes, last_failed_, &RedisNode::endpoint);
  if (failed != nodes->end()) std::rotate(nodes->begin(), failed + 1, nodes->end());
  return nodes;
}

// The nodes are drawn at random, so that many daemons do not all ask the same one, and so that one with an
// outdated map is not asked for ever.
std::vector<RedisNode> Redis::some_other_nodes() const {
  std::vector<RedisNode> others;
  {
    const Lock lock(mutex_);
    for (const RedisNode& node : slots_.nodes()) {
      if (node.endpoint() != last_failed_) others.push_back(node);
    }
  }
  std::shuffle(others.begin(), others.end(), std::minstd_rand(std::random_device()()));
  others.resize(std::min(others.size(), max_fallback_nodes));
  return others;
}

// If the node answers, it becomes the seed, and its map of the slots replaces ours.
Result<> Redis::adopt_seed(const RedisNode& node, TimePoint deadline) {
  // A server that has failed to save refuses PING along with all writes, but goes on serving reads.
  const auto reply = send(node, {"PING"}, deadline);
  if (!reply && !reply.error().message.starts_with("MISCONF")) return without_password(reply.error());
  read_slots(node, deadline);
  const Lock lock(mutex_);
  seed_ = node;
  return {};
}

// Without a map, each redirection still teaches its own slot.
void Redis::read_slots(const RedisNode& node, TimePoint deadline) {
  const auto reply = send(node, {"CLUSTER", "SLOTS"}, deadline);
  const bool has_answered = reply || reply.error().code == ErrorCode::io;
  // A server that refuses the command is taken to be a single server.
  SlotMap slots = reply ? SlotMap::read(*reply, node) : SlotMap();
  const Lock lock(mutex_);
  if (has_answered) {
    slots_ = std::move(slots);
  } else {
    slots_.forget_owners();
  }
}

Result<> Redis::probe() {
  const auto configured = configured_nodes(steady_clock::now() + longest_name_lookup);
  std::vector<RedisNode> candidates = configured ? *configured : std::vector<RedisNode>();
  // If the configured node of a Redis Cluster has failed, another will do.
  for (RedisNode& other : some_other_nodes()) candidates.push_back(std::move(other));
  // The error about the configured host is the one that an administrator can act on.
  Result<> outcome;
  if (!configured) outcome = configured.error();
  for (const RedisNode& candidate : candidates) {
    auto adopted = adopt_seed(candidate, steady_clock::now() + timeout_);
    if (adopted) return {};
    if (outcome) outcome = std::move(adopted);
  }
  return outcome;
}

Result<std::vector<RedisNode>> Redis::primaries() {
  RedisNode seed;
  {
    const Lock lock(mutex_);
    seed = seed_;
  }
  const auto reply = call_at(seed, {"CLUSTER", "SLOTS"});
  if (!reply && reply.error().code != ErrorCode::io) return reply.error();
  if (!reply) {
    // A Redis Cluster may refuse the command too, by its ACL. But it never takes keys of two slots at once.
    if (call_at(seed, {"EXISTS", "kcache:a", "kcache:b"})) return std::vector{seed};
    return Error{ErrorCode::io, seed.endpoint() +
                                    " refuses CLUSTER SLOTS, which lists the servers that hold " +
                                    "entries: " + reply.error().message};
  }
  const SlotMap slots = SlotMap::read(*reply, seed);
  for (uint16_t slot = 0; slot < slot_count; ++slot) {
    if (slots.owner(slot)) continue;
    return Error{ErrorCode::io, "the answer of " + seed.endpoint() +
                                    " to CLUSTER SLOTS names no server for the slot " + std::to_string(slot)};
  }
  return slots.primaries();
}

}  // namespace kcache::core
