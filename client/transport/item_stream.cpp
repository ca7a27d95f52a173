#include "client/transport/item_stream.hpp"

#include <atomic>

#include "common/os/huge_pages.hpp"

namespace kcache::core {
namespace {

constinit std::atomic<std::string*> spare_buffer = nullptr;

std::string buffer_for_files(uint64_t size) {
  const std::unique_ptr<std::string> spare(size > sent_part_bytes ? spare_buffer.exchange(nullptr) : nullptr);
  std::string buffer;
  if (spare && spare->capacity() >= size) buffer.swap(*spare);
  reserve_more(buffer, std::min(size, gibibyte));
  return buffer;
}

}  // namespace

void reuse_for_files(std::string buffer) {
  if (buffer.capacity() <= sent_part_bytes || buffer.capacity() > 4 * mebibyte) return;
  buffer.clear();
  delete spare_buffer.exchange(new (std::nothrow) std::string(std::move(buffer)));
}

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

Result<> ItemStream::drain() {
  flush();
  return connection_->drain();
}

Result<ServerItem> ItemStream::receive() {
  for (;;) {
    while (received_.empty()) {
      if (const auto read = read_message(); !read) return read.error();
    }
    ServerItem item = std::move(received_.front());
    received_.pop_front();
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
    if (!joined || std::holds_alternative<FilesPiece>(joined->body))
      return broken("sent chunks that do not make an item");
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
  for (ServerItem& item : *items) {
    if (const auto* piece = std::get_if<FilesPiece>(&item.body)) {
      const auto [known, is_first] = files_.try_emplace(item.id, Chunk{piece->total_bytes, {}});
      if (is_first) known->second.data = buffer_for_files(piece->total_bytes);
      known->second.data += piece->data;
    } else {
      received_.push_back(std::move(item));
    }
  }
  return {};
}

}  // namespace kcache::core
