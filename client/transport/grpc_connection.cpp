#include "client/transport/grpc_connection.hpp"

#include <endian.h>
#include <nghttp2/nghttp2.h>
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <charconv>
#include <new>
#include <utility>

#include "client/process/cancellation.hpp"
#include "common/base/record.hpp"
#include "common/base/text.hpp"
#include "common/os/unix_socket.hpp"
#include "common/request/items.hpp"

namespace kcache::core {
namespace {

// A gRPC message starts with one byte that says whether it is compressed, and its size in four big-endian
// bytes.
constexpr size_t prefix_bytes = 5;
constexpr size_t buffer_bytes = 256 * kibibyte;
constexpr size_t max_message_bytes = 4 * max_chunk_bytes;

std::string_view text_of(const uint8_t* bytes, size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

nghttp2_nv header(std::string_view name, std::string_view value) {
  const auto bytes = [](std::string_view text) {
    return reinterpret_cast<uint8_t*>(const_cast<char*>(text.data()));
  };
  return {bytes(name), bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE};
}

std::string percent_decoded(std::string_view text) {
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    unsigned char byte = 0;
    const char* digits = text.data() + at + 1;
    const bool escaped = text[at] == '%' && at + 2 < text.size() &&
                         std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    if (escaped) {
      plain += static_cast<char>(byte);
      at += 2;
    } else {
      plain += text[at];
    }
  }
  return plain;
}

// Returns how long a wait may go on whose time is up. The variable is read only then, so it costs a hit
// nothing. A wait below the usual limit is just a look, and stays short.
Result<std::chrono::milliseconds> extended(std::chrono::milliseconds silence) {
  const std::string text = environment_value("KCACHE_SILENCE_LIMIT");
  if (text.empty() || silence < silence_limit) return silence;
  auto limit = parse_duration(text);
  if (!limit) return Error{limit.error().code, "KCACHE_SILENCE_LIMIT: " + limit.error().message};
  return limit;
}

}  // namespace

// nghttp2 calls these functions from within transmit() and exchange(), on the thread that uses the
// connection. They have no state of their own.
struct GrpcConnection::Callbacks {
  static GrpcConnection& of(void* connection) { return *static_cast<GrpcConnection*>(connection); }

  static ssize_t provide_data(nghttp2_session* /*session*/, int32_t stream, uint8_t* into, size_t room,
                              uint32_t* flags, nghttp2_data_source* /*source*/, void* connection) {
    GrpcConnection& self = of(connection);
    if (stream != self.stream_) return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    const size_t count = self.outgoing_.copy(reinterpret_cast<char*>(into), room, self.outgoing_taken_);
    self.outgoing_taken_ += count;
    if (self.outgoing_taken_ < self.outgoing_.size()) return static_cast<ssize_t>(count);
    self.outgoing_.clear();
    self.outgoing_taken_ = 0;
    if (self.outgoing_.capacity() > max_chunk_bytes) self.outgoing_.shrink_to_fit();
    if (self.sending_finished_) *flags |= NGHTTP2_DATA_FLAG_EOF;
    // nghttp2 asks for data again after send() or finish_sending() has resumed the stream.
    if (count == 0 && !self.sending_finished_) return NGHTTP2_ERR_DEFERRED;
    return static_cast<ssize_t>(count);
  }

  static int on_data(nghttp2_session* /*session*/, uint8_t /*flags*/, int32_t stream, const uint8_t* data,
                     size_t size, void* connection) {
    if (stream == of(connection).stream_) of(connection).incoming_ += text_of(data, size);
    return 0;
  }

  static int on_header(nghttp2_session* /*session*/, const nghttp2_frame* frame, const uint8_t* name,
                       size_t name_size, const uint8_t* value, size_t value_size, uint8_t /*flags*/,
                       void* connection) {
    GrpcConnection& self = of(connection);
    if (frame->hd.stream_id != self.stream_) return 0;
    if (text_of(name, name_size) == "grpc-status") self.status_ = text_of(value, value_size);
    if (text_of(name, name_size) == "grpc-message")
      self.status_message_ = percent_decoded(text_of(value, value_size));
    return 0;
  }

  static int on_frame(nghttp2_session* /*session*/, const nghttp2_frame* frame, void* connection) {
    const bool is_last =
        frame->hd.type == NGHTTP2_HEADERS && (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) != 0;
    if (is_last && frame->hd.stream_id == of(connection).stream_) of(connection).call_ended_ = true;
    return 0;
  }

  static int on_close(nghttp2_session* /*session*/, int32_t stream, uint32_t /*error*/, void* connection) {
    if (stream == of(connection).stream_) of(connection).call_ended_ = true;
    return 0;
  }
};

Result<std::unique_ptr<GrpcConnection>> GrpcConnection::open(const std::string& socket_path) {
  auto socket = connect_to(socket_path, silence_limit);
  if (!socket) return socket.error();
  return std::make_unique<GrpcConnection>(socket_path, std::move(*socket));
}

GrpcConnection::GrpcConnection(std::string socket_path, Descriptor socket)
    : socket_path_(std::move(socket_path)), socket_(std::move(socket)), read_buffer_(new char[buffer_bytes]) {
  nghttp2_session_callbacks* callbacks = nullptr;
  if (nghttp2_session_callbacks_new(&callbacks) != 0) throw std::bad_alloc();
  nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, Callbacks::on_data);
  nghttp2_session_callbacks_set_on_header_callback(callbacks, Callbacks::on_header);
  nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, Callbacks::on_frame);
  nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, Callbacks::on_close);
  const int failure = nghttp2_session_client_new(&session_, callbacks, this);
  nghttp2_session_callbacks_del(callbacks);
  if (failure != 0) throw std::bad_alloc();

  // The socket's own buffer limits how fast the daemon sends, so HTTP/2's flow control is opened fully.
  const nghttp2_settings_entry settings[] = {{NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, NGHTTP2_MAX_WINDOW_SIZE},
                                             {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, max_chunk_bytes},
                                             {NGHTTP2_SETTINGS_ENABLE_PUSH, 0}};
  nghttp2_submit_settings(session_, NGHTTP2_FLAG_NONE, settings, std::size(settings));
  nghttp2_session_set_local_window_size(session_, NGHTTP2_FLAG_NONE, 0, NGHTTP2_MAX_WINDOW_SIZE);
}

GrpcConnection::~GrpcConnection() {
  nghttp2_session_del(session_);
}

void GrpcConnection::start_call(std::string_view method) {
  outgoing_.clear();
  incoming_.clear();
  outgoing_taken_ = incoming_taken_ = 0;
  sending_finished_ = false;
  status_.clear();
  status_message_.clear();
  const nghttp2_nv headers[] = {header(":method", "POST"), header(":scheme", "http"),
                                header(":path", method),   header(":authority", "localhost"),
                                header("te", "trailers"),  header("content-type", "application/grpc")};
  const nghttp2_data_provider body{{}, Callbacks::provide_data};
  stream_ = nghttp2_submit_request(session_, nullptr, headers, std::size(headers), &body, nullptr);
  call_ended_ = stream_ < 0;
}

void GrpcConnection::send(std::string_view message) {
  outgoing_.append(1, '\0').append(bytes_of(htobe32(static_cast<uint32_t>(message.size())))).append(message);
  nghttp2_session_resume_data(session_, stream_);
}

void GrpcConnection::finish_sending() {
  sending_finished_ = true;
  nghttp2_session_resume_data(session_, stream_);
}

Result<std::optional<std::string_view>> GrpcConnection::receive(std::chrono::milliseconds silence) {
  for (;;) {
    const std::string_view waiting = std::string_view(incoming_).substr(incoming_taken_);
    if (waiting.size() >= prefix_bytes) {
      uint32_t size = 0;
      waiting.copy(reinterpret_cast<char*>(&size), sizeof size, 1);
      size = be32toh(size);
      if (waiting[0] != 0 || size > max_message_bytes)
        return broken("sent a message that is compressed or too large");
      if (waiting.size() - prefix_bytes >= size) {
        incoming_taken_ += prefix_bytes + size;
        return std::optional(waiting.substr(prefix_bytes, size));
      }
    }
    if (call_ended_) {
      constexpr std::string_view grpc_status_ok = "0";
      if (status_ == grpc_status_ok) return std::optional<std::string_view>();
      return call_error();
    }
    incoming_.erase(0, incoming_taken_);
    incoming_taken_ = 0;
    if (const auto exchanged = exchange(silence); !exchanged) return exchanged.error();
  }
}

Result<std::string> GrpcConnection::call(std::string_view method, std::string_view request,
                                         std::chrono::milliseconds silence) {
  start_call(method);
  send(request);
  finish_sending();
  std::optional<std::string> response;
  for (;;) {
    const auto message = receive(silence);
    if (!message) return message.error();
    if (!*message) break;
    response = **message;
  }
  if (!response) return broken("sent no response");
  return std::move(*response);
}

Result<> GrpcConnection::transmit() {
  for (;;) {
    while (unsent_frames_.size() < buffer_bytes) {
      const uint8_t* data = nullptr;
      const ssize_t size = nghttp2_session_mem_send(session_, &data);
      if (size < 0)
        return broken(std::string("cannot be sent to: ") + nghttp2_strerror(static_cast<int>(size)));
      if (size == 0) break;
      unsent_frames_ += text_of(data, static_cast<size_t>(size));
    }
    if (unsent_frames_.empty()) return {};
    const ssize_t count =
        ::send(socket_.get(), unsent_frames_.data(), unsent_frames_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    // If the daemon has gone, the next read reports that, and may still deliver the daemon's reason.
    if (count < 0) return {};
    unsent_frames_.erase(0, static_cast<size_t>(count));
  }
}

Result<> GrpcConnection::drain() {
  Result<> sent = transmit();
  while (sent && !call_ended_ && outgoing_.size() > buffer_bytes) sent = exchange(silence_limit);
  return sent;
}

Result<> GrpcConnection::exchange(std::chrono::milliseconds silence) {
  fell_silent_ = false;
  if (!socket_) return broken("was connected to by the parent process");
  // No round of the loop counts as more silence than this. A longer round means that this thread was held up,
  // and the daemon may have been held up with it, as when a whole job is suspended.
  constexpr std::chrono::milliseconds longest_round(500);
  short ready = 0;
  for (std::chrono::nanoseconds left = silence;;) {
    const auto began = std::chrono::steady_clock::now();
    if (CancelScope::is_cancelled()) return CancelScope::error();
    const bool had_backlog = outgoing_.size() > buffer_bytes;
    if (auto sent = transmit(); !sent) return sent;
    // This is all that drain() waits for. The daemon may have nothing to say until its next heartbeat.
    if (had_backlog && outgoing_.empty()) return {};
    const auto events = static_cast<short>(unsent_frames_.empty() ? POLLIN : POLLIN | POLLOUT);
    pollfd watched[] = {{socket_.get(), events, 0}, {watched_, POLLIN, 0}};
    const nfds_t watched_count = watched_ < 0 ? 1 : 2;
    const auto timeout = std::min(std::chrono::ceil<std::chrono::milliseconds>(left), longest_round);
    poll(watched, watched_count, static_cast<int>(CancelScope::limit(timeout).count()));
    if (watched[1].revents != 0) on_watched_();
    ready = watched[0].revents;
    if (ready != 0) break;
    // One more poll follows when the time is up, as the daemon may have answered since the last poll.
    if (left.count() <= 0) {
      const auto allowed = extended(silence);
      fell_silent_ = !allowed || *allowed <= silence;
      if (fell_silent_) {
        return broken("has not answered for " + format_duration(silence) +
                      (allowed ? "" : ". " + allowed.error().message));
      }
      left = *allowed - std::exchange(silence, *allowed);
      continue;
    }
    left -=
        std::min<std::chrono::nanoseconds>({std::chrono::steady_clock::now() - began, longest_round, left});
  }

  if (ready == POLLOUT) return {};
  const ssize_t count = recv(socket_.get(), read_buffer_.get(), buffer_bytes, MSG_DONTWAIT);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return {};
  if (count <= 0) return broken("closed the connection");
  const ssize_t parsed = nghttp2_session_mem_recv(
      session_, reinterpret_cast<const uint8_t*>(read_buffer_.get()), static_cast<size_t>(count));
  if (parsed < 0) return broken("does not speak HTTP/2");
  return {};
}

Error GrpcConnection::broken(const std::string& how) const {
  return {ErrorCode::unreachable, "kcached at " + socket_path_ + " " + how};
}

Error GrpcConnection::call_error() const {
  // The numbers are gRPC's INVALID_ARGUMENT, NOT_FOUND, PERMISSION_DENIED, RESOURCE_EXHAUSTED and INTERNAL.
  constexpr std::pair<std::string_view, ErrorCode> statuses[] = {{"3", ErrorCode::invalid_argument},
                                                                 {"5", ErrorCode::not_found},
                                                                 {"7", ErrorCode::permission_denied},
                                                                 {"8", ErrorCode::over_limit},
                                                                 {"13", ErrorCode::io}};
  for (const auto& [status, code] : statuses) {
    if (status_ == status) return {code, status_message_};
  }
  return broken("ended the call" + (status_message_.empty() ? "" : ": " + status_message_));
}

}  // namespace kcache::core
