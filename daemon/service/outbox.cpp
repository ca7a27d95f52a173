#include "daemon/service/outbox.hpp"

#include "common/request/items.hpp"

namespace kcache::core {

void Outbox::add(v1::ServerItem item, Share memory) {
  const size_t size = item.ByteSizeLong();
  pending_.push_back({std::move(item), size, std::move(memory)});
}

v1::ServerMessage Outbox::take_message() {
  v1::ServerMessage message;
  if (pending_.front().size > max_chunk_bytes) {
    take_chunk(*message.add_items());
    return message;
  }
  size_t room = max_chunk_bytes;
  while (!pending_.empty() && pending_.front().size <= room) {
    room -= pending_.front().size;
    *message.add_items() = std::move(pending_.front().item);
    pending_.pop_front();
  }
  return message;
}

void Outbox::take_chunk(v1::ServerItem& into) {
  v1::ServerItem& item = pending_.front().item;
  into.set_id(item.id());
  if (sent_ == 0) {
    encoded_ = item.SerializeAsString();
    item.clear_kind();
    into.mutable_chunk()->set_total_bytes(encoded_.size());
  }
  into.mutable_chunk()->set_data(encoded_.substr(sent_, max_chunk_bytes));
  sent_ += into.chunk().data().size();
  if (sent_ < encoded_.size()) return;
  // Unlike clear(), this frees the buffer.
  std::string().swap(encoded_);
  sent_ = 0;
  pending_.pop_front();
}

}  // namespace kcache::core
