#pragma once

#include <deque>
#include <unordered_map>

#include "common/items.hpp"
#include "daemon/compiler/toolkits.hpp"
#include "daemon/task_threads.hpp"

namespace kcache::core {

// A request whose client can send a toolkit.
class Donor {
 public:
  virtual ~Donor() = default;
  // Get this from your client, and supply() it.
  virtual void fetch_piece(const ToolkitQuestion& question) = 0;
  virtual void adopted(const Result<>& outcome) = 0;
};

// The toolkits that are arriving from clients. Of the donors of one toolkit, the first sends it and
// the others wait. If that one fails, the next starts afresh. For the event loop only.
class Adoptions {
 public:
  using Clock = std::chrono::steady_clock;

  struct Offer {
    std::shared_ptr<Donor> donor;
    ToolkitInfo info;
    // With their digests.
    std::vector<ToolkitFile> files;
  };

  Adoptions(const Settings& settings, Toolkits& toolkits, Executor& loop)
      : settings_(settings), toolkits_(toolkits), loop_(loop) {}

  // After an error, the donor is not called.
  Result<> offer(const Digest& key, Offer offer);
  void supply(const Digest& key, const Donor* donor, std::string piece);
  void leave(const Digest& key, const Donor* donor);
  void promote(const Digest& key, std::shared_ptr<Donor> donor);

  void tick(Clock::time_point now);
  void stop() { threads_.stop(); }

 private:
  class Draft;
  struct Adoption {
    std::deque<Offer> offers;
    // The first donor's. Null before its first piece.
    std::shared_ptr<Draft> draft;
    std::optional<Clock::time_point> asked_at;
  };

  void begin(const Digest& key);
  void ask(Adoption& adoption);
  void on_written(const Digest& key, const std::shared_ptr<Draft>& draft, const Result<bool>& is_whole);
  void fail_first(const Digest& key, const Error& error);
  void end(const Digest& key, const Result<>& outcome);

  const Settings& settings_;
  Toolkits& toolkits_;
  Executor& loop_;
  std::unordered_map<Digest, Adoption, DigestHash> adoptions_;
  // So that not every process sends a hundred megabytes in vain.
  std::unordered_map<Digest, std::pair<Clock::time_point, Error>, DigestHash> refusals_;
  TaskThreads threads_{2};
};

}  // namespace kcache::core
