#include "daemon/toolkits/toolkits.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "common/base/text.hpp"
#include "common/files/file_observer.hpp"
#include "common/os/draft_file.hpp"
#include "common/tools/tool_keys.hpp"
#include "daemon/toolkits/library_digests.hpp"

namespace kcache::core {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::hours idle_parent_life(1);

// A toolkit's copy is a folder that is named for its key. Returns nothing for any other name.
std::optional<Digest> key_of_copy(const fs::path& copy) {
  return Digest::from_bytes(from_hex(copy.filename().string()).value_or(""));
}

// A failure leaves the INFO file as it was, because a toolkit without one is lost at the next start.
Result<> write_info(const std::string& folder, const ToolkitInfo& info) {
  return replace_file(folder + "/INFO", encode_record(info));
}

bool is_made_from(const Toolkit& toolkit, const ToolkitFiles& files) {
  return std::equal(files.libraries.begin(), files.libraries.end(), toolkit.originals().begin(),
                    toolkit.originals().end(), [](const std::string& path, const ToolkitFile& original) {
                      return path == original.path && signature_of(path) == original.seen.signature;
                    });
}

// Returns the toolkits of each folder together, in the order of the tools.
Result<std::vector<ToolkitFiles>> find_configured(const Settings& settings, ToolList tools,
                                                  bool waits_for_miss) {
  std::vector<std::string> folders = settings.toolkits;
  if (folders.empty() && !waits_for_miss) {
    if (const auto usual = find_any_toolkit(*tools.front())) folders.push_back(usual->directory);
  }
  std::vector<ToolkitFiles> found;
  for (const std::string& folder : folders) {
    const auto in_folder = find_toolkits(folder, tools);
    if (!in_folder) return in_folder.error();
    found.insert(found.end(), in_folder->begin(), in_folder->end());
  }
  return found;
}

}  // namespace

std::shared_ptr<Toolkit> find_in(const Toolkits::List& list, const Digest& key) {
  const auto found =
      std::find_if(list.begin(), list.end(), [&](const auto& toolkit) { return toolkit->key() == key; });
  return found != list.end() ? *found : nullptr;
}

Toolkits::Toolkits(ToolList tools, std::string folder, std::string worker_executable,
                   const std::vector<BundleToolkit>& bundled)
    : tools_(tools), folder_(std::move(folder)), worker_executable_(std::move(worker_executable)) {
  std::error_code error;
  for (fs::directory_iterator copy(folder_, error), end; !error && copy != end; copy.increment(error)) {
    const auto key = key_of_copy(copy->path());
    const auto record = read_file(copy->path() / "INFO");
    // Only the copy of a configured toolkit has no such file. It must stay, as the store has its entries.
    if (key && !record) may_wait_for_miss_ = false;
    std::optional<ToolkitInfo> info;
    if (key && record) info = decode_record<ToolkitInfo>(*record);
    const Tool* tool = info ? find_tool(tools_, &ToolInfo::number, info->tool_number) : nullptr;
    if (tool != nullptr && !info->names.empty())
      kept_.push_back(std::make_shared<Toolkit>(*tool, *key, *info, std::vector<ToolkitFile>(), copy->path(),
                                                worker_executable_));
    std::error_code ignored;
    if (copy->path().filename().string().starts_with("draft-")) fs::remove_all(copy->path(), ignored);
  }
  std::sort(kept_.begin(), kept_.end(),
            [](const auto& one, const auto& other) { return one->key().view() < other->key().view(); });
  list_ = std::make_shared<const List>(kept_);
  for (const BundleToolkit& described : bundled) {
    const Tool* tool = find_tool(tools_, &ToolInfo::number, described.tool_number);
    if (tool == nullptr) continue;
    ToolkitInfo info;
    info.tool_number = described.tool_number;
    info.origin = Origin::bundled;
    info.from_administrator = described.is_trusted;
    info.compiler = described.compiler;
    bundled_.push_back(
        std::make_shared<Toolkit>(*tool, described.key, info, std::vector<ToolkitFile>(), "", ""));
  }
}

std::shared_ptr<const Toolkits::List> Toolkits::list() const {
  const Lock lock(list_mutex_);
  return list_;
}

Toolkits::List Toolkits::list_with_bundled() const {
  List all = *list();
  all.insert(all.end(), bundled_.begin(), bundled_.end());
  return all;
}

Result<> Toolkits::configure(const Settings& settings) {
  const Lock lock(change_mutex_);
  if (settings.bundles.empty() || settings.adopt != Adopt::anyone) may_wait_for_miss_ = false;
  return replace_configured(settings, may_wait_for_miss_);
}

Result<> Toolkits::configure_for_miss(const Settings& settings) {
  const Lock lock(change_mutex_);
  Result<> replaced = replace_configured(settings, /*waits_for_miss=*/false);
  if (replaced) may_wait_for_miss_ = false;
  return replaced;
}

Result<> Toolkits::replace_configured(const Settings& settings, bool waits_for_miss) {
  const auto found = find_configured(settings, tools_, waits_for_miss);
  if (!found) return found.error();
  List configured;
  // A search also finds nothing when the daemon is out of descriptors. So an empty result is an error while
  // the library of the first configured toolkit still exists.
  if (found->empty() && !configured_.empty() && signature_of(configured_[0]->originals()[0].path).inode != 0)
    return Error{ErrorCode::io, "cannot list " + configured_[0]->info().directory};
  for (const ToolkitFiles& files : *found) {
    const auto known = std::find_if(configured_.begin(), configured_.end(),
                                    [&](const auto& one) { return is_made_from(*one, files); });
    const bool follows_first_tool =
        files.tool != tools_.front() && !configured.empty() && &configured.back()->tool() == tools_.front();
    const CompilerInfo beside = follows_first_tool ? configured.back()->compiler() : CompilerInfo();
    const auto toolkit = known != configured_.end() ? *known : open_configured(files, settings, beside);
    if (!toolkit) return toolkit.error();
    configured.push_back(*toolkit);
  }
  if (configured == configured_ && !configured.empty()) return {};
  configured_ = std::move(configured);
  publish();
  return {};
}

// `beside` is the version of the first tool in the same folder, or zero if there is none. Many daemons use
// only that tool. So a toolkit beside it is assumed to have the same version, and gets its copy and its
// parent only on its first use.
Result<std::shared_ptr<Toolkit>> Toolkits::open_configured(const ToolkitFiles& files,
                                                           const Settings& settings,
                                                           const CompilerInfo& beside) const {
  std::vector<ToolkitFile> originals;
  for (const std::string& path : files.libraries) {
    const Observation seen = settings.trust_stat ? observe_library(path, folder_ + "/DIGESTS")
                                                 : FileObserver().observe(path, true);
    if (!has_digest(seen.kind)) {
      const int cause = errno_of_kind(seen.kind);
      return system_failure("cannot read " + path, cause != 0 ? cause : EIO);
    }
    originals.push_back({path, seen});
  }
  auto info = describe_toolkit(*files.tool, originals, settings);
  if (!info) return info.error();
  info->compiler = {beside.major, beside.minor, {}, false};
  const Digest key = toolkit_key(*files.tool, originals);
  const auto toolkit = std::make_shared<Toolkit>(*files.tool, key, *info, std::move(originals), copy_of(key),
                                                 worker_executable_);
  if (beside.major == 0) {
    if (const auto started = toolkit->learn_compiler(); !started) return started.error();
  }
  spdlog::info("{} {} from {}", files.tool->name(), toolkit->compiler().version(),
               printable(files.directory));
  return toolkit;
}

Result<std::string> Toolkits::make_draft(uint64_t bytes) const {
  if (const auto usable = check_place_for_copy(folder_, bytes); !usable) return usable.error();
  std::string path = folder_ + "/draft-XXXXXX";
  if (mkdtemp(path.data()) == nullptr) return system_failure("cannot create " + path, errno);
  return path;
}

Result<> Toolkits::admit(const Tool& tool, const Digest& key, const ToolkitInfo& info,
                         const std::string& draft, const Settings& settings) {
  // The draft is loaded first, so that no toolkit is removed for one that does not work. That is done without
  // the lock, because loading may hang.
  Toolkit trial(tool, key, info, {}, draft, worker_executable_);
  if (auto started = trial.learn_compiler(); !started) return started;
  if (auto written = write_info(draft, trial.info()); !written) return written;

  const Lock lock(change_mutex_);
  if (find_in(*list(), key)) return {};
  List kept = kept_;
  std::map<uid_t, uint64_t> adopted_by;
  uint64_t total = info.size;
  for (const auto& toolkit : *list()) total += toolkit->info().size;
  for (const auto& toolkit : kept) {
    if (toolkit->info().origin == Origin::adopted) adopted_by[toolkit->info().owner] += toolkit->info().size;
  }
  adopted_by[info.owner] += info.size;
  // The toolkit of the lowest rank is removed first. That is the least recently used adopted toolkit of the
  // user who has the most bytes, so one user cannot push out the toolkits of the others.
  const auto rank = [&](const std::shared_ptr<Toolkit>& one) {
    const bool is_protected = one->info().origin != Origin::adopted;
    // The complement makes a larger size rank lower.
    const uint64_t inverted_size = ~adopted_by[one->info().owner];
    return std::tuple(is_protected, inverted_size, one->used());
  };
  while (total > settings.max_toolkits_size) {
    const auto first = std::min_element(kept.begin(), kept.end(), [&](const auto& one, const auto& other) {
      return rank(one) < rank(other);
    });
    if (first == kept.end() || (*first)->info().origin != Origin::adopted)
      return over_limit("the size of all toolkits", settings, &Settings::max_toolkits_size);
    total -= (*first)->info().size;
    adopted_by[(*first)->info().owner] -= (*first)->info().size;
    kept.erase(first);
  }
  std::error_code error;
  fs::remove_all(copy_of(key), error);
  fs::rename(draft, copy_of(key), error);
  if (error) return system_failure("cannot create " + copy_of(key), error.value());
  kept_ = std::move(kept);
  spdlog::info("{} {} from {}, sent by user {}", tool.name(), trial.compiler().version(),
               printable(info.directory), info.owner);
  keep(tool, key, trial.info());
  return {};
}

Result<> Toolkits::promote(const Digest& key) {
  const Lock lock(change_mutex_);
  const auto toolkit = find_in(kept_, key);
  if (!toolkit || toolkit->info().origin != Origin::adopted) return {};
  ToolkitInfo info = toolkit->info();
  info.origin = Origin::added;
  info.from_administrator = true;
  if (auto written = write_info(copy_of(key), info); !written) return written;
  std::erase(kept_, toolkit);
  keep(toolkit->tool(), key, info);
  return {};
}

void Toolkits::keep(const Tool& tool, const Digest& key, const ToolkitInfo& info) {
  kept_.push_back(std::make_shared<Toolkit>(tool, key, info, std::vector<ToolkitFile>(), copy_of(key),
                                            worker_executable_));
  publish();
}

Result<> Toolkits::remove(const Digest& key) {
  const Lock lock(change_mutex_);
  if (const auto toolkit = find_in(configured_, key)) {
    return Error{ErrorCode::permission_denied, "the toolkit in " + toolkit->info().directory +
                                                   " is one of the daemon's settings. Change those"};
  }
  std::erase(kept_, find_in(kept_, key));
  publish();
  return {};
}

void Toolkits::maintain() {
  const auto toolkits = list();
  for (const auto& toolkit : *toolkits) {
    if (toolkit->is_broken()) static_cast<void>(remove(toolkit->key()));
    if (toolkit != toolkits->front() && std::chrono::steady_clock::now() - toolkit->used() > idle_parent_life)
      toolkit->stop_parent();
  }
}

// Makes list() return the configured and the kept toolkits, and removes the copies of all others.
void Toolkits::publish() {
  auto list = std::make_shared<List>();
  for (const List* some : {&configured_, &kept_}) {
    std::copy_if(some->begin(), some->end(), std::back_inserter(*list),
                 [&](const auto& one) { return !find_in(*list, one->key()); });
  }
  std::error_code error;
  for (fs::directory_iterator copy(folder_, error), end; !error && copy != end; copy.increment(error)) {
    const auto key = key_of_copy(copy->path());
    std::error_code ignored;
    if (key && !find_in(*list, *key)) fs::remove_all(copy->path(), ignored);
  }
  std::shared_ptr<const List> published = std::move(list);
  const Lock lock(list_mutex_);
  list_.swap(published);
}

}  // namespace kcache::core
