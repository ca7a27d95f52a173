#pragma once

#include <deque>
#include <memory>
#include <string>

#include "common/request/compile_output.hpp"
#include "daemon/sessions/quotas.hpp"
#include "kcache/v1/cache.pb.h"

namespace kcache::core {

// Holds the items that wait to be sent on one stream. It packs small ones together and cuts large ones into
// chunks.
class Outbox {
 public:
  // `memory` is held until all of the item has been taken.
  void add(v1::ServerItem item, Share memory = {});

  // Adds an item that is larger than a chunk, and has been encoded already.
  void add_encoded(uint64_t id, std::shared_ptr<const std::string> encoded, Share memory);

  // Adds the files of a supplied result, which are cut into pieces only as they are taken.
  void add_files(uint64_t id, std::shared_ptr<const CompileOutput> output, std::shared_ptr<Share> memory);

  bool empty() const { return pending_.empty(); }
  size_t size() const { return pending_.size(); }

  // The outbox must not be empty.
  v1::ServerMessage take_message();

 private:
  struct Pending {
    v1::ServerItem item;
    size_t size = 0;
    Share memory;
    // If this is set, the item has only its id, and stands for these files.
    std::shared_ptr<const CompileOutput> with_files = nullptr;
    std::shared_ptr<Share> files_memory = nullptr;
    // An item that goes out in chunks has only its id once this holds its encoding.
    std::shared_ptr<const std::string> encoded = nullptr;
  };

  void take_files_piece(v1::ServerItem& into);

  void take_chunk(v1::ServerItem& into);

  std::deque<Pending> pending_;
  // This says how much of the first item's encoding, or of its files, has been taken.
  size_t sent_ = 0;
};

}  // namespace kcache::core
