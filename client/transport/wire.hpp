#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "common/request/build_request.hpp"
#include "common/request/compiled.hpp"
#include "common/request/items.hpp"
#include "common/request/request.hpp"

// These functions encode and decode the client's side of cache.proto.
namespace kcache::core {

struct Chunk {
  uint64_t total_bytes = 0;
  std::string data;
};

struct FilesPiece {
  uint64_t total_bytes = 0;
  // This points into the bytes that were decoded.
  std::string_view data;
};

struct ServerItem {
  uint64_t id = 0;
  // The body is std::monostate for a kind that this client does not know. An Error stands for a Declined or a
  // Failure.
  std::variant<std::monostate, ResendQuestion, ProbesQuestion, FetchQuestion, ToolkitQuestion, Stage,
               Compiled, Error, Chunk, LeaseQuestion, FilesPiece>
      body;
};

// Each of these functions returns an encoded ClientItem. A request names large contents by their digests
// unless `with_contents` is set.
std::string encode_request(uint64_t id, const Request& request, bool with_contents);
std::string encode_report(uint64_t id, const std::vector<Observation>& report);
std::string encode_files(uint64_t id, const FileAnswers& files);
std::string encode_toolkit_piece(uint64_t id, std::string_view data);
std::string encode_build(uint64_t id, const BuildRequest& request);
std::string encode_building(uint64_t id);
std::string encode_files_piece(uint64_t id, uint64_t total_bytes, std::string_view data);
// This leaves out the files, which go before it in pieces.
std::string encode_supply(uint64_t id, const Supply& supply);
std::string encode_cancel(uint64_t id);
std::string encode_chunk(uint64_t id, uint64_t total_bytes, std::string_view data);

// Returns a ClientMessage that holds these encoded items.
std::string encode_message(const std::vector<std::string>& items);

// Both functions return nothing if the bytes are malformed.
std::optional<std::vector<ServerItem>> decode_message(std::string_view bytes);
std::optional<ServerItem> decode_item(std::string_view bytes);

}  // namespace kcache::core
