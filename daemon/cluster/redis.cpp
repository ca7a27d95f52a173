#include "daemon/cluster/redis.hpp"

#include <hiredis/hiredis.h>
#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "common/base/text.hpp"
#include "common/base/units.hpp"
#include "common/os/descriptor.hpp"

namespace kcache::core {
namespace {

using std::chrono::steady_clock;

constexpr size_t largest_reply = 80 * mebibyte;
constexpr size_t max_nodes = 1024;
constexpr size_t max_elements = 1 << 18;
constexpr size_t least_megabytes_per_second = 8;
constexpr size_t longest_error = 256;
constexpr int max_redirections = 4;
// A probe tries this many known nodes of a Redis Cluster after the configured one.
constexpr size_t max_fallback_nodes = 3;
// An error is withheld if it contains this much of the start of the password.
constexpr size_t password_prefix_size = 32;

// Returns the key's hash slot as Redis Cluster defines it, from its CRC-16/XMODEM. Hash tags are not handled,
// because kcache's names have no braces.
uint16_t slot_of(std::string_view key) {
  constexpr uint16_t polynomial = 0x1021;
  constexpr uint16_t top_bit = 0x8000;
  constexpr uint16_t slots = 16384;
  uint16_t crc = 0;
  for (const char byte : key) {
    crc ^= static_cast<uint16_t>(static_cast<unsigned char>(byte) << 8);
    for (int bit = 0; bit < 8; ++bit) {
      const bool carries = (crc & top_bit) != 0;
      crc = static_cast<uint16_t>(crc << 1);
      if (carries) crc ^= polynomial;
    }
  }
  return crc % slots;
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

// Returns the node's numeric addresses, each as HOST:PORT.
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
  static redisReplyObjectFunctions* const defaults = reader.fn;
  static redisReplyObjectFunctions bounded = [] {
    redisReplyObjectFunctions functions = *defaults;
    functions.createArray = [](const redisReadTask* task, auto count) -> void* {
      size_t& elements = *static_cast<size_t*>(task->privdata);
      elements += std::min(static_cast<size_t>(count), max_elements + 1);
      return elements <= max_elements ? defaults->createArray(task, count) : nullptr;
    };
    return functions;
  }();
  reader.fn = &bounded;
}

// Returns the extra time that a large command or reply may take, which assumes the lowest accepted rate.
Duration transfer_time(size_t bytes) {
  return std::chrono::microseconds(bytes / least_megabytes_per_second);
}

// Sends one command and reads its reply, within limits on the total time and size. The timeouts of hiredis
// apply to each read, so a server that sends one byte at a time would never exceed them.
Result<RedisReply> round_trip(redisContext& connection, const Redis::Command& command, TimePoint deadline) {
  std::vector<const char*> words;
  std::vector<size_t> sizes;
  for (const std::string_view word : command) {
    words.push_back(word.data());
    sizes.push_back(word.size());
    deadline += transfer_time(word.size());
  }
  redisAppendCommandArgv(&connection, static_cast<int>(words.size()), words.data(), sizes.data());
  size_t elements = 0;
  connection.reader->privdata = &elements;
  size_t received = 0;
  void* answer = nullptr;
  int is_sent = 0;
  while (answer == nullptr) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline + transfer_time(received) -
                                                                   steady_clock::now());
    const bool is_reading = is_sent != 0;
    if (left.count() <= 0 || wait_for(connection.fd, is_reading ? POLLIN : POLLOUT, left) == 0)
      return Error{ErrorCode::unreachable, "no answer in time"};
    const size_t unread = connection.reader->len - connection.reader->pos;
    const int status = is_reading ? redisBufferRead(&connection) : redisBufferWrite(&connection, &is_sent);
    if (status != REDIS_OK) return Error{ErrorCode::unreachable, connection.errstr};
    received += connection.reader->len - connection.reader->pos - unread;
    constexpr const char* too_large = "an answer that is too large";
    if (received > largest_reply) return Error{ErrorCode::unreachable, too_large};
    const int parsed = redisGetReplyFromReader(&connection, &answer);
    if (parsed != REDIS_OK) {
      return Error{ErrorCode::unreachable, elements > max_elements ? too_large : connection.errstr};
    }
  }
  const std::unique_ptr<redisReply, void (*)(void*)> reply(static_cast<redisReply*>(answer), freeReplyObject);
  if (reply->type == REDIS_REPLY_ERROR)
    return Error{ErrorCode::io, std::string(reply->str, std::min<size_t>(reply->len, longest_error))};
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
  const Lock lock(mutex_);
  return seed_;
}

Result<RedisReply> Redis::call(const Command& command) {
  const auto deadline = steady_clock::now() + timeout_;
  const uint16_t slot = slot_of(command.at(1));
  std::string node = seed();
  if (const Lock lock(mutex_); node_of_slot_.contains(slot)) node = node_of_slot_[slot];
  bool sends_asking = false;
  for (int hops = 0;; ++hops) {
    auto reply = call_at(node, command, sends_asking, deadline);
    if (reply) return reply;
    // A redirection is an error of the form "MOVED SLOT HOST:PORT" or "ASK SLOT HOST:PORT".
    std::string word;
    std::string target;
    // The slot is read into `target` too, and is then overwritten by the node.
    std::istringstream(reply.error().message) >> word >> target >> target;
    const Error error = without_password(reply.error());
    if (word == "CLUSTERDOWN" || word == "LOADING") return Error{ErrorCode::unreachable, error.message};
    const bool is_redirection = (word == "MOVED" || word == "ASK") && is_port(port_of(target));
    if (!is_redirection || hops == max_redirections) return error;
    // A target without a host means another port of the same host.
    const bool lacks_host = target.starts_with(':') && host_of(target).empty();
    node = lacks_host ? host_of(node).append(target) : target;
    sends_asking = word == "ASK";
    const Lock lock(mutex_);
    if (!sends_asking) node_of_slot_[slot] = node;
  }
}

Result<RedisReply> Redis::call_at(const std::string& node, const Command& command) {
  auto reply = call_at(node, command, false, steady_clock::now() + timeout_);
  if (!reply) return without_password(reply.error());
  return reply;
}

Error Redis::without_password(const Error& error) const {
  const bool repeats_password = error.code == ErrorCode::io && !address_.password.empty() &&
                                contains(error.message, address_.password.substr(0, password_prefix_size));
  if (repeats_password) return {error.code, "an error that repeats the password"};
  return error;
}

Result<RedisReply> Redis::call_at(const std::string& node, const Command& command, bool sends_asking,
                                  TimePoint deadline) {
  const auto error_to_report = [&](const Error& error) {
    if (error.code != ErrorCode::io) return Error{error.code, node + ": " + error.message};
    return error;
  };
  Result<Connection> connection = Connection(nullptr, redisFree);
  if (const Lock lock(mutex_); idle_.contains(node) && !idle_[node].empty()) {
    *connection = std::move(idle_[node].back());
    idle_[node].pop_back();
  }
  // An idle connection is readable if the server has closed it.
  if (!*connection || wait_for((*connection)->fd, POLLIN, {}) != 0) connection = connect(node, deadline);
  if (!connection) return error_to_report(connection.error());
  Result<RedisReply> reply = RedisReply();
  if (sends_asking) reply = round_trip(**connection, {"ASKING"}, deadline);
  if (reply) reply = round_trip(**connection, command, deadline);
  const Lock lock(mutex_);
  const bool has_answered = reply || reply.error().code == ErrorCode::io;
  if (has_answered && idle_.size() < max_nodes) idle_[node].push_back(std::move(*connection));
  if (!reply) return error_to_report(reply.error());
  return reply;
}

Result<Redis::Connection> Redis::connect(const std::string& node, TimePoint deadline) const {
  Connection connection(redisConnectNonBlock(host_of(node).c_str(), std::stoi(port_of(node))), redisFree);
  if (!connection) return Error{ErrorCode::unreachable, "out of memory"};
  if (connection->err != 0) return Error{ErrorCode::unreachable, connection->errstr};
  bound_arrays(*connection->reader);
  if (!address_.password.empty()) {
    const Command login = address_.user.empty() ? Command{"AUTH", address_.password}
                                                : Command{"AUTH", address_.user, address_.password};
    const auto accepted = round_trip(*connection, login, deadline);
    if (!accepted) {
      // The server's own message is left out, because it can repeat the password.
      if (accepted.error().code == ErrorCode::io)
        return Error{ErrorCode::unreachable, "the password was refused"};
      return Error{ErrorCode::unreachable, accepted.error().message};
    }
  }
  if (!address_.database.empty()) {
    const auto selected = round_trip(*connection, {"SELECT", address_.database}, deadline);
    if (!selected) return Error{ErrorCode::unreachable, selected.error().message};
  }
  return connection;
}

Result<> Redis::probe() {
  std::vector<std::string> nodes = resolve(address_.node);
  Result<> outcome = Error{ErrorCode::unreachable, "cannot resolve " + host_of(address_.node)};
  // If the configured node of a Redis Cluster has failed, another will do.
  std::set<std::string> others;
  if (const Lock lock(mutex_); !seed_.empty()) {
    for (const auto& [slot, node] : node_of_slot_) others.insert(node);
  }
  const size_t configured = nodes.size();
  std::copy_n(others.begin(), std::min(others.size(), max_fallback_nodes), std::back_inserter(nodes));
  for (size_t index = 0; index < nodes.size(); ++index) {
    const auto reply = call_at(nodes[index], {"PING"});
    if (!reply && index < configured) outcome = reply.error();
    if (!reply) continue;
    const Lock lock(mutex_);
    seed_ = nodes[index];
    node_of_slot_.clear();
    return {};
  }
  return outcome;
}

Result<std::vector<std::string>> Redis::primaries() {
  const auto slots = call_at(seed(), {"CLUSTER", "SLOTS"});
  if (!slots && slots.error().code != ErrorCode::io) return slots.error();
  // A server that refuses the command is taken to be a single server.
  if (!slots) return std::vector{seed()};
  std::set<std::string> nodes;
  for (const RedisReply& range : slots->items) {
    // A range lists its first slot, its last slot and then its primary, which starts with a host and a port.
    if (range.items.size() < 3) continue;
    const std::vector<RedisReply>& primary = range.items[2].items;
    if (primary.size() < 2) continue;
    const std::string host = primary[0].text.value_or("");
    const std::string port = primary[1].text.value_or("");
    if (is_port(port))
      nodes.insert(std::string(host.empty() ? host_of(seed()) : host).append(":").append(port));
  }
  return std::vector(nodes.begin(), nodes.end());
}

}  // namespace kcache::core
