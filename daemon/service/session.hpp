#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>

#include "daemon/cache/cache.hpp"
#include "daemon/service/outbox.hpp"
#include "daemon/service/quotas.hpp"

namespace kcache::core {

// Handles the requests on one client's stream. It implements all of the call Cache.Session except the use of
// gRPC, which is left to the SessionCall that owns it. It is used on the event loop only.
class Session final : public Caller {
 public:
  // `wake` is called when the outbox has gained an item.
  Session(const Settings& settings, Cache& cache, Quotas& quotas, const Peer& peer,
          std::function<void()> wake);
  ~Session() override;

  // An error means that the client has broken the protocol, and the stream must end.
  Result<> receive(v1::ClientMessage& message);

  // Call this when the client has closed its side of the stream, or has gone.
  void end_of_input();

  void tick(std::chrono::steady_clock::time_point now);

  bool has_requests() const { return !open_.empty(); }
  Outbox& outbox() { return outbox_; }

  void ask(uint64_t id, Question question) override;
  void finish(uint64_t id, const Result<Answer>& answer) override;

 private:
  struct OpenRequest {
    // This is null while the request itself is still arriving in chunks.
    std::shared_ptr<OpenLookup> lookup;
    Share request_share;
    Share memory;
    std::string chunks;
    uint64_t chunks_total = 0;
    Share chunks_memory;
    // These hold the files that the client is supplying.
    std::string files;
    uint64_t files_total = 0;
    Share files_memory;
  };

  Result<> receive(v1::ClientItem& item);
  Result<> receive_request(uint64_t id, v1::Request& message);
  Result<> receive_build(uint64_t id, OpenRequest& request, const v1::Build& message);
  Result<> receive_files_piece(uint64_t id, OpenRequest& request, const v1::FilesPiece& piece);
  static Result<> receive_supply(OpenRequest& request, v1::Supply& message);
  Result<> receive_chunk(uint64_t id, const v1::Chunk& chunk);
  Result<> begin_chunks(OpenRequest& request, uint64_t total);
  OpenRequest* open(uint64_t id);
  void cancel(uint64_t id);
  void refuse(uint64_t id, const Error& error);
  void refuse_unanswerable();
  void send_heartbeat();
  void send(uint64_t id, v1::ServerItem item, Share memory = {});

  const Settings& settings_;
  Cache& cache_;
  Quotas& quotas_;
  const Peer peer_;
  const std::function<void()> wake_;
  std::map<uint64_t, OpenRequest> open_;
  Outbox outbox_;
  bool input_ended_ = false;
  std::chrono::steady_clock::time_point next_heartbeat_;
};

}  // namespace kcache::core
