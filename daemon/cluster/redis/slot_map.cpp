#include "daemon/cluster/redis/slot_map.hpp"

#include <algorithm>
#include <charconv>
#include <set>

namespace kcache::core {
namespace {

std::optional<uint16_t> number_in(const RedisReply& reply) {
  const std::string text = reply.text.value_or("");
  uint16_t number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc()) return std::nullopt;
  return number;
}

// The description of a server starts with its host and its port.
std::optional<RedisNode> node_in(const RedisReply& reply, const RedisNode& from) {
  if (reply.items.size() < 2) return std::nullopt;
  return from.neighbour(reply.items[0].text.value_or(""), reply.items[1].text.value_or(""));
}

}  // namespace

// The slot comes from the key's CRC-16/XMODEM.
uint16_t slot_of(std::string_view key) {
  constexpr uint16_t polynomial = 0x1021;
  constexpr uint16_t top_bit = 0x8000;
  uint16_t crc = 0;
  for (const char byte : key) {
    crc ^= static_cast<uint16_t>(static_cast<unsigned char>(byte) << 8);
    for (int bit = 0; bit < 8; ++bit) {
      const bool carries = (crc & top_bit) != 0;
      crc = static_cast<uint16_t>(crc << 1);
      if (carries) crc ^= polynomial;
    }
  }
  return crc % slot_count;
}

SlotMap SlotMap::read(const RedisReply& reply, const RedisNode& from) {
  // A range lists its first slot, its last slot, its primary and then its replicas.
  constexpr size_t primary_place = 2;
  SlotMap map;
  for (const RedisReply& range : reply.items) {
    if (range.items.size() <= primary_place) continue;
    const auto first = number_in(range.items[0]);
    const auto last = number_in(range.items[1]);
    if (!first || !last || *first > *last || *last >= slot_count) continue;
    for (size_t place = primary_place; place < range.items.size(); ++place) {
      const auto node = node_in(range.items[place], from);
      if (!node) continue;
      const uint16_t index = map.add(*node);
      if (place == primary_place) std::fill_n(map.owners_.begin() + *first, *last - *first + 1, index);
    }
  }
  return map;
}

uint16_t SlotMap::add(const RedisNode& node) {
  constexpr size_t max_nodes = 4096;
  const std::string endpoint = node.endpoint();
  if (const auto known = index_of_endpoint_.find(endpoint); known != index_of_endpoint_.end())
    return known->second;
  if (nodes_.size() == max_nodes) return no_owner;
  const auto index = static_cast<uint16_t>(nodes_.size());
  nodes_.push_back(node);
  index_of_endpoint_[endpoint] = index;
  return index;
}

std::optional<RedisNode> SlotMap::owner(uint16_t slot) const {
  if (owners_[slot] == no_owner) return std::nullopt;
  return nodes_[owners_[slot]];
}

void SlotMap::set_owner(uint16_t slot, const RedisNode& node) {
  owners_[slot] = add(node);
}

void SlotMap::forget_owners() {
  std::ranges::fill(owners_, no_owner);
}

std::vector<RedisNode> SlotMap::primaries() const {
  std::vector<RedisNode> primaries;
  for (const uint16_t index : std::set(owners_.begin(), owners_.end())) {
    if (index != no_owner) primaries.push_back(nodes_[index]);
  }
  return primaries;
}

}  // namespace kcache::core
