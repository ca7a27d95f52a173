#pragma once

#include <vector>

#include "common/request/request.hpp"
#include "daemon/base/caller.hpp"
#include "kcache/v1/cache.pb.h"

// These functions translate between the protocol's messages and the cache's own types. Those that read move
// the large strings out of the message, and check whatever the message's types cannot guarantee.
namespace kcache::core {

Result<Request> read_request(v1::Request& message);
Result<std::vector<Observation>> read_report(const v1::Report& message);
Result<FileAnswers> read_files(v1::Files& message);

void write_question(Question question, v1::ServerItem& item);
void write_answer(const Result<Answer>& answer, v1::ServerItem& item);

}  // namespace kcache::core
