#pragma once

#include <kcache/v1/admin.pb.h>

#include <array>

#include "daemon/sessions/request_label.hpp"

namespace kcache::core {

struct ActiveRequest {
  const RequestLabel* label = nullptr;
  Stage stage = Stage::looking_up;
};

// Remembers the latest hits, and carries out the call Activity of admin.proto. The Server owns it, and it is
// used on the event loop only.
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
