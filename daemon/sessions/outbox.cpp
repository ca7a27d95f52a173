#include "daemon/sessions/outbox.hpp"

#include "common/request/build_request.hpp"
#include "common/request/items.hpp"

namespace kcache::core {
namespace {

// A message ends after this much of a result's files. Each of its copies then stays in the processor's cache,
// and the client works on one message while the next is made.
constexpr size_t files_piece_bytes = 192 * kibibyte;
static_assert(files_piece_bytes <= max_piece_bytes);

}  // namespace

void Outbox::add(v1::ServerItem item, Share memory) {
  const size_t size = item.ByteSizeLong();
  pending_.push_back({std::move(item), size, std::move(memory)});
}

void Outbox::add_encoded(uint64_t id, std::shared_ptr<const std::string> encoded, Share memory) {
  v1::ServerItem item;
  item.set_id(id);
  const size_t size = encoded->size();
  pending_.push_back({std::move(item), size, std::move(memory), nullptr, nullptr, std::move(encoded)});
}

void Outbox::add_files(uint64_t id, std::shared_ptr<const CompileOutput> output,
                       std::shared_ptr<Share> memory) {
  v1::ServerItem item;
  item.set_id(id);
  // No piece is larger than this.
  const size_t size = std::min(output->files.size(), files_piece_bytes);
  pending_.push_back({std::move(item), size, {}, std::move(output), std::move(memory)});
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
    if (pending_.front().with_files) {
      take_files_piece(*message.add_items());
      if (sent_ > 0) break;
    } else {
      *message.add_items() = std::move(pending_.front().item);
      pending_.pop_front();
    }
  }
  return message;
}

void Outbox::take_files_piece(v1::ServerItem& into) {
  const std::string& files = pending_.front().with_files->files;
  into.set_id(pending_.front().item.id());
  if (sent_ == 0) into.mutable_files_piece()->set_total_bytes(files.size());
  into.mutable_files_piece()->set_data(files.substr(sent_, files_piece_bytes));
  sent_ += into.files_piece().data().size();
  if (sent_ < files.size()) return;
  sent_ = 0;
  pending_.pop_front();
}

void Outbox::take_chunk(v1::ServerItem& into) {
  Pending& first = pending_.front();
  into.set_id(first.item.id());
  if (!first.encoded) {
    first.encoded = std::make_shared<const std::string>(first.item.SerializeAsString());
    first.item.clear_kind();
  }
  if (sent_ == 0) into.mutable_chunk()->set_total_bytes(first.encoded->size());
  into.mutable_chunk()->set_data(first.encoded->substr(sent_, max_chunk_bytes));
  sent_ += into.chunk().data().size();
  if (sent_ < first.encoded->size()) return;
  sent_ = 0;
  pending_.pop_front();
}

}  // namespace kcache::core
