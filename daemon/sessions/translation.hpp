#pragma once

#include <vector>

#include "common/request/request.hpp"
#include "daemon/base/caller.hpp"
#include "kcache/v1/cache.pb.h"

// These functions translate between the protocol's messages and the cache's own types. Those that read move
// the large strings out of the message, and check whatever the message's types cannot guarantee.
namespace kcache::core {

// Holds an item with the parts that can be large taken out of it, checked and hashed.
struct ArrivedItem {
  v1::ClientItem item;
  // A request is in one of these two, and `request_bytes` is about the memory that it will hold.
  std::optional<Result<Request>> request = {};
  std::optional<BuildRequest> build = {};
  uint64_t request_bytes = 0;
  std::optional<Result<FileAnswers>> files = {};
};

// This takes time in proportion to the item's size. Any thread may call it.
ArrivedItem read_item(v1::ClientItem item);
Result<std::vector<Observation>> read_report(const v1::Report& message);
// The result lacks the files, which come before the message.
Result<Supply> read_supply(v1::Supply& message);

void write_question(Question question, v1::ServerItem& item);
void write_answer(const Result<Answer>& answer, v1::ServerItem& item);

}  // namespace kcache::core
