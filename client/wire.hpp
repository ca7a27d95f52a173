#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "client/compiled.hpp"
#include "common/items.hpp"
#include "common/request.hpp"

// The client's side of cache.proto, through nanopb.
namespace kcache::core {

struct Chunk {
  uint64_t total_bytes = 0;
  std::string data;
};

struct ServerItem {
  uint64_t id = 0;
  // Nothing for a kind that this client does not know. An Error is a Declined or a Failure.
  std::variant<std::monostate, ResendQuestion, ProbesQuestion, FetchQuestion, ToolkitQuestion, Stage,
               Compiled, Error, Chunk>
      body;
};

// Each gives an encoded ClientItem. Large contents go by digest unless `with_contents` is set.
std::string encode_request(uint64_t id, const Request& request, bool with_contents);
std::string encode_report(uint64_t id, const std::vector<Observation>& report);
std::string encode_files(uint64_t id, const FileAnswers& files);
std::string encode_toolkit_piece(uint64_t id, std::string_view data);
std::string encode_cancel(uint64_t id);
std::string encode_chunk(uint64_t id, uint64_t total_bytes, std::string_view data);

// A ClientMessage of these encoded items.
std::string encode_message(const std::vector<std::string>& items);

// Nothing if the bytes are malformed.
std::optional<std::vector<ServerItem>> decode_message(std::string_view bytes);
std::optional<ServerItem> decode_item(std::string_view bytes);

}  // namespace kcache::core
