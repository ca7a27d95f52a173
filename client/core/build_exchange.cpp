#include "client/core/build_exchange.hpp"

#include "client/transport/answers.hpp"

namespace kcache::core {

Result<BuildReply> await_build_reply(ItemStream& stream, uint64_t id, std::chrono::milliseconds patience,
                                     const ObservePaths& observe) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  std::string files;
  uint64_t files_total = 0;
  for (;;) {
    auto item = stream.receive();
    if (!item) return item.error();
    if (std::holds_alternative<Stage>(item->body) && std::chrono::steady_clock::now() > deadline)
      return stream.broken("has not finished a request for " + format_duration(patience));
    if (item->id != id) continue;
    if (const auto* probes = std::get_if<ProbesQuestion>(&item->body)) {
      stream.send(id, observe ? encode_report(id, observe(probes->paths, probes->want_digests))
                              : answer_probes(id, *probes));
    } else if (const auto* piece = std::get_if<FilesPiece>(&item->body)) {
      if (files.empty()) {
        files_total = piece->total_bytes;
        files.reserve(std::min(files_total, gibibyte));
      }
      files += piece->data;
    } else if (auto* compiled = std::get_if<Compiled>(&item->body)) {
      if (files.size() != files_total) return stream.broken("sent a result with pieces missing");
      compiled->output.files = std::move(files);
      return BuildReply(std::move(*compiled));
    } else if (const auto* lease = std::get_if<LeaseQuestion>(&item->body)) {
      return BuildReply(*lease);
    } else if (auto* error = std::get_if<Error>(&item->body)) {
      return BuildReply(std::move(*error));
    }
  }
}

Result<> send_supply(ItemStream& stream, uint64_t id, const Supply& supply) {
  const std::string_view files = supply.files;
  for (size_t at = 0; at < files.size(); at += sent_part_bytes) {
    stream.send(id, encode_files_piece(id, at == 0 ? files.size() : 0, files.substr(at, sent_part_bytes)));
    if (auto sent = stream.transmit(); !sent) return sent;
  }
  stream.send(id, encode_supply(id, supply));
  return {};
}

}  // namespace kcache::core
