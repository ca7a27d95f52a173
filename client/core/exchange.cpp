#include "client/core/exchange.hpp"

#include <map>

#include "client/process/cancellation.hpp"
#include "client/transport/answers.hpp"
#include "common/base/units.hpp"

namespace kcache::core {
namespace {

// This many open requests are well within a user's quota, and enough to keep every worker busy.
constexpr size_t max_open_requests = 512;
// The daemon starts on one message's requests while the next are encoded.
constexpr size_t requests_per_message = 32;

using Ended = std::function<void(PendingRequest, Result<Compiled>)>;

// An Exchange holds the state of one call of exchange(), which owns it and runs it on the calling thread. A
// request moves from `waiting_` to `open_` when it is sent. The destructor moves unfinished requests back.
class Exchange {
 public:
  Exchange(ItemStream& stream, std::deque<PendingRequest>& waiting, const ExchangeOptions& options,
           const Ended& ended)
      : stream_(stream), waiting_(waiting), options_(options), ended_(ended) {
    if (options.intake == nullptr) return;
    stream.connection().watch(options.intake->descriptor, [this] {
      for (PendingRequest& pending : options_.intake->take()) waiting_.push_back(std::move(pending));
      // An error shows again when the stream is next read.
      static_cast<void>(send_waiting());
    });
  }

  ~Exchange() {
    stream_.connection().watch(-1, nullptr);
    for (auto& [id, pending] : open_) waiting_.push_back(std::move(pending));
  }

  Result<> run() {
    if (auto sent = send_waiting(); !sent) return sent;
    if (options_.after_sending) options_.after_sending();
    while (!open_.empty()) {
      auto item = stream_.receive();
      if (!item) return item.error();
      if (std::holds_alternative<Stage>(item->body)) {
        if (auto in_time = check_timeout(); !in_time) return in_time;
        if (auto withdrawn = withdraw(); !withdrawn) return withdrawn;
      }
      const auto known = open_.find(item->id);
      if (known == open_.end()) continue;
      if (auto* error = std::get_if<Error>(&item->body)) {
        end(item->id, std::move(*error));
      } else if (auto taken =
                     std::visit([&](auto* request) { return take(*item, *request); }, known->second.request);
                 !taken) {
        return taken;
      }
      if (open_.size() <= max_open_requests / 2) {
        if (auto sent = send_waiting(); !sent) return sent;
      }
    }
    return {};
  }

 private:
  void end(uint64_t id, Result<Compiled> result) {
    waiting_since_.reset();
    ended_(std::move(open_.extract(id).mapped()), std::move(result));
  }

  // Each heartbeat calls this. The time counts from the first heartbeat since a request last ended.
  Result<> check_timeout() {
    const auto now = std::chrono::steady_clock::now();
    if (!waiting_since_) waiting_since_ = now;
    if (now - *waiting_since_ < options_.timeout) return {};
    return stream_.broken("has not finished a request for " + format_duration(options_.timeout));
  }

  // Ends the requests that have been withdrawn, and cancels those of them that the daemon has.
  Result<> withdraw() {
    const auto end_if_withdrawn = [](const PendingRequest& pending) {
      const bool is_withdrawn = pending.is_withdrawn != nullptr && *pending.is_withdrawn;
      if (is_withdrawn) pending.done(CancelScope::error());
      return is_withdrawn;
    };
    std::erase_if(waiting_, end_if_withdrawn);
    const size_t count = std::erase_if(open_, [&](const auto& open) {
      if (!end_if_withdrawn(open.second)) return false;
      stream_.send(open.first, encode_cancel(open.first));
      return true;
    });
    if (count == 0) return {};
    if (auto sent = stream_.transmit(); !sent) return sent;
    return send_waiting();
  }

  Result<> send_waiting() {
    while (!waiting_.empty() && open_.size() < max_open_requests) {
      for (size_t count = 0; count < requests_per_message && !waiting_.empty(); ++count) {
        const BuildCall* build = waiting_.front().build();
        const uint64_t id = build != nullptr && build->lease ? build->lease->id : stream_.next_id();
        const PendingRequest& pending = open_.emplace(id, std::move(waiting_.front())).first->second;
        waiting_.pop_front();
        if (build == nullptr) {
          stream_.send(id, encode_request(id, *pending.compile(), false));
        } else if (!build->lease) {
          stream_.send(id, encode_build(id, build->request));
        } else if (auto sent = send_supply(id, build->lease->terms, *build->supply); !sent) {
          return sent;
        }
      }
      if (auto sent = stream_.transmit(); !sent) return sent;
    }
    return {};
  }

  Result<> send_supply(uint64_t id, const LeaseQuestion& terms, const Supply& supply) {
    const std::string_view files = supply.files;
    if (const uint64_t size = files.size() + supply.probes.packed().size(); size > terms.max_result_bytes) {
      stream_.send(id, encode_cancel(id));
      end(id, too_large_to_supply(size, terms.max_result_bytes));
      return stream_.transmit();
    }
    // The daemon only copies a piece, so it may be as large as goes without chunks.
    constexpr size_t piece_bytes = 3 * sent_part_bytes;
    for (size_t at = 0; at < files.size(); at += piece_bytes) {
      stream_.send(id, encode_files_piece(id, at == 0 ? files.size() : 0, files.substr(at, piece_bytes)));
      // Otherwise the connection's buffer would grow into another copy of the files.
      if (auto sent = stream_.drain(); !sent) return sent;
    }
    stream_.send(id, encode_supply(id, supply));
    return {};
  }

  Result<> take(ServerItem& item, Request& request) {
    if (auto* compiled = std::get_if<Compiled>(&item.body)) {
      // A successful result has one lowered name for each name expression, and a failed one has none.
      const size_t expected = compiled->output.status == status_success ? request.name_expressions.size() : 0;
      if (compiled->output.lowered_names.size() != expected)
        return stream_.broken("sent a result that does not fit its request");
      end(item.id, std::move(*compiled));
    } else if (const auto* probes = std::get_if<ProbesQuestion>(&item.body)) {
      stream_.send(item.id, answer_probes(item.id, *probes));
    } else if (const auto* fetch = std::get_if<FetchQuestion>(&item.body)) {
      stream_.send(item.id, answer_fetch(item.id, *fetch));
    } else if (const auto* piece = std::get_if<ToolkitQuestion>(&item.body)) {
      stream_.send(item.id, answer_toolkit(item.id, *piece, request));
    } else if (const auto* resend = std::get_if<ResendQuestion>(&item.body)) {
      if (resend->toolkit_digests) digests_.fill_in(request);
      stream_.send(item.id, encode_request(item.id, request, resend->contents));
    }
    return {};
  }

  Result<> take(ServerItem& item, BuildCall& build) {
    if (auto* compiled = std::get_if<Compiled>(&item.body)) {
      end(item.id, std::move(*compiled));
    } else if (const auto* probes = std::get_if<ProbesQuestion>(&item.body)) {
      const ObservePaths& observe = build.request.observe;
      stream_.send(item.id, observe ? encode_report(item.id, observe(probes->paths, probes->want_digests))
                                    : answer_probes(item.id, *probes));
    } else if (const auto* terms = std::get_if<LeaseQuestion>(&item.body)) {
      if (build.lease) return stream_.broken("gave a second lease");
      if (build.supply != nullptr) return send_supply(item.id, *terms, *build.supply);
      build.lease = {item.id, *terms};
      end(item.id, Compiled());
    }
    return {};
  }

  ItemStream& stream_;
  std::deque<PendingRequest>& waiting_;
  const ExchangeOptions& options_;
  const Ended& ended_;
  std::map<uint64_t, PendingRequest> open_;
  ToolkitDigests digests_;
  std::optional<std::chrono::steady_clock::time_point> waiting_since_;
};

}  // namespace

Result<> exchange(ItemStream& stream, std::deque<PendingRequest>& requests, const ExchangeOptions& options,
                  const Ended& ended) {
  return Exchange(stream, requests, options, ended).run();
}

}  // namespace kcache::core
