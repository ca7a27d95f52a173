#include "tests/support/stepped_request.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include "client/transport/answers.hpp"

namespace kcache::testing {

SteppedRequest::SteppedRequest(const std::string& socket, Request request)
    : request_(std::move(request)), stream_(must(ItemStream::open(socket))), id_(stream_->next_id()) {
  stream_->send(id_, encode_request(id_, request_, true));
}

void SteppedRequest::run_until_fetch(const std::string& ending) {
  do {
    if (step()) throw std::runtime_error("the request ended without fetching " + ending);
  } while (!unanswered_ || !unanswered_->path.ends_with(ending));
}

Result<Compiled> SteppedRequest::finish() {
  for (;;) {
    if (auto result = step()) return std::move(*result);
  }
}

std::optional<Result<Compiled>> SteppedRequest::step() {
  if (const auto fetch = std::exchange(unanswered_, std::nullopt))
    stream_->send(id_, answer_fetch(id_, *fetch));
  ServerItem item = must(stream_->receive());
  if (auto* compiled = std::get_if<Compiled>(&item.body)) return std::move(*compiled);
  if (auto* error = std::get_if<Error>(&item.body)) return std::move(*error);
  if (auto* fetch = std::get_if<FetchQuestion>(&item.body))
    unanswered_ = {fetch->path, fetch->max_file_bytes, {}};
  if (const auto* probes = std::get_if<ProbesQuestion>(&item.body)) {
    for (const std::string_view path : probes->paths) {
      probed_.emplace_back(path);
      digests_asked_ += probes->want_digests ? 1 : 0;
    }
    stream_->send(id_, answer_probes(id_, *probes));
  }
  return std::nullopt;
}

// The C library's seteuid() would change every thread.
Result<Compiled> run_call(ItemStream& stream, BuildCall& call) {
  Result<Compiled> answer;
  std::deque<PendingRequest> pending = {{&call, nullptr}};
  must(exchange(
      stream, pending, {std::chrono::minutes(1), nullptr},
      [&](const PendingRequest& /*ended*/, Result<Compiled> result) { answer = std::move(result); }));
  return answer;
}

std::unique_ptr<ItemStream> stream_as(uid_t user, const std::string& socket) {
  if (syscall(SYS_setresuid, -1, user, -1) != 0) throw std::runtime_error("cannot change user");
  auto stream = ItemStream::open(socket);
  if (syscall(SYS_setresuid, -1, 0, -1) != 0) throw std::runtime_error("cannot change back to root");
  return must(std::move(stream));
}

}  // namespace kcache::testing
