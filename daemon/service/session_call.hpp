#pragma once

#include <memory>
#include <optional>

#include "daemon/service/event_loop.hpp"
#include "daemon/sessions/session.hpp"
#include "kcache/v1/cache.grpc.pb.h"

namespace kcache::core {

// Owns a Session, and moves its messages over a gRPC stream. The Server and the pending operations own it
// together.
class SessionCall : public std::enable_shared_from_this<SessionCall> {
 public:
  explicit SessionCall(EventLoop& loop) : loop_(loop) {}

  // Calls `arrived` when a client opens the stream. That function must call either serve() or close().
  void await(v1::Cache::AsyncService& service,
             std::function<void(const std::shared_ptr<SessionCall>&)> arrived) {
    void* tag = loop_.tag([self = shared_from_this(), arrived = std::move(arrived)](bool ok) {
      if (ok) arrived(self);
    });
    service.RequestSession(&context_, &stream_, loop_.queue(), loop_.queue(), tag);
  }

  std::string peer() const { return context_.peer(); }

  // `on_message` is called after each message, and `on_closed` once at the end.
  void serve(const Session::Services& services, const Peer& peer, Share connection,
             std::function<void()> on_message, std::function<void()> on_closed) {
    connection_ = std::move(connection);
    on_message_ = std::move(on_message);
    on_closed_ = std::move(on_closed);
    session_ = std::make_shared<Session>(services, peer, [this] { wake(); });
    start_operations();
  }

  // Returns whether there are open requests.
  bool tick(TimePoint now) {
    if (session_) session_->tick(now);
    return session_ && session_->has_requests();
  }

  void list_requests(std::vector<ActiveRequest>& into) const {
    if (session_) session_->list_requests(into);
  }

  bool has_work() const {
    return session_ && (writing_ || session_->has_requests() || !session_->outbox().empty());
  }

  void close(const grpc::Status& status) {
    if (status_) return;
    const auto self = shared_from_this();
    status_ = status;
    session_.reset();
    connection_ = {};
    if (on_closed_) on_closed_();
    start_operations();
  }

 private:
  // A client that does not read must not make the daemon keep ever more refusals for it, so reading pauses at
  // this many unsent items.
  static constexpr size_t max_unsent_items = 1 << 14;

  // The write is deferred, so that all the items that one event produces go out in one message.
  void wake() {
    if (woken_) return;
    woken_ = true;
    loop_.defer([self = shared_from_this()] {
      self->woken_ = false;
      self->start_operations();
    });
  }

  // Starts whichever operations are due. The write goes first, as the client is waiting for it.
  void start_operations() {
    if (status_) {
      if (writing_ || finished_) return;
      finished_ = true;
      return stream_.Finish(*status_, loop_.tag([self = shared_from_this()](bool /*ok*/) {}));
    }
    if (const std::optional<Error>& broken = session_->broken()) return close(status_of(*broken));
    Outbox& outbox = session_->outbox();
    if (!writing_ && !outbox.empty()) {
      writing_ = true;
      stream_.Write(outbox.take_message(),
                    loop_.tag([self = shared_from_this()](bool ok) { self->on_written(ok); }));
    }
    if (input_ended_) {
      if (!writing_ && !session_->has_requests()) close(grpc::Status::OK);
    } else if (!reading_ && outbox.size() < max_unsent_items) {
      reading_ = true;
      stream_.Read(&incoming_, loop_.tag([self = shared_from_this()](bool ok) { self->on_read(ok); }));
    }
  }

  void on_read(bool ok) {
    reading_ = false;
    if (status_) return;
    if (!ok) {
      input_ended_ = true;
      session_->end_of_input();
    } else {
      session_->receive(incoming_);
    }
    // The message is freed at the end of this function, so that freeing it does not delay the answer.
    const v1::ClientMessage handled = std::move(incoming_);
    start_operations();
    on_message_();
  }

  void on_written(bool ok) {
    writing_ = false;
    if (!ok) close(grpc::Status::CANCELLED);
    start_operations();
  }

  EventLoop& loop_;
  grpc::ServerContext context_;
  grpc::ServerAsyncReaderWriter<v1::ServerMessage, v1::ClientMessage> stream_{&context_};
  v1::ClientMessage incoming_;
  Share connection_;
  std::function<void()> on_message_;
  std::function<void()> on_closed_;
  std::shared_ptr<Session> session_;
  // This is set when the stream is to end.
  std::optional<grpc::Status> status_;
  bool reading_ = false;
  bool writing_ = false;
  bool woken_ = false;
  bool input_ended_ = false;
  bool finished_ = false;
};

}  // namespace kcache::core
