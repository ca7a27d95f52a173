#pragma once

#include <kcache/v1/admin.pb.h>

#include <array>

#include "common/base/clock.hpp"
#include "common/base/text.hpp"
#include "daemon/base/caller.hpp"

namespace kcache::core {

// Says whose a request is and what it is for, for the log and for "cachectl top".
struct RequestLabel {
  // A long name keeps its end, which has the file's own name.
  void set_name(std::string_view whole) {
    constexpr size_t max_bytes = 200;
    name = last_bytes(whole, max_bytes);
  }

  uid_t uid = 0;
  pid_t pid = 0;
  TimePoint arrived_at;
  // These two are empty until the request has been read.
  std::string tool = {};
  std::string name = {};
  // If the program's own name says nothing, a kernel's takes its place as soon as one is known.
  bool wants_kernel_name = false;
  // This is set for a supplied result.
  std::optional<Digest> scope = {};
};

struct ActiveRequest {
  const RequestLabel* label = nullptr;
  Stage stage = Stage::looking_up;
};

// Remembers the latest hits, and carries out the call Activity of admin.proto.
class Activity {
 public:
  void note_hit(RequestLabel request) { hits_[hit_count_++ % hits_.size()] = std::move(request); }

  v1::ActivityResponse report(std::vector<ActiveRequest> open, const Peer& peer, TimePoint now) const;

 private:
  // Each hit replaces the oldest.
  std::array<RequestLabel, 256> hits_;
  size_t hit_count_ = 0;
};

}  // namespace kcache::core
