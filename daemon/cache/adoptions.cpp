#include "daemon/cache/adoptions.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <filesystem>

#include "common/descriptor.hpp"
#include "common/text.hpp"

namespace kcache::core {
namespace {

using namespace std::chrono_literals;

// So that a piece needs no chunks.
constexpr uint64_t piece_bytes = max_chunk_bytes - kibibyte;
constexpr size_t most_per_user = 4;
constexpr size_t most_adoptions = 16;

}  // namespace

// A toolkit's files as they arrive. One thread at a time uses it.
class Adoptions::Draft {
 public:
  explicit Draft(const Offer& offer) : info_(offer.info), files_(offer.files) {}
  ~Draft() {
    std::error_code ignored;
    if (!folder_.empty()) std::filesystem::remove_all(folder_, ignored);
  }

  ToolkitQuestion next() const {
    return {index_, offset_, std::min(piece_bytes, files_[index_].seen.signature.size - offset_)};
  }

  // Returns whether the toolkit is whole, and admitted. The error is `damaged` if the donor is at fault.
  Result<bool> add(const std::string& piece, const Digest& key, Toolkits& toolkits,
                   const Settings& settings) {
    const ToolkitFile& expected = files_[index_];
    if (piece.size() != next().size)
      return Error{ErrorCode::damaged, "the client could not send " + expected.path};
    if (folder_.empty()) {
      const auto made = toolkits.make_draft();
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
    if (++index_ < files_.size()) return false;
    const Result<> admitted = toolkits.admit(key, info_, folder_, settings);
    return admitted ? Result<bool>(true) : admitted.error();
  }

 private:
  const ToolkitInfo info_;
  const std::vector<ToolkitFile> files_;
  std::string folder_;
  uint32_t index_ = 0;
  uint64_t offset_ = 0;
  Descriptor file_;
  Hasher hasher_;
};

Result<> Adoptions::offer(const Digest& key, Offer offer) {
  if (const auto refused = refusals_.find(key);
      refused != refusals_.end() && offer.info.origin == Origin::adopted)
    return refused->second.second;
  const bool is_new = !adoptions_.contains(key);
  const auto own = std::count_if(adoptions_.begin(), adoptions_.end(), [&](const auto& one) {
    return one.second.offers.front().info.owner == offer.info.owner;
  });
  if (is_new && (adoptions_.size() >= most_adoptions || static_cast<size_t>(own) >= most_per_user)) {
    return Error{ErrorCode::busy, "too many toolkits are being added at once"};
  }
  adoptions_[key].offers.push_back(std::move(offer));
  if (is_new) begin(key);
  return {};
}

void Adoptions::begin(const Digest& key) {
  Adoption& adoption = adoptions_.at(key);
  if (adoption.offers.empty()) return void(adoptions_.erase(key));
  adoption.draft = std::make_shared<Draft>(adoption.offers.front());
  ask(adoption);
}

void Adoptions::ask(Adoption& adoption) {
  adoption.asked_at = Clock::now();
  adoption.offers.front().donor->fetch_piece(adoption.draft->next());
}

void Adoptions::supply(const Digest& key, const Donor* donor, std::string piece) {
  const auto known = adoptions_.find(key);
  if (known == adoptions_.end() || known->second.offers.front().donor.get() != donor) return;
  known->second.asked_at.reset();
  threads_.post([this, key, draft = known->second.draft, piece = std::move(piece), settings = settings_] {
    loop_.post([this, key, draft, is_whole = draft->add(piece, key, toolkits_, settings)] {
      on_written(key, draft, is_whole);
    });
  });
}

void Adoptions::on_written(const Digest& key, const std::shared_ptr<Draft>& draft,
                           const Result<bool>& is_whole) {
  const auto known = adoptions_.find(key);
  if (known == adoptions_.end() || known->second.draft != draft) return;
  if (is_whole) return *is_whole ? end(key, {}) : ask(known->second);
  const Error error{ErrorCode::unknown_toolkit,
                    "the daemon cannot take the toolkit: " + is_whole.error().message};
  if (is_whole.error().code == ErrorCode::damaged) return fail_first(key, error);
  spdlog::warn("{}", printable(error.message));
  if (refusals_.size() < 1024) refusals_[key] = {Clock::now(), error};
  end(key, error);
}

void Adoptions::leave(const Digest& key, const Donor* donor) {
  const auto known = adoptions_.find(key);
  if (known == adoptions_.end()) return;
  const bool was_first = known->second.offers.front().donor.get() == donor;
  std::erase_if(known->second.offers, [&](const Offer& offer) { return offer.donor.get() == donor; });
  if (was_first) begin(key);
}

void Adoptions::fail_first(const Digest& key, const Error& error) {
  const std::shared_ptr<Donor> donor = adoptions_.at(key).offers.front().donor;
  leave(key, donor.get());
  donor->adopted(error);
}

void Adoptions::end(const Digest& key, const Result<>& outcome) {
  const auto ended = adoptions_.extract(key);
  for (const Offer& offer : ended.mapped().offers) offer.donor->adopted(outcome);
}

void Adoptions::promote(const Digest& key, std::shared_ptr<Donor> donor) {
  threads_.post([this, key, donor = std::move(donor)]() mutable {
    loop_.post([outcome = toolkits_.promote(key), donor = std::move(donor)] { donor->adopted(outcome); });
  });
}

void Adoptions::tick(Clock::time_point now) {
  std::erase_if(refusals_, [&](const auto& refusal) { return now - refusal.second.first > 10min; });
  std::vector<Digest> stalled;
  for (const auto& [key, adoption] : adoptions_) {
    if (adoption.asked_at &&
        now - *adoption.asked_at > settings_.stall_timeout * (adoption.offers.size() > 1 ? 1 : 10))
      stalled.push_back(key);
  }
  for (const Digest& key : stalled)
    fail_first(key, {ErrorCode::busy, "this client took too long to send its toolkit"});
}

}  // namespace kcache::core
