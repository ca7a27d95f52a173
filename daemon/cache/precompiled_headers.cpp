#include "daemon/cache/precompiled_headers.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "common/nvrtc_options.hpp"
#include "common/source_prefix.hpp"
#include "common/text.hpp"

namespace kcache::core {
namespace {

constexpr uint64_t largest_recording = 64 * mebibyte;
constexpr size_t most_recordings = 4;
constexpr size_t most_prefixes = 16'384;
constexpr size_t most_per_prefix = 4;
// Builds take turns in the queue like a user of their own, so a batch does not delay the header that would
// speed it up.
constexpr auto builder_user = static_cast<uid_t>(-2);
constexpr const char* builder_name = "kcache_prefix.cu";

// It would keep the builder's name.
bool names_program(std::string_view text) {
  return contains(text, "__BASE_FILE__");
}

bool any_text_names_program(const Request& request) {
  for (const auto& set : request.header_sets) {
    for (const Header& header : set->headers) {
      if (names_program(header.text)) return true;
    }
  }
  return names_program(request.source.text) ||
         std::any_of(request.options.begin(), request.options.end(), names_program);
}

bool is_worth_trying(const Pch& pch) {
  return pch.wasted < pch.uses + 4;
}

}  // namespace

bool Recording::add(const std::string& path, const Fetched& fetched) {
  bytes += path.size() + fetched.file.content.size();
  files.emplace(path, fetched);
  return bytes <= largest_recording;
}

// Compiles the prefix alone, with the recorded files. It runs on the job's thread.
class PrecompiledHeaders::Builder final : public Job::Listener {
 public:
  Builder(PrecompiledHeaders& headers, std::shared_ptr<Pch> pch, std::shared_ptr<Recording> recording)
      : headers_(headers), pch_(std::move(pch)), recording_(std::move(recording)) {}

  void started() override {}

  void probed(PathList /*absent*/, std::string path) override {
    const auto known = recording_->files.find(path);
    const auto& absent = recording_->absent_directories;
    const bool is_absent = std::any_of(absent.begin(), absent.end(), [&](const std::string& directory) {
      return path.starts_with(directory);
    });
    const Fetched nothing{{FileKind::absent, {}, {}, 0, {}}, {FileKind::absent, {}, {}}};
    const Fetched& fetched = known != recording_->files.end() ? known->second : nothing;
    const std::string& content = fetched.file.content;
    if ((known == recording_->files.end() && !is_absent) || names_program(content)) return job->cancel();
    pch_->probes.add(path);
    const Outcome& outcome = log_.add(fetched.seen);
    pch_->file->has_files = pch_->file->has_files || outcome.kind == FileKind::regular;
    job->supply({outcome.kind, outcome.same_as, 0, content, {}});
  }

  // A warning in the prefix would vanish from every later log.
  void ended(PathList /*absent*/, JobEnding ending, std::chrono::milliseconds /*took*/) override {
    const auto* output = std::get_if<CompileOutput>(&ending);
    if (output == nullptr || output->status != nvrtc_success || !output->log.empty()) return;
    PchFile& file = *pch_->file;
    file.size = static_cast<uint64_t>(lseek(file.file.get(), 0, SEEK_END));
    // Later workers get it read-only.
    file.file =
        Descriptor(open(("/proc/self/fd/" + std::to_string(file.file.get())).c_str(), O_RDONLY | O_CLOEXEC));
    pch_->outcomes = log_.outcomes();
    if (file.file) headers_.loop_.post([&headers = headers_, pch = pch_] { headers.keep(pch); });
  }

  // It owns this.
  Job* job = nullptr;

 private:
  PrecompiledHeaders& headers_;
  const std::shared_ptr<Pch> pch_;
  const std::shared_ptr<Recording> recording_;
  OutcomeLog log_{false};
};

std::optional<Digest> PrecompiledHeaders::prefix_key_of(const Order& order) const {
  const Request& request = *order.request;
  if (!settings_.pch || request.is_link() || !order.toolkit->compiler().has_pch) return std::nullopt;
  // Debug information would keep the builder's name and lines.
  if (has_option(scan_options(request.options), OptionKind::debug_information)) return std::nullopt;
  const std::string prefix = source_prefix(request.source.text);
  if (prefix.empty()) return std::nullopt;
  return prefix_key(request, order.plan, order.toolkit->key(), prefix);
}

std::vector<std::shared_ptr<Pch>> PrecompiledHeaders::find(const Digest& prefix, const Order& order) const {
  // A header that includes the program itself was given something else by the builder.
  const std::string own_name = '/' + file_name(order.plan.invocation.name) + '\0';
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
  if (kept_.remove(pch) > 0) kept_.push_front(pch);
}

std::shared_ptr<Recording> PrecompiledHeaders::note_compile(const Digest& prefix, const Order& order) {
  if (prefixes_.size() >= most_prefixes) prefixes_.clear();
  Prefix& seen = prefixes_[prefix];
  if (!seen.recording.expired()) return nullptr;
  if (std::exchange(seen.last_request, order.key) != order.key) ++seen.kernels;
  std::erase_if(recordings_, [](const auto& recording) { return recording.expired(); });
  if (seen.kernels < uint64_t{2} << std::min(seen.builds, 20) || recordings_.size() >= most_recordings)
    return nullptr;
  auto recording = std::make_shared<Recording>();
  recording->prefix = prefix;
  recordings_.push_back(seen.recording = recording);
  return recording;
}

void PrecompiledHeaders::build(const Order& order, std::shared_ptr<Recording> recording) {
  Prefix& seen = prefixes_[recording->prefix];
  seen.kernels = 0;
  ++seen.builds;
  auto request = std::make_shared<Request>();
  request->source = Content::of(source_prefix(order.request->source.text));
  request->header_sets = order.request->header_sets;
  request->options = order.request->options;
  auto file = make_unnamed_file(settings_.store);
  if (!file || any_text_names_program(*request)) return;

  Invocation invocation = order.plan.invocation;
  invocation.name.replace(invocation.name.rfind('/') + 1, std::string::npos, builder_name);
  auto pch = std::make_shared<Pch>();
  pch->prefix = recording->prefix;
  pch->owner = order.user;
  pch->file = std::make_shared<PchFile>(PchFile{std::move(*file), settings_.max_pch_size, false, {}});
  auto listener = std::make_unique<Builder>(*this, pch, std::move(recording));
  Builder& builder = *listener;
  const auto job =
      std::make_shared<Job>(order.toolkit, std::move(request), std::move(invocation), std::move(listener));
  builder.job = job.get();
  job->set_pch(PchUse::create, pch->file);
  pool_.submit(builder_user, job, false);
}

void PrecompiledHeaders::keep(std::shared_ptr<Pch> pch) {
  const Digest prefix = pch->prefix;
  kept_.push_front(std::move(pch));
  ++counters_.pch_built;
  size_t equal = 0;
  kept_.remove_if([&](const auto& other) { return other->prefix == prefix && ++equal > most_per_prefix; });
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
