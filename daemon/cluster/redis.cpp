#include "daemon/cluster/redis.hpp"

#include <hiredis/hiredis.h>
#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "common/descriptor.hpp"
#include "common/text.hpp"
#include "common/units.hpp"

namespace kcache::core {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t largest_reply = 80 * mebibyte;
constexpr size_t most_nodes = 1024;
constexpr size_t most_elements = 1 << 18;
constexpr size_t least_megabytes_per_second = 8;

uint16_t slot_of(std::string_view key) {
  uint16_t crc = 0;
  for (const char byte : key) {
    crc ^= static_cast<uint16_t>(static_cast<unsigned char>(byte) << 8);
    for (int bit = 0; bit < 8; ++bit)
      crc = static_cast<uint16_t>(crc << 1 ^ ((crc & 0x8000) != 0 ? 0x1021 : 0));
  }
  return crc % 16384;
}

std::string host_of(const std::string& node) {
  const std::string host = node.substr(0, node.rfind(':'));
  return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

std::string port_of(const std::string& node) {
  return node.substr(node.rfind(':') + 1);
}

bool is_port(const std::string& text) {
  return all_digits(text) && text.size() <= 5 && std::stoi(text) > 0 && std::stoi(text) < 65536;
}

// As numbers.
std::vector<std::string> resolve(const std::string& node) {
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  std::vector<std::string> nodes;
  if (getaddrinfo(host_of(node).c_str(), nullptr, &wanted, &found) != 0) return nodes;
  for (const addrinfo* one = found; one != nullptr; one = one->ai_next) {
    char number[NI_MAXHOST];
    if (getnameinfo(one->ai_addr, one->ai_addrlen, number, sizeof number, nullptr, 0, NI_NUMERICHOST) == 0)
      nodes.push_back(number + (":" + port_of(node)));
  }
  freeaddrinfo(found);
  return nodes;
}

RedisReply copy_of(const redisReply& reply) {
  RedisReply copy;
  if (reply.type == REDIS_REPLY_INTEGER) copy.text = std::to_string(reply.integer);
  if (reply.str != nullptr) copy.text.emplace(reply.str, reply.len);
  for (size_t index = 0; index < reply.elements; ++index)
    copy.items.push_back(copy_of(*reply.element[index]));
  return copy;
}

// hiredis allocates an array as soon as it reads its length. This counts that against the reader's budget.
void bound_arrays(redisReader& reader) {
  static redisReplyObjectFunctions* const usual = reader.fn;
  static redisReplyObjectFunctions bounded = [] {
    redisReplyObjectFunctions functions = *usual;
    functions.createArray = [](const redisReadTask* task, auto count) -> void* {
      size_t& elements = *static_cast<size_t*>(task->privdata);
      elements += std::min(static_cast<size_t>(count), most_elements + 1);
      return elements <= most_elements ? usual->createArray(task, count) : nullptr;
    };
    return functions;
  }();
  reader.fn = &bounded;
}

// What is large may take longer, if it keeps coming at this rate.
Clock::duration time_to_move(size_t bytes) {
  return std::chrono::microseconds(bytes / least_megabytes_per_second);
}

// hiredis's own timeouts are for each read, which a server that sends a byte at a time would never meet.
Result<RedisReply> converse(redisContext& connection, const Redis::Command& command,
                            Clock::time_point deadline) {
  std::vector<const char*> words;
  std::vector<size_t> sizes;
  for (const std::string_view word : command) {
    words.push_back(word.data());
    sizes.push_back(word.size());
    deadline += time_to_move(word.size());
  }
  redisAppendCommandArgv(&connection, static_cast<int>(words.size()), words.data(), sizes.data());
  size_t elements = 0;
  connection.reader->privdata = &elements;
  size_t received = 0;
  void* answer = nullptr;
  for (int is_sent = 0; answer == nullptr;) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline + time_to_move(received) - Clock::now());
    if (left.count() <= 0 || wait_for(connection.fd, is_sent != 0 ? POLLIN : POLLOUT, left) == 0)
      return Error{ErrorCode::unreachable, "no answer in time"};
    const size_t unread = connection.reader->len - connection.reader->pos;
    if ((is_sent != 0 ? redisBufferRead(&connection) : redisBufferWrite(&connection, &is_sent)) != REDIS_OK)
      return Error{ErrorCode::unreachable, connection.errstr};
    received += connection.reader->len - connection.reader->pos - unread;
    if (received > largest_reply || redisGetReplyFromReader(&connection, &answer) != REDIS_OK) {
      const bool is_large = received > largest_reply || elements > most_elements;
      return Error{ErrorCode::unreachable, is_large ? "an answer that is too large" : connection.errstr};
    }
  }
  const std::unique_ptr<redisReply, void (*)(void*)> reply(static_cast<redisReply*>(answer), freeReplyObject);
  if (reply->type == REDIS_REPLY_ERROR)
    return Error{ErrorCode::io, std::string(reply->str, std::min<size_t>(reply->len, 256))};
  return copy_of(*reply);
}

}  // namespace

Result<RedisAddress> RedisAddress::parse(const std::string& url) {
  const auto refuse = [](const std::string& why) {
    return Error{ErrorCode::invalid_argument, "cluster " + why};
  };
  constexpr std::string_view scheme = "redis://";
  if (!url.starts_with(scheme)) return refuse("must be like redis://HOST:PORT");
  RedisAddress address;
  std::string rest = url.substr(scheme.size());
  if (const size_t at = rest.rfind('@'); at != std::string::npos) {
    address.user = rest.substr(0, at);
    rest.erase(0, at + 1);
  }
  if (contains(address.user, ":") || contains(rest, "?"))
    return refuse(
        "must not have a password in it. Put that in a file, and name the file as cluster-password");
  address.node = rest.substr(0, rest.find('/'));
  address.database = rest.substr(std::min(address.node.size() + 1, rest.size()));
  if (!contains(address.node, ":") || address.node.ends_with(']')) address.node += ":6379";
  if (host_of(address.node).empty() || !is_port(port_of(address.node)) ||
      !(address.database.empty() || all_digits(address.database))) {
    return refuse("must be like redis://HOST:PORT");
  }
  return address;
}

std::string Redis::seed() const {
  const std::lock_guard lock(mutex_);
  return seed_;
}

Result<RedisReply> Redis::call(const Command& command) {
  const auto deadline = Clock::now() + timeout_;
  const uint16_t slot = slot_of(command.at(1));
  std::string node = seed();
  if (const std::lock_guard lock(mutex_); node_of_slot_.contains(slot)) node = node_of_slot_[slot];
  bool is_asked = false;
  for (int hops = 0;; ++hops) {
    auto reply = call_at(node, command, is_asked, deadline);
    std::string word;
    std::string target;
    if (!reply) std::istringstream(reply.error().message) >> word >> target >> target;
    if (word == "CLUSTERDOWN" || word == "LOADING")
      return Error{ErrorCode::unreachable, reply.error().message};
    if ((word != "MOVED" && word != "ASK") || !is_port(port_of(target)) || hops == 4) return reply;
    node = target.starts_with(':') && host_of(target).empty() ? host_of(node).append(target) : target;
    is_asked = word == "ASK";
    const std::lock_guard lock(mutex_);
    if (!is_asked) node_of_slot_[slot] = node;
  }
}

Result<RedisReply> Redis::call_at(const std::string& node, const Command& command) {
  return call_at(node, command, false, Clock::now() + timeout_);
}

Result<RedisReply> Redis::call_at(const std::string& node, const Command& command, bool is_asked,
                                  Clock::time_point deadline) {
  const auto named = [&](const Error& error) {
    if (!address_.password.empty() && contains(error.message, address_.password.substr(0, 32)) &&
        error.code == ErrorCode::io && !error.message.starts_with("MOVED "))
      return Error{error.code, "an error that repeats the password"};
    return error.code == ErrorCode::io ? error : Error{error.code, node + ": " + error.message};
  };
  Result<Connection> connection = Connection(nullptr, redisFree);
  if (const std::lock_guard lock(mutex_); idle_.contains(node) && !idle_[node].empty()) {
    *connection = std::move(idle_[node].back());
    idle_[node].pop_back();
  }
  // An idle connection is readable if the server has closed it.
  if (!*connection || wait_for((*connection)->fd, POLLIN, {}) != 0) connection = connect(node, deadline);
  if (!connection) return named(connection.error());
  auto reply = is_asked ? converse(**connection, {"ASKING"}, deadline) : RedisReply();
  if (reply) reply = converse(**connection, command, deadline);
  const std::lock_guard lock(mutex_);
  if ((reply || reply.error().code == ErrorCode::io) && idle_.size() < most_nodes)
    idle_[node].push_back(std::move(*connection));
  return reply ? std::move(reply) : named(reply.error());
}

Result<Redis::Connection> Redis::connect(const std::string& node, Clock::time_point deadline) const {
  Connection connection(redisConnectNonBlock(host_of(node).c_str(), std::stoi(port_of(node))), redisFree);
  if (!connection || connection->err != 0)
    return Error{ErrorCode::unreachable, connection ? connection->errstr : "out of memory"};
  bound_arrays(*connection->reader);
  if (!address_.password.empty()) {
    const auto accepted = converse(*connection,
                                   address_.user.empty() ? Command{"AUTH", address_.password}
                                                         : Command{"AUTH", address_.user, address_.password},
                                   deadline);
    // The server's words are left out, as they can repeat what it was sent.
    if (!accepted)
      return Error{ErrorCode::unreachable, accepted.error().code == ErrorCode::io ? "the password was refused"
                                                                                  : accepted.error().message};
  }
  if (const auto chosen = address_.database.empty()
                              ? RedisReply()
                              : converse(*connection, {"SELECT", address_.database}, deadline);
      !chosen) {
    return Error{ErrorCode::unreachable, chosen.error().message};
  }
  return connection;
}

Result<> Redis::probe() {
  std::vector<std::string> nodes = resolve(address_.node);
  Result<> outcome = Error{ErrorCode::unreachable, "cannot resolve " + host_of(address_.node)};
  // If the configured node of a Redis Cluster has failed, another will do.
  std::set<std::string> others;
  if (const std::lock_guard lock(mutex_); !seed_.empty()) {
    for (const auto& [slot, node] : node_of_slot_) others.insert(node);
  }
  const size_t configured = nodes.size();
  std::copy_n(others.begin(), std::min<size_t>(others.size(), 3), std::back_inserter(nodes));
  for (size_t index = 0; index < nodes.size(); ++index) {
    const auto reply = call_at(nodes[index], {"PING"});
    if (!reply && index < configured) outcome = reply.error();
    if (!reply) continue;
    const std::lock_guard lock(mutex_);
    seed_ = nodes[index];
    node_of_slot_.clear();
    return {};
  }
  return outcome;
}

Result<std::vector<std::string>> Redis::primaries() {
  const auto slots = call_at(seed(), {"CLUSTER", "SLOTS"});
  if (!slots && slots.error().code != ErrorCode::io) return slots.error();
  if (!slots) return std::vector{seed()};
  std::set<std::string> nodes;
  for (const RedisReply& range : slots->items) {
    if (range.items.size() < 3 || range.items[2].items.size() < 2) continue;
    const std::string host = range.items[2].items[0].text.value_or("");
    const std::string port = range.items[2].items[1].text.value_or("");
    if (is_port(port))
      nodes.insert(std::string(host.empty() ? host_of(seed()) : host).append(":").append(port));
  }
  return std::vector(nodes.begin(), nodes.end());
}

}  // namespace kcache::core
