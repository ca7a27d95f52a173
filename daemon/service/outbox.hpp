#pragma once

#include <deque>
#include <string>

#include "daemon/service/quotas.hpp"
#include "kcache/v1/cache.pb.h"

namespace kcache::core {

// The items that wait to be sent on one stream. It packs small ones together and cuts large ones
// into chunks.
class Outbox {
 public:
  // `memory` is held until the item has gone.
  void add(v1::ServerItem item, Share memory = {});

  bool empty() const { return pending_.empty(); }
  size_t size() const { return pending_.size(); }

  v1::ServerMessage take_message();

 private:
  struct Pending {
    v1::ServerItem item;
    size_t size = 0;
    Share memory;
  };

  void take_chunk(v1::ServerItem& into);

  std::deque<Pending> pending_;
  // The first item, encoded, while it goes out in chunks.
  std::string encoded_;
  size_t sent_ = 0;
};

}  // namespace kcache::core
