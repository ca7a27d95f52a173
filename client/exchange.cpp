#include "client/exchange.hpp"

#include <map>

#include "client/answers.hpp"
#include "common/units.hpp"

namespace kcache::core {
namespace {

// Well within a user's quota, and enough to keep every worker busy.
constexpr size_t most_open_requests = 512;
// The daemon starts on these while the next are encoded.
constexpr size_t requests_per_message = 32;

class Exchange {
 public:
  Exchange(ItemStream& stream, std::deque<Errand>& waiting, const ExchangeTerms& terms)
      : stream_(stream), waiting_(waiting), terms_(terms) {
    if (terms.intake == nullptr) return;
    stream.connection().watch(terms.intake->descriptor, [this] {
      for (Errand& errand : terms_.intake->take()) waiting_.push_back(std::move(errand));
      // An error shows again when the stream is next read.
      static_cast<void>(send_waiting());
    });
  }

  ~Exchange() {
    stream_.connection().watch(-1, nullptr);
    for (auto& [id, errand] : open_) waiting_.push_back(std::move(errand));
  }

  Result<> run(const std::function<void(Errand, Result<Compiled>)>& ended) {
    if (auto sent = send_waiting(); !sent) return sent;
    if (terms_.meanwhile) terms_.meanwhile();
    while (!open_.empty()) {
      auto item = stream_.receive();
      if (!item) return item.error();
      if (std::holds_alternative<Stage>(item->body) && !is_patient()) {
        return stream_.broken("has not finished a request for " + format_duration(terms_.patience));
      }
      const auto known = open_.find(item->id);
      if (known == open_.end()) continue;
      auto* compiled = std::get_if<Compiled>(&item->body);
      auto* error = std::get_if<Error>(&item->body);
      if (compiled == nullptr && error == nullptr) {
        answer(*item, *known->second.request);
        continue;
      }
      if (compiled != nullptr && !fits(*compiled, *known->second.request))
        return stream_.broken("sent a result that does not fit its request");
      waiting_since_.reset();
      ended(std::move(open_.extract(known).mapped()),
            compiled != nullptr ? Result<Compiled>(std::move(*compiled)) : std::move(*error));
      if (auto sent = open_.size() <= most_open_requests / 2 ? send_waiting() : Result<>(); !sent)
        return sent;
    }
    return {};
  }

 private:
  static bool fits(const Compiled& compiled, const Request& request) {
    return compiled.output.lowered_names.size() ==
           (compiled.output.status == nvrtc_success ? request.name_expressions.size() : 0);
  }

  bool is_patient() {
    const auto now = std::chrono::steady_clock::now();
    if (!waiting_since_) waiting_since_ = now;
    return now - *waiting_since_ < terms_.patience;
  }

  Result<> send_waiting() {
    while (!waiting_.empty() && open_.size() < most_open_requests) {
      for (size_t count = 0; count < requests_per_message && !waiting_.empty();
           ++count, waiting_.pop_front()) {
        const uint64_t id = stream_.next_id();
        stream_.send(id, encode_request(id, *waiting_.front().request, false));
        open_.emplace(id, std::move(waiting_.front()));
      }
      if (auto sent = stream_.transmit(); !sent) return sent;
    }
    return {};
  }

  void answer(const ServerItem& item, Request& request) {
    if (const auto* probes = std::get_if<ProbesQuestion>(&item.body)) {
      stream_.send(item.id, answer_probes(item.id, *probes));
    } else if (const auto* fetch = std::get_if<FetchQuestion>(&item.body)) {
      stream_.send(item.id, answer_fetch(item.id, *fetch));
    } else if (const auto* piece = std::get_if<ToolkitQuestion>(&item.body)) {
      stream_.send(item.id, answer_toolkit(item.id, *piece, request));
    } else if (const auto* resend = std::get_if<ResendQuestion>(&item.body)) {
      if (resend->toolkit_digests) digests_.fill_in(request);
      stream_.send(item.id, encode_request(item.id, request, resend->contents));
    }
  }

  ItemStream& stream_;
  std::deque<Errand>& waiting_;
  const ExchangeTerms& terms_;
  std::map<uint64_t, Errand> open_;
  ToolkitDigests digests_;
  std::optional<std::chrono::steady_clock::time_point> waiting_since_;
};

}  // namespace

Result<> exchange(ItemStream& stream, std::deque<Errand>& errands, const ExchangeTerms& terms,
                  const std::function<void(Errand, Result<Compiled>)>& ended) {
  return Exchange(stream, errands, terms).run(ended);
}

}  // namespace kcache::core
