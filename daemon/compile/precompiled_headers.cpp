#include "daemon/compile/precompiled_headers.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/text.hpp"

namespace kcache::core {
namespace {

constexpr uint64_t max_recording_bytes = 64 * mebibyte;
constexpr size_t max_recordings = 4;
constexpr size_t max_prefixes = 16'384;
constexpr size_t max_per_prefix = 4;
// The first build of a prefix waits for this many kernels. Each unused build doubles that, up to a limit.
constexpr uint64_t kernels_for_first_build = 2;
constexpr int max_doublings = 20;
// A header is given up once its wasted compiles outnumber its uses by this many.
constexpr uint64_t max_excess_wasted = 4;
// Builds take turns in the queue like a user of their own, so a batch does not delay the header that would
// speed it up.
constexpr auto builder_user = static_cast<uid_t>(-2);
constexpr const char* builder_name = "kcache_prefix.cu";

bool is_worth_trying(const Pch& pch) {
  return pch.wasted < pch.uses + max_excess_wasted;
}

}  // namespace

bool Recording::add(const std::string& path, const Fetched& fetched) {
  bytes += path.size() + fetched.file.content.size();
  files.emplace(path, fetched);
  return bytes <= max_recording_bytes;
}

// Compiles the prefix alone, with the recorded files. Its job owns it, and calls it on the job's thread.
class PrecompiledHeaders::Builder final : public Job::Listener {
 public:
  Builder(PrecompiledHeaders& headers, const Tool& tool, std::shared_ptr<Pch> pch,
          std::shared_ptr<Recording> recording)
      : headers_(headers), tool_(tool), pch_(std::move(pch)), recording_(std::move(recording)) {}

  void started() override {}

  void probed(PathList /*absent*/, std::string path) override {
    const auto known = recording_->files.find(path);
    const auto& absent = recording_->absent_directories;
    const bool is_absent = std::any_of(absent.begin(), absent.end(), [&](const std::string& directory) {
      return path.starts_with(directory);
    });
    const Fetched nothing{{FileKind::absent, {}, {}, 0, {}}, {FileKind::absent, {}, {}}};
    const bool is_recorded = known != recording_->files.end();
    if (!is_recorded && !is_absent) return job->cancel();
    const Fetched& fetched = is_recorded ? known->second : nothing;
    const std::string& content = fetched.file.content;
    if (tool_.spoils_prefix(content)) return job->cancel();
    pch_->probes.add(path);
    const ProbeOutcome& outcome = outcomes_.add(fetched.seen);
    pch_->file->has_files = pch_->file->has_files || outcome.kind == FileKind::regular;
    job->supply({outcome.kind, outcome.same_as, 0, content, {}});
  }

  // A header is kept only if its log is empty, because a warning in the prefix would vanish from every later
  // log.
  void ended(PathList /*absent*/, JobEnding ending, std::chrono::milliseconds /*took*/) override {
    const auto* output = std::get_if<CompileOutput>(&ending);
    if (output == nullptr || output->status != status_success || !output->log.empty()) return;
    PchFile& file = *pch_->file;
    file.size = static_cast<uint64_t>(lseek(file.file.get(), 0, SEEK_END));
    // Later workers get it read-only.
    file.file =
        Descriptor(open(("/proc/self/fd/" + std::to_string(file.file.get())).c_str(), O_RDONLY | O_CLOEXEC));
    pch_->outcomes = outcomes_.outcomes();
    if (file.file) headers_.loop_.post([&headers = headers_, pch = pch_] { headers.keep(pch); });
  }

  // The job owns this listener, so the pointer cannot dangle.
  Job* job = nullptr;

 private:
  PrecompiledHeaders& headers_;
  const Tool& tool_;
  const std::shared_ptr<Pch> pch_;
  const std::shared_ptr<Recording> recording_;
  ProbeOutcomes outcomes_{/*file_times=*/false};
};

std::optional<Digest> PrecompiledHeaders::prefix_key_of(const ResolvedRequest& resolved) const {
  if (!settings_.pch || !resolved.toolkit->compiler().has_pch) return std::nullopt;
  return resolved.tool().prefix_key(*resolved.request, resolved.plan, resolved.toolkit->key());
}

std::vector<std::shared_ptr<Pch>> PrecompiledHeaders::find(const Digest& prefix,
                                                           const ResolvedRequest& resolved) const {
  // A header that probed the program's own name is skipped, because the builder did not give it this program.
  const std::string own_name = '/' + file_name(resolved.plan.invocation.name) + '\0';
  std::vector<std::shared_ptr<Pch>> found;
  std::copy_if(kept_.begin(), kept_.end(), std::back_inserter(found), [&](const std::shared_ptr<Pch>& pch) {
    return pch->prefix == prefix && !pch->file->parent.expired() && is_worth_trying(*pch) &&
           !contains(pch->probes.packed(), own_name);
  });
  return found;
}

void PrecompiledHeaders::note_use(const std::shared_ptr<Pch>& pch) {
  ++pch->uses;
  ++counters_.pch_used;
  prefixes_[pch->prefix].builds = 0;
  const bool was_kept = kept_.remove(pch) > 0;
  if (was_kept) kept_.push_front(pch);
}

std::shared_ptr<Recording> PrecompiledHeaders::note_compile(const Digest& prefix,
                                                            const ResolvedRequest& resolved) {
  if (prefixes_.size() >= max_prefixes) prefixes_.clear();
  Prefix& seen = prefixes_[prefix];
  if (!seen.recording.expired()) return nullptr;
  if (seen.last_request != resolved.key) ++seen.kernels;
  seen.last_request = resolved.key;
  std::erase_if(recordings_, [](const auto& recording) { return recording.expired(); });
  const uint64_t kernels_needed = kernels_for_first_build << std::min(seen.builds, max_doublings);
  if (seen.kernels < kernels_needed || recordings_.size() >= max_recordings) return nullptr;
  auto recording = std::make_shared<Recording>();
  recording->prefix = prefix;
  seen.recording = recording;
  recordings_.push_back(recording);
  return recording;
}

void PrecompiledHeaders::build(const ResolvedRequest& resolved, std::shared_ptr<Recording> recording) {
  Prefix& seen = prefixes_[recording->prefix];
  seen.kernels = 0;
  ++seen.builds;
  auto prefix = resolved.tool().prefix_request(*resolved.request);
  auto file = make_unnamed_file(settings_.store);
  if (!prefix || !file) return;
  auto request = std::make_shared<const Request>(std::move(*prefix));

  Invocation invocation = resolved.plan.invocation;
  invocation.name.replace(invocation.name.rfind('/') + 1, std::string::npos, builder_name);
  auto pch = std::make_shared<Pch>();
  pch->prefix = recording->prefix;
  pch->owner = resolved.user;
  pch->file = std::make_shared<PchFile>(PchFile{std::move(*file), settings_.max_pch_size, false, {}});
  auto listener = std::make_unique<Builder>(*this, resolved.tool(), pch, std::move(recording));
  Builder& builder = *listener;
  const auto job =
      std::make_shared<Job>(resolved.toolkit, std::move(request), std::move(invocation), std::move(listener));
  builder.job = job.get();
  job->set_pch(PchUse::create, pch->file);
  pool_.submit(builder_user, job, /*heavy=*/false);
}

void PrecompiledHeaders::keep(std::shared_ptr<Pch> pch) {
  const Digest prefix = pch->prefix;
  kept_.push_front(std::move(pch));
  ++counters_.pch_built;
  size_t with_prefix = 0;
  kept_.remove_if([&](const auto& other) {
    if (other->prefix != prefix) return false;
    ++with_prefix;
    return with_prefix > max_per_prefix;
  });
  maintain();
  on_built(prefix);
}

void PrecompiledHeaders::maintain() {
  uint64_t size = 0;
  kept_.remove_if([&](const std::shared_ptr<Pch>& pch) {
    if (!settings_.pch || !is_worth_trying(*pch) || pch->file->parent.expired() ||
        size + pch->file->size > settings_.max_pch_size)
      return true;
    size += pch->file->size;
    return false;
  });
  counters_.pch_size_bytes = size;
}

}  // namespace kcache::core
