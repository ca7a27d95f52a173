#include "daemon/cluster/redis/redis_connection.hpp"

#include <hiredis/hiredis.h>

#include <algorithm>
#include <array>

#include "daemon/cluster/remote_store.hpp"

namespace kcache::core {
namespace {

constexpr size_t max_elements = 1 << 18;
constexpr size_t max_nesting = 7;
constexpr size_t least_megabytes_per_second = 8;
constexpr size_t longest_error = 256;

Duration time_for_bytes(size_t bytes) {
  return std::chrono::microseconds(bytes / least_megabytes_per_second);
}

RedisReply copy_of(const redisReply& reply) {
  RedisReply copy;
  if (reply.type == REDIS_REPLY_INTEGER) copy.text = std::to_string(reply.integer);
  if (reply.str != nullptr) copy.text.emplace(reply.str, reply.len);
  for (size_t index = 0; index < reply.elements; ++index)
    copy.items.push_back(copy_of(*reply.element[index]));
  return copy;
}

size_t nesting_of(const redisReadTask* task) {
  size_t depth = 0;
  for (; task->parent != nullptr; task = task->parent) ++depth;
  return depth;
}

// hiredis allocates an array as soon as it reads its length, and frees nested arrays by recursion. This makes
// the reader count the elements in `elements`, and fail if they are too many or too deeply nested.
void bound_arrays(redisReader& reader, size_t& elements) {
  static redisReplyObjectFunctions* const defaults = reader.fn;
  static redisReplyObjectFunctions bounded = [] {
    redisReplyObjectFunctions functions = *defaults;
    functions.createArray = [](const redisReadTask* task, auto count) -> void* {
      size_t& total = *static_cast<size_t*>(task->privdata);
      total += std::min(static_cast<size_t>(count), max_elements + 1);
      if (nesting_of(task) > max_nesting) total = max_elements + 1;
      return total <= max_elements ? defaults->createArray(task, count) : nullptr;
    };
    return functions;
  }();
  reader.fn = &bounded;
  reader.privdata = &elements;
}

Error refusal_in(const redisReply& reply) {
  const std::string_view text(reply.str, std::min<size_t>(reply.len, longest_error));
  // A full server sends this in place of any reply, and closes the connection.
  if (text.starts_with("ERR max number of clients"))
    return {ErrorCode::unreachable, "it takes no more connections. Raise its maxclients"};
  return {ErrorCode::io, std::string(text)};
}

}  // namespace

RedisConnection::RedisConnection(RedisSocket socket, bool uses_tls)
    : socket_(std::move(socket)), uses_tls_(uses_tls), reader_(redisReaderCreate(), redisReaderFree) {
  if (!reader_) throw std::bad_alloc();
  bound_arrays(*reader_, elements_);
}

Result<std::unique_ptr<RedisConnection>> RedisConnection::open(const RedisAddress& address,
                                                               const RedisNode& node, TimePoint deadline) {
  auto socket = RedisSocket::open(address, node, deadline);
  if (!socket) return socket.error();
  auto connection = std::make_unique<RedisConnection>(std::move(*socket), address.uses_tls);
  if (!address.password.empty()) {
    const RedisCommand login = address.user.empty() ? RedisCommand{"AUTH", address.password}
                                                    : RedisCommand{"AUTH", address.user, address.password};
    const auto accepted = connection->call(login, deadline);
    // The server's own message is left out, because it can repeat the password.
    if (!accepted && accepted.error().code == ErrorCode::io)
      return Error{ErrorCode::unreachable, "the password was refused"};
    if (!accepted) return accepted.error();
  }
  if (!address.database.empty()) {
    const auto selected = connection->call({"SELECT", address.database}, deadline);
    if (!selected) return Error{ErrorCode::unreachable, selected.error().message};
  }
  return connection;
}

Result<RedisReply> RedisConnection::call(const RedisCommand& command, TimePoint deadline) {
  if (const auto sent = write({command}, deadline); !sent) return sent.error();
  return read_reply(deadline);
}

Result<> RedisConnection::write(const std::vector<RedisCommand>& commands, TimePoint& deadline) {
  std::string bytes;
  for (const RedisCommand& command : commands) {
    std::vector<const char*> words;
    std::vector<size_t> sizes;
    for (const std::string_view word : command) {
      words.push_back(word.data());
      sizes.push_back(word.size());
    }
    char* formatted = nullptr;
    const auto size =
        redisFormatCommandArgv(&formatted, static_cast<int>(words.size()), words.data(), sizes.data());
    if (size < 0) return Error{ErrorCode::unreachable, "out of memory"};
    bytes.append(formatted, static_cast<size_t>(size));
    redisFreeCommand(formatted);
  }
  deadline += time_for_bytes(bytes.size());
  if (const auto sent = socket_.write(bytes, deadline); !sent) return with_advice(sent.error(), deadline);
  return {};
}

Result<RedisReply> RedisConnection::read_reply(TimePoint& deadline) {
  const Error too_large{ErrorCode::unreachable, "an answer that is too large"};
  elements_ = 0;
  void* answer = nullptr;
  std::array<char, 64 * 1024> piece;
  for (size_t received = 0;;) {
    // The reply may have arrived together with the one before it.
    const bool is_parsed = redisReaderGetReply(reader_.get(), &answer) == REDIS_OK;
    if (elements_ > max_elements) return too_large;
    if (!is_parsed) return with_advice({ErrorCode::unreachable, reader_->errstr}, deadline);
    if (answer != nullptr) break;
    const auto count = socket_.read(piece, deadline);
    if (!count) return with_advice(count.error(), deadline);
    received += *count;
    deadline += time_for_bytes(*count);
    if (received > RemoteStore::largest_value) return too_large;
    // If this fails, the reader says so when it is asked for the reply.
    redisReaderFeed(reader_.get(), piece.data(), *count);
  }
  has_answered_ = true;
  const std::unique_ptr<redisReply, void (*)(void*)> reply(static_cast<redisReply*>(answer), freeReplyObject);
  if (reply->type == REDIS_REPLY_ERROR) return refusal_in(*reply);
  return copy_of(*reply);
}

// A server that accepts a connection and breaks it off at the first command usually wants something else of
// TLS. It does not say so in the protocol of Redis.
Error RedisConnection::with_advice(Error error, TimePoint deadline) const {
  if (has_answered_ || std::chrono::steady_clock::now() >= deadline) return error;
  error.message += uses_tls_ ? ". If it wants a client certificate, set tls-auth-clients to no"
                             : ". If this port uses TLS, write rediss:// for redis://";
  return error;
}

}  // namespace kcache::core
