#include "daemon/toolkits/toolkits.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <filesystem>
#include <future>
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

bool has_library(const fs::path& copy, const Tool& tool) {
  std::error_code error;
  return fs::exists(copy / tool.library(), error);
}

// This empty file says that the store may have entries of the machine's tool, though perhaps no copy of it.
std::string mark_of(const std::string& folder, const Tool& tool) {
  return folder + "/USED-" + tool.name();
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

// Returns the toolkits of each folder, in the order of the tools.
Result<std::vector<std::vector<ToolkitFiles>>> find_configured(const Settings& settings, ToolList tools) {
  std::vector<std::string> folders = settings.toolkits;
  if (folders.empty()) {
    if (const auto usual = find_any_toolkit(*tools.front())) folders.push_back(usual->directory);
  }
  std::vector<std::vector<ToolkitFiles>> found;
  for (const std::string& folder : folders) {
    auto in_folder = find_toolkits(folder, tools);
    if (!in_folder) return in_folder.error();
    found.push_back(std::move(*in_folder));
  }
  return found;
}

// Returns whether the second look at the files proves that they have not changed since the first.
bool are_unchanged(const std::vector<ToolkitFile>& before, const std::vector<ToolkitFile>& hashed) {
  return std::ranges::equal(before, hashed, [](const ToolkitFile& first, const ToolkitFile& second) {
    return second.seen.kind == FileKind::hashed && first.seen.signature == second.seen.signature &&
           signature_of(second.path) == second.seen.signature;
  });
}

Result<std::vector<ToolkitFile>> hash_libraries(const ToolkitFiles& files, const std::string& memo,
                                                bool trusts_stat) {
  std::vector<ToolkitFile> hashed;
  for (const std::string& path : files.libraries) {
    const Observation seen = trusts_stat ? observe_library(path, memo) : FileObserver().observe(path, true);
    if (!has_digest(seen.kind)) {
      const int cause = errno_of_kind(seen.kind);
      return system_failure("cannot read " + path, cause != 0 ? cause : EIO);
    }
    hashed.push_back({path, seen});
  }
  return hashed;
}

}  // namespace

std::shared_ptr<Toolkit> find_in(const Toolkits::List& list, const Digest& key) {
  const auto found =
      std::find_if(list.begin(), list.end(), [&](const auto& toolkit) { return toolkit->key() == key; });
  return found != list.end() ? *found : nullptr;
}

Toolkits::Toolkits(ToolList tools, std::string folder, std::string worker_executable,
                   const std::vector<BundleToolkit>& bundled)
    : tools_(tools),
      folder_(std::move(folder)),
      worker_executable_(std::move(worker_executable)),
      lazy_tools_(tools.begin(), tools.end()) {
  std::error_code error;
  std::erase_if(lazy_tools_, [&](const Tool* tool) { return fs::exists(mark_of(folder_, *tool), error); });
  for (fs::directory_iterator copy(folder_, error), end; !error && copy != end; copy.increment(error)) {
    const auto key = key_of_copy(copy->path());
    const auto record = read_file(copy->path() / "INFO");
    // Only the copy of a configured toolkit has no such file. It must stay, as the store has its entries.
    if (key && !record)
      std::erase_if(lazy_tools_, [&](const Tool* tool) { return has_library(copy->path(), *tool); });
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
  const bool is_lazy =
      settings.lazy_toolkits || (!settings.bundles.empty() && settings.adopt == Adopt::anyone);
  if (!is_lazy || !settings.toolkits.empty()) lazy_tools_.clear();
  settings_ = settings;
  return replace_configured(settings, lazy_tools_);
}

bool Toolkits::has_waiting() const {
  const Lock lock(list_mutex_);
  return !waiting_.empty();
}

bool Toolkits::has_waiting_for(const Request& request) const {
  const Lock lock(list_mutex_);
  return std::ranges::any_of(waiting_, [&](const Waiting& one) {
    return one.tool == request.tool &&
           (request.toolkit.empty() || request.toolkit.front().seen.signature.size == one.library_bytes);
  });
}

Result<> Toolkits::open_waiting(const Tool* tool) {
  const Lock lock(change_mutex_);
  std::set<const Tool*> others = lazy_tools_;
  std::erase_if(others, [&](const Tool* lazy) { return tool == nullptr || lazy == tool; });
  return replace_configured(settings_, std::move(others));
}

Result<> Toolkits::replace_configured(const Settings& settings, std::set<const Tool*> lazy_tools) {
  const auto found = find_configured(settings, tools_);
  if (!found) return found.error();
  // A search also finds nothing when the daemon is out of descriptors. So an empty result is an error while
  // the library of the first configured toolkit still exists.
  if (found->empty() && !configured_.empty() && signature_of(configured_[0]->originals()[0].path).inode != 0)
    return Error{ErrorCode::io, "cannot list " + configured_[0]->info().directory};
  List configured;
  std::vector<Waiting> waiting;
  for (const std::vector<ToolkitFiles>& in_folder : *found) {
    CompilerInfo beside;
    for (const ToolkitFiles& files : in_folder) {
      if (lazy_tools.contains(files.tool)) {
        waiting.push_back({files.tool, signature_of(files.libraries.front()).size});
        continue;
      }
      const auto known = std::find_if(configured_.begin(), configured_.end(),
                                      [&](const auto& one) { return is_made_from(*one, files); });
      const auto toolkit = known != configured_.end() ? *known : open_configured(files, settings, beside);
      if (!toolkit) return toolkit.error();
      if (files.tool == tools_.front()) beside = (*toolkit)->compiler();
      configured.push_back(*toolkit);
    }
  }
  if (configured != configured_ || configured.empty()) {
    configured_ = std::move(configured);
    publish();
  }
  // This comes last, so that whoever finds a toolkit no longer waiting finds it in the list.
  lazy_tools_ = std::move(lazy_tools);
  const Lock lock(list_mutex_);
  waiting_ = std::move(waiting);
  return {};
}

// `beside` is the version of the first tool in the same folder, or zero if there is none. Many daemons use
// only that tool. So a toolkit beside it is assumed to have the same version, and gets its copy and its
// parent only on its first use.
Result<std::shared_ptr<Toolkit>> Toolkits::open_configured(const ToolkitFiles& files,
                                                           const Settings& settings,
                                                           const CompilerInfo& beside) const {
  const Tool& tool = *files.tool;
  std::vector<ToolkitFile> before;
  for (const std::string& path : files.libraries)
    before.push_back({path, {FileKind::regular, signature_of(path), {}}});
  // A job waits for the first copy in a store, so that is made and loaded while the originals are hashed.
  std::future<std::optional<LoadedDraft>> loading;
  if (const auto planned = describe_toolkit(tool, before, settings);
      planned && beside.major == 0 && settings.trust_stat && !has_copy_for(tool))
    loading = std::async(&Toolkits::copy_and_load, this, std::cref(tool), before, *planned);
  auto originals = hash_libraries(files, folder_ + "/DIGESTS", settings.trust_stat);
  std::optional<LoadedDraft> draft = loading.valid() ? loading.get() : std::nullopt;

  auto info = originals ? describe_toolkit(tool, *originals, settings) : originals.error();
  const Digest key = info ? toolkit_key(tool, *originals) : Digest();
  std::error_code error;
  if (draft && info) fs::rename(draft->folder, copy_of(key), error);
  const bool is_loaded = draft && info && !error && are_unchanged(before, *originals);
  if (draft) fs::remove_all(draft->folder, error);
  if (!info) return info.error();

  info->compiler = {beside.major, beside.minor, {}, false};
  const auto toolkit =
      std::make_shared<Toolkit>(tool, key, *info, std::move(*originals), copy_of(key), worker_executable_);
  if (is_loaded) {
    toolkit->take_parent(draft->parent);
  } else if (beside.major == 0) {
    if (const auto started = toolkit->learn_compiler(); !started) return started.error();
  } else if (settings.toolkits.empty()) {
    static_cast<void>(write_file(mark_of(folder_, tool), ""));
  }
  spdlog::info("{} {} from {}", tool.name(), toolkit->compiler().version(), printable(files.directory));
  return toolkit;
}

// Returns nothing if that fails. The toolkit then makes its own copy, and says what is wrong.
std::optional<Toolkits::LoadedDraft> Toolkits::copy_and_load(const Tool& tool,
                                                             const std::vector<ToolkitFile>& files,
                                                             const ToolkitInfo& info) const {
  const auto folder = make_draft(info.size);
  if (!folder) return std::nullopt;
  const std::vector<std::string> copies = libraries_in(*folder, info);
  bool is_copied = true;
  for (size_t index = 0; is_copied && index < files.size(); ++index) {
    const Descriptor copy(open(copies[index].c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    is_copied = copy && copy_content(files[index].path, copy.get());
  }
  if (is_copied) {
    if (auto parent = WarmParent::start(worker_executable_, tool, info.from_administrator, {}, copies))
      return LoadedDraft{*folder, std::move(*parent)};
  }
  std::error_code ignored;
  fs::remove_all(*folder, ignored);
  return std::nullopt;
}

bool Toolkits::has_copy_for(const Tool& tool) const {
  std::error_code error;
  for (fs::directory_iterator copy(folder_, error), end; !error && copy != end; copy.increment(error)) {
    if (key_of_copy(copy->path()) && has_library(copy->path(), tool)) return true;
  }
  return false;
}

Result<std::string> Toolkits::make_draft(uint64_t bytes) const {
  if (const auto usable = check_place_for_copy(folder_, bytes); !usable) return usable.error();
  std::string path = folder_ + "/draft-XXXXXX";
  if (mkdtemp(path.data()) == nullptr) return system_failure("cannot create " + path, errno);
  return path;
}

Result<> Toolkits::admit(const Tool& tool, const Digest& key, ToolkitInfo info, const std::string& draft,
                         const Settings& settings) {
  // The draft is loaded first, so that no toolkit is removed for one that does not work. That is done without
  // the lock, because loading may hang.
  auto parent =
      WarmParent::start(worker_executable_, tool, info.from_administrator, {}, libraries_in(draft, info));
  if (!parent) return unusable_toolkit(info, parent.error());
  info.compiler = (*parent)->compiler();
  if (auto written = write_info(draft, info); !written) return written;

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
  spdlog::info("{} {} from {}, sent by user {}", tool.name(), info.compiler.version(),
               printable(info.directory), info.owner);
  keep(tool, key, info, std::move(*parent));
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

void Toolkits::keep(const Tool& tool, const Digest& key, const ToolkitInfo& info,
                    std::shared_ptr<WarmParent> parent) {
  kept_.push_back(std::make_shared<Toolkit>(tool, key, info, std::vector<ToolkitFile>(), copy_of(key),
                                            worker_executable_));
  if (parent) kept_.back()->take_parent(std::move(parent));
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
