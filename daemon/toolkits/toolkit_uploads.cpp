#include "daemon/toolkits/toolkit_uploads.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <filesystem>

#include "common/base/text.hpp"
#include "common/os/descriptor.hpp"

namespace kcache::core {
namespace {

using namespace std::chrono_literals;

// A piece is small enough to be sent without being split into chunks.
constexpr uint64_t piece_bytes = max_chunk_bytes - kibibyte;
constexpr size_t max_per_user = 4;
constexpr size_t max_uploads = 16;
constexpr size_t max_refusals = 1024;
constexpr auto refusal_life = 10min;
// An uploader for which no other one waits may take this many times `stall_timeout` for a piece.
constexpr int sole_uploader_stall_factor = 10;

}  // namespace

// Writes a toolkit's files into a temporary folder as they arrive, and checks their digests. Its Upload owns
// it, together with the task that is writing a piece. One thread at a time uses it: the event loop calls
// next() between pieces, and an upload thread calls add().
class ToolkitUploads::Draft {
 public:
  explicit Draft(const Offer& offer) : tool_(*offer.tool), info_(offer.info), files_(offer.files) {}
  ~Draft() {
    std::error_code ignored;
    if (!folder_.empty()) std::filesystem::remove_all(folder_, ignored);
  }

  ToolkitQuestion next() const {
    return {index_, offset_, std::min(piece_bytes, files_[index_].seen.signature.size - offset_)};
  }

  // Returns whether the toolkit is now whole and has been admitted. The error is `damaged` if the uploader is
  // at fault.
  Result<bool> add(const std::string& piece, const Digest& key, Toolkits& toolkits,
                   const Settings& settings) {
    const ToolkitFile& expected = files_[index_];
    if (piece.size() != next().size)
      return Error{ErrorCode::damaged, "the client could not send " + expected.path};
    if (folder_.empty()) {
      const auto made = toolkits.make_draft(info_.size);
      if (!made) return made.error();
      folder_ = *made;
    }
    if (offset_ == 0) {
      file_ = Descriptor(
          open((folder_ + "/" + info_.names[index_]).c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
      hasher_ = Hasher();
      hasher_.begin_field(content_tag, expected.seen.signature.size);
    }
    if (!file_ || !write_all(file_.get(), piece)) return store_failure("cannot write in " + folder_, errno);
    hasher_.append(piece);
    offset_ += piece.size();
    if (offset_ < expected.seen.signature.size) return false;
    if (hasher_.finish() != expected.seen.digest)
      return Error{ErrorCode::damaged, expected.path + " has changed since it was hashed"};
    file_ = Descriptor();
    offset_ = 0;
    ++index_;
    if (index_ < files_.size()) return false;
    const Result<> admitted = toolkits.admit(tool_, key, info_, folder_, settings);
    if (!admitted) return admitted.error();
    return true;
  }

 private:
  const Tool& tool_;
  const ToolkitInfo info_;
  const std::vector<ToolkitFile> files_;
  std::string folder_;
  uint32_t index_ = 0;
  uint64_t offset_ = 0;
  Descriptor file_;
  Hasher hasher_;
};

Result<> ToolkitUploads::offer(const Digest& key, Offer offer) {
  if (const auto refused = refusals_.find(key);
      refused != refusals_.end() && offer.info.origin == Origin::adopted)
    return refused->second.error;
  const bool is_new = !uploads_.contains(key);
  const auto uploads_by_user = std::count_if(uploads_.begin(), uploads_.end(), [&](const auto& one) {
    return one.second.offers.front().info.owner == offer.info.owner;
  });
  if (is_new && (uploads_.size() >= max_uploads || static_cast<size_t>(uploads_by_user) >= max_per_user)) {
    return Error{ErrorCode::busy, "too many toolkits are being added at once"};
  }
  const Uploader* uploader = offer.uploader.get();
  uploads_[key].offers.push(uploader, std::move(offer));
  if (is_new) begin(key);
  return {};
}

void ToolkitUploads::begin(const Digest& key) {
  Upload& upload = uploads_.at(key);
  if (upload.offers.empty()) {
    uploads_.erase(key);
    return;
  }
  upload.draft = std::make_shared<Draft>(upload.offers.front());
  ask(upload);
}

void ToolkitUploads::ask(Upload& upload) {
  upload.asked_at = clock_.now();
  upload.offers.front().uploader->fetch_piece(upload.draft->next());
}

void ToolkitUploads::supply(const Digest& key, const Uploader* uploader, std::string piece) {
  const auto known = uploads_.find(key);
  if (known == uploads_.end() || known->second.offers.front().uploader.get() != uploader) return;
  known->second.asked_at.reset();
  const std::shared_ptr<Draft>& draft = known->second.draft;
  auto write = [this, key, draft, piece = std::move(piece), settings = settings_] {
    return draft->add(piece, key, toolkits_, settings);
  };
  run_off_loop(threads_, loop_, std::move(write),
               std::bind_front(&ToolkitUploads::on_written, this, key, draft));
}

void ToolkitUploads::on_written(const Digest& key, const std::shared_ptr<Draft>& draft,
                                const Result<bool>& is_whole) {
  const auto known = uploads_.find(key);
  if (known == uploads_.end() || known->second.draft != draft) return;
  if (is_whole) {
    if (*is_whole) return end(key, {});
    return ask(known->second);
  }
  const Error error{ErrorCode::unknown_toolkit,
                    "the daemon cannot take the toolkit: " + is_whole.error().message};
  if (is_whole.error().code == ErrorCode::damaged) return fail_first(key, error);
  spdlog::warn("{}", printable(error.message));
  if (refusals_.size() < max_refusals) refusals_[key] = {clock_.now(), error};
  end(key, error);
}

void ToolkitUploads::leave(const Digest& key, const Uploader* uploader) {
  const auto known = uploads_.find(key);
  if (known == uploads_.end()) return;
  const bool was_first = known->second.offers.front().uploader.get() == uploader;
  known->second.offers.erase(uploader);
  if (was_first) begin(key);
}

void ToolkitUploads::fail_first(const Digest& key, const Error& error) {
  const std::shared_ptr<Uploader> uploader = uploads_.at(key).offers.front().uploader;
  leave(key, uploader.get());
  uploader->adopted(error);
}

void ToolkitUploads::end(const Digest& key, const Result<>& outcome) {
  const auto ended = uploads_.extract(key);
  for (const auto& [uploader, offer] : ended.mapped().offers) offer.uploader->adopted(outcome);
}

void ToolkitUploads::promote(const Digest& key, std::shared_ptr<Uploader> uploader) {
  run_off_loop(
      threads_, loop_, [this, key] { return toolkits_.promote(key); },
      std::bind_front(&Uploader::adopted, std::move(uploader)));
}

// The machine's toolkit has no known key yet, so its refusal is remembered under the name of its tool.
void ToolkitUploads::open_waiting(const Tool& tool, std::shared_ptr<Uploader> uploader) {
  const Digest name = content_digest(tool.name());
  if (const auto refused = refusals_.find(name); refused != refusals_.end())
    return uploader->adopted(refused->second.error);
  const auto open = [this, &tool] { return toolkits_.open_waiting(&tool); };
  run_off_loop(threads_, loop_, open, [this, name, uploader = std::move(uploader)](const Result<>& outcome) {
    if (outcome) return uploader->adopted({});
    const Error error{ErrorCode::unknown_toolkit, outcome.error().message};
    spdlog::warn("{}", printable(error.message));
    refusals_[name] = {clock_.now(), error};
    uploader->adopted(error);
  });
}

void ToolkitUploads::tick() {
  const TimePoint now = clock_.now();
  std::erase_if(refusals_, [&](const auto& refusal) { return now - refusal.second.time > refusal_life; });
  std::vector<Digest> stalled;
  for (const auto& [key, upload] : uploads_) {
    if (!upload.asked_at) continue;
    const bool others_wait = upload.offers.size() > 1;
    const auto timeout = settings_.stall_timeout * (others_wait ? 1 : sole_uploader_stall_factor);
    if (now - *upload.asked_at > timeout) stalled.push_back(key);
  }
  for (const Digest& key : stalled)
    fail_first(key, {ErrorCode::busy, "this client took too long to send its toolkit"});
}

}  // namespace kcache::core
