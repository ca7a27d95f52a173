#include "client/exchange.hpp"

#include <unordered_map>

#include "common/file_observer.hpp"

namespace kcache::core {
namespace {

// Well within a user's quota, and enough to keep every worker busy.
constexpr size_t most_open_requests = 512;

// Hashes each library once for the whole batch.
class ToolkitDigests {
 public:
  void fill_in(Request& request) {
    for (ToolkitFile& file : request.toolkit) {
      if (has_digest(file.seen.kind)) continue;
      const auto [known, is_new] = seen_.try_emplace(file.path);
      if (is_new) known->second = FileObserver().observe(file.path, true);
      if (has_digest(known->second.kind)) file.seen = known->second;
    }
  }

 private:
  std::unordered_map<std::string, Observation> seen_;
};

}  // namespace

std::string answer_probes(uint64_t id, const ProbesQuestion& question) {
  FileObserver observer(question.max_file_bytes);
  std::vector<Observation> report;
  for (const std::string_view path : question.paths)
    report.push_back(observer.observe(path, question.want_digests));
  return encode_report(id, report);
}

std::string answer_fetch(uint64_t id, const FetchQuestion& question) {
  FileAnswers files;
  if (!question.path.empty()) files.wanted = FileObserver(question.max_file_bytes).read(question.path);
  FileObserver observer(std::min(question.max_file_bytes, max_guessed_bytes / 2));
  uint64_t bytes = 0;
  for (const std::string_view path : question.guesses) {
    FileAnswer file = observer.read(path);
    bytes += file.content.size();
    if (bytes > max_guessed_bytes) break;
    files.guessed.push_back(std::move(file));
    if (bytes > max_guessed_bytes / 4) break;
  }
  return encode_files(id, files);
}

Result<> exchange(ItemStream& stream, std::span<Request* const> requests,
                  const std::function<void()>& meanwhile,
                  const std::function<void(size_t, Result<Compiled>)>& done) {
  std::unordered_map<uint64_t, size_t> open;
  ToolkitDigests digests;
  for (size_t next = 0; next < requests.size() || !open.empty();) {
    const bool is_first_turn = next == 0;
    for (; next < requests.size() && open.size() < most_open_requests; ++next) {
      const uint64_t id = stream.next_id();
      open[id] = next;
      stream.send(id, encode_request(id, *requests[next], false));
    }
    if (is_first_turn) {
      if (auto sent = stream.transmit(); !sent) return sent;
      meanwhile();
    }
    auto item = stream.receive();
    if (!item) return item.error();
    const uint64_t id = item->id;
    const auto known = open.find(id);
    if (known == open.end()) continue;
    const size_t index = known->second;
    Request& request = *requests[index];

    if (auto* compiled = std::get_if<Compiled>(&item->body)) {
      const size_t names = compiled->output.status == nvrtc_success ? request.name_expressions.size() : 0;
      if (compiled->output.lowered_names.size() != names)
        return stream.broken("sent a result that does not fit its request");
      open.erase(known);
      done(index, std::move(*compiled));
    } else if (auto* error = std::get_if<Error>(&item->body)) {
      open.erase(known);
      done(index, std::move(*error));
    } else if (const auto* probes = std::get_if<ProbesQuestion>(&item->body)) {
      stream.send(id, answer_probes(id, *probes));
    } else if (const auto* fetch = std::get_if<FetchQuestion>(&item->body)) {
      stream.send(id, answer_fetch(id, *fetch));
    } else if (const auto* resend = std::get_if<ResendQuestion>(&item->body)) {
      if (resend->toolkit_digests) digests.fill_in(request);
      stream.send(id, encode_request(id, request, resend->contents));
    }
  }
  return {};
}

}  // namespace kcache::core
