#include "client/transport/item_stream.hpp"

namespace kcache::core {

Result<std::unique_ptr<ItemStream>> ItemStream::open(const std::string& socket_path) {
  auto connection = GrpcConnection::open(socket_path);
  if (!connection) return connection.error();
  return std::make_unique<ItemStream>(std::move(*connection));
}

ItemStream::ItemStream(std::unique_ptr<GrpcConnection> connection) : connection_(std::move(connection)) {
  connection_->start_call("/kcache.v1.Cache/Session");
}

void ItemStream::send(uint64_t id, std::string item) {
  // The daemon decodes an item that comes in chunks on another thread than the one that serves hits.
  constexpr size_t max_whole_bytes = 4 * sent_part_bytes;
  if (unsent_bytes_ + item.size() > max_whole_bytes) flush();
  if (item.size() <= max_whole_bytes) {
    unsent_bytes_ += item.size();
    unsent_.push_back(std::move(item));
    return;
  }
  for (size_t at = 0; at < item.size(); at += sent_part_bytes) {
    // Only the first chunk carries the size of the whole item.
    const uint64_t total_bytes = at == 0 ? item.size() : 0;
    unsent_.push_back(encode_chunk(id, total_bytes, std::string_view(item).substr(at, sent_part_bytes)));
    flush();
  }
}

void ItemStream::flush() {
  if (!unsent_.empty()) connection_->send(encode_message(unsent_));
  unsent_.clear();
  unsent_bytes_ = 0;
}

Result<> ItemStream::transmit() {
  flush();
  return connection_->transmit();
}

Result<ServerItem> ItemStream::receive() {
  for (;;) {
    while (received_.empty()) {
      if (const auto read = read_message(); !read) return read.error();
    }
    ServerItem item = std::move(received_.front());
    received_.pop_front();
    if (const auto* piece = std::get_if<FilesPiece>(&item.body)) {
      const auto [known, is_first] = files_.try_emplace(item.id, Chunk{piece->total_bytes, {}});
      if (is_first) known->second.data.reserve(std::min(piece->total_bytes, gibibyte));
      known->second.data += piece->data;
      continue;
    }
    if (auto* compiled = std::get_if<Compiled>(&item.body); compiled != nullptr && files_.contains(item.id)) {
      Chunk files = std::move(files_.extract(item.id).mapped());
      if (files.data.size() != files.total_bytes) return broken("sent a result with pieces missing");
      compiled->output.files = std::move(files.data);
    }
    const Chunk* chunk = std::get_if<Chunk>(&item.body);
    if (chunk == nullptr) return item;

    Chunk& whole = partial_.try_emplace(item.id, Chunk{chunk->total_bytes, {}}).first->second;
    whole.data += chunk->data;
    if (whole.data.size() < whole.total_bytes) continue;
    std::optional<ServerItem> joined;
    if (whole.data.size() == whole.total_bytes) joined = decode_item(whole.data);
    partial_.erase(item.id);
    if (!joined) return broken("sent chunks that do not make an item");
    return std::move(*joined);
  }
}

Result<> ItemStream::read_message() {
  flush();
  const auto message = connection_->receive();
  if (!message) {
    // The stream's requests can be compiled in-process however it has ended, so the error must be one that
    // allows the fallback.
    const Error& error = message.error();
    if (error.code == ErrorCode::unreachable || error.code == ErrorCode::cancelled || is_decline(error.code))
      return error;
    return broken("ended the stream: " + error.message);
  }
  if (!*message) return broken("ended the stream");
  auto items = decode_message(**message);
  if (!items) return broken("sent a malformed message");
  received_.insert(received_.end(), std::make_move_iterator(items->begin()),
                   std::make_move_iterator(items->end()));
  return {};
}

}  // namespace kcache::core
