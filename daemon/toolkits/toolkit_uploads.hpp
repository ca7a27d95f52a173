#pragma once

#include <unordered_map>

#include "common/request/items.hpp"
#include "daemon/base/keyed_queue.hpp"
#include "daemon/base/task_threads.hpp"
#include "daemon/toolkits/toolkits.hpp"

namespace kcache::core {

// A request whose client can send a toolkit. ToolkitUploads shares its ownership during an upload, and calls
// it on the event loop.
class Uploader {
 public:
  virtual ~Uploader() = default;
  // Asks the client for this piece. The uploader passes the answer to ToolkitUploads::supply().
  virtual void fetch_piece(const ToolkitQuestion& question) = 0;
  // Reports the end of the upload or of the promotion.
  virtual void adopted(const Result<>& outcome) = 0;
};

// Receives the toolkits that clients send. If several uploaders offer one toolkit, the first sends it and the
// others wait. If the first fails, the next starts from the beginning.
//
// Only the event loop calls it, except for stop(). It writes files on its own threads.
class ToolkitUploads {
 public:
  struct Offer {
    std::shared_ptr<Uploader> uploader;
    const Tool* tool = nullptr;
    ToolkitInfo info;
    // Each of these files must have its digest.
    std::vector<ToolkitFile> files;
  };

  ToolkitUploads(const Settings& settings, const Clock& clock, Toolkits& toolkits, Executor& loop)
      : settings_(settings), clock_(clock), toolkits_(toolkits), loop_(loop) {}

  // If this returns an error, the uploader is not called.
  Result<> offer(const Digest& key, Offer offer);
  void supply(const Digest& key, const Uploader* uploader, std::string piece);
  // Withdraws the uploader's offer, without calling the uploader.
  void leave(const Digest& key, const Uploader* uploader);
  // Runs Toolkits::promote() off the loop, and reports the outcome to the uploader.
  void promote(const Digest& key, std::shared_ptr<Uploader> uploader);
  // Does the same for Toolkits::open_waiting().
  void open_waiting(const Tool& tool, std::shared_ptr<Uploader> uploader);

  // Fails the uploaders that have stalled, and forgets old refusals.
  void tick();
  void stop() { threads_.stop(); }

 private:
  class Draft;
  struct Upload {
    KeyedQueue<const Uploader*, Offer> offers;
    // This holds what the first uploader has sent so far.
    std::shared_ptr<Draft> draft;
    // This is set while the first uploader has been asked for a piece and has not supplied it.
    std::optional<TimePoint> asked_at;
  };
  struct Refusal {
    TimePoint time;
    Error error;
  };

  void begin(const Digest& key);
  void ask(Upload& upload);
  void on_written(const Digest& key, const std::shared_ptr<Draft>& draft, const Result<bool>& is_whole);
  void fail_first(const Digest& key, const Error& error);
  void end(const Digest& key, const Result<>& outcome);

  const Settings& settings_;
  const Clock& clock_;
  Toolkits& toolkits_;
  Executor& loop_;
  std::unordered_map<Digest, Upload, DigestHash> uploads_;
  // These toolkits were refused recently. They are remembered so that other processes do not each send a
  // hundred megabytes in vain.
  std::unordered_map<Digest, Refusal, DigestHash> refusals_;
  TaskThreads threads_{2};
};

}  // namespace kcache::core
