#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>

#include "daemon/base/fair_threads.hpp"
#include "daemon/cache/cache.hpp"
#include "daemon/sessions/activity.hpp"
#include "daemon/sessions/outbox.hpp"
#include "daemon/sessions/quotas.hpp"
#include "daemon/sessions/request_log.hpp"
#include "daemon/sessions/translation.hpp"

namespace kcache::core {

// Handles the requests on one client's stream. It implements all of the call Cache.Session except the use of
// gRPC, which is left to the SessionCall that owns it.
class Session final : public Caller, public std::enable_shared_from_this<Session> {
 public:
  // The parts of the daemon that a session calls. All of them outlive it.
  struct Services {
    const Settings& settings;
    Cache& cache;
    Quotas& quotas;
    RequestLog& log;
    Activity& activity;
    Executor& loop;
    // This decodes and encodes large items, for which the loop must not wait.
    FairThreads& background;
  };

  // `wake` is called when the outbox has gained an item, or the session has broken.
  Session(const Services& services, const Peer& peer, std::function<void()> wake);
  ~Session() override;

  void receive(v1::ClientMessage& message);
  // Once this is set, the client has broken the protocol, and the stream must end.
  const std::optional<Error>& broken() const { return broken_; }

  // Call this when the client has closed its side of the stream, or has gone.
  void end_of_input();

  void tick(std::chrono::steady_clock::time_point now);

  bool has_requests() const { return !open_.empty(); }
  // The result is valid until the loop goes on.
  void list_requests(std::vector<ActiveRequest>& into) const;
  Outbox& outbox() { return outbox_; }

  void ask(uint64_t id, Question question) override;
  Result<> hold(uint64_t id, Holding what, uint64_t bytes) override;
  bool try_hold_lists(uint64_t id, const void* lists, uint64_t bytes) override;
  void finish(uint64_t id, const Result<Answer>& answer) override;

 private:
  struct OpenRequest {
    RequestLabel label;
    // This is null while the request itself is still arriving in chunks, and once it has its answer.
    std::shared_ptr<OpenLookup> lookup;
    Share request_share;
    Share memory;
    // There is one for each kind of Holding.
    std::array<Share, 3> held;
    std::shared_ptr<Share> lists_memory;
    // While a large item of the request is being decoded or encoded, this is the number of that task.
    std::optional<uint64_t> background_task;
    bool is_answered = false;
    std::string chunks;
    uint64_t chunks_total = 0;
    Share chunks_memory;
    // These hold the files that the client is supplying.
    std::string files;
    uint64_t files_total = 0;
    Share files_memory;
  };

  // Runs `work` off the loop, and then gives `then` the request, the result and `memory`. `then` is not
  // called if the request has ended meanwhile, or has started another such task.
  template <typename Work, typename Then>
  void in_background(uint64_t id, Share memory, Work work, Then then);

  void note_if_broken(const Result<>& received);
  Result<> receive(ArrivedItem arrived);
  Result<> receive_request(ArrivedItem& arrived);
  Result<> receive_build(uint64_t id, OpenRequest& request, const BuildRequest& build);
  Result<> receive_files_piece(uint64_t id, OpenRequest& request, const v1::FilesPiece& piece);
  static Result<> receive_supply(OpenRequest& request, v1::Supply& message);
  Result<> receive_chunk(uint64_t id, const v1::Chunk& chunk);
  void decode_chunks(uint64_t id, OpenRequest& request);
  Result<> begin_chunks(OpenRequest& request, uint64_t total);
  OpenRequest* open(uint64_t id);
  void cancel(uint64_t id);
  void refuse(uint64_t id, const Error& error);
  void note_end(uint64_t id, const Result<Answer>& answer);
  void send_large_answer(uint64_t id, const Answer& answer, Share memory);
  void refuse_unanswerable();
  void send_heartbeat();
  void send(uint64_t id, v1::ServerItem item, Share memory = {});

  const Services services_;
  const Peer peer_;
  const std::function<void()> wake_;
  std::map<uint64_t, OpenRequest> open_;
  Outbox outbox_;
  std::optional<Error> broken_;
  uint64_t background_tasks_ = 0;
  bool input_ended_ = false;
  std::chrono::steady_clock::time_point next_heartbeat_;
};

}  // namespace kcache::core
