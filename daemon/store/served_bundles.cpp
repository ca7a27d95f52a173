#include "daemon/store/served_bundles.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include <algorithm>
#include <span>
#include <unordered_set>

#include "common/base/text.hpp"
#include "common/files/bundle_checksum.hpp"
#include "daemon/store/bundle.hpp"

namespace kcache::core {
namespace {

constexpr const char* damaged_entry_text = "the bundle has a damaged entry, which is skipped";

std::string_view result_key_of(const BundleRow& row) {
  return row.key.view();
}

std::string_view request_key_of(const BundleRow* row) {
  return row->request.view();
}

// Clang 14 cannot compile the result of std::ranges::equal_range() with GCC 12's library.
template <typename Row, typename KeyOf>
std::span<const Row> rows_with(const Digest& key, const std::vector<Row>& sorted, KeyOf key_of) {
  return {std::ranges::lower_bound(sorted, key.view(), {}, key_of),
          std::ranges::upper_bound(sorted, key.view(), {}, key_of)};
}

}  // namespace

ServedBundles::ServedBundles(const std::vector<std::string>& paths, uint64_t max_entry_bytes) {
  for (const std::string& path : paths) {
    Bundle& bundle = bundles_.emplace_back();
    bundle.path = path;
    if (const auto opened = open(bundle, max_entry_bytes); !opened) {
      bundle.refusal = opened.error().message + ". It is skipped";
      spdlog::warn("{}: {}", printable(path), printable(bundle.refusal));
    }
    bundle.index.targets.add_drivers_to(drivers_);
    for (const Digest& scope : bundle.index.own_scopes) {
      if (std::ranges::count(own_scopes_, scope) == 0) own_scopes_.push_back(scope);
    }
  }
}

Result<> ServedBundles::open(Bundle& bundle, uint64_t max_entry_bytes) {
  bundle.file = Descriptor(::open(bundle.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status {};
  if (!bundle.file || fstat(bundle.file.get(), &status) != 0)
    return system_failure("cannot read the bundle", errno);
  if (!S_ISREG(status.st_mode)) return Error::invalid("the bundle is not a regular file");
  bundle.checksum = bundle_checksum(bundle.file.get());
  auto index = read_bundle_index(bundle.file.get(), max_entry_bytes);
  if (!index) return index.error();
  bundle.index = std::move(*index);
  std::vector<BundleRow>& rows = bundle.index.rows;
  // An export writes them in this order.
  if (!std::ranges::is_sorted(rows, {}, result_key_of)) std::ranges::sort(rows, {}, result_key_of);
  for (const BundleRow& row : rows) bundle.by_request.push_back(&row);
  std::ranges::sort(bundle.by_request, {}, request_key_of);
  return {};
}

std::optional<Entry> ServedBundles::read(const Bundle& bundle, const BundleRow& row) {
  auto entry = read_bundle_entry(bundle.file.get(), row);
  if (!entry && !bundle.has_damaged_entry.exchange(true))
    spdlog::warn("{}: {}", printable(bundle.path), damaged_entry_text);
  return entry;
}

std::shared_ptr<const ProbeLists> ServedBundles::lists_in_index(const Digest& request) const {
  bool has_rows = false;
  for (const Bundle& bundle : bundles_) {
    for (const BundleRow* row : rows_with(request, bundle.by_request, request_key_of)) {
      if (row->probe_list != only_empty_list_->front().key) return nullptr;
      has_rows = true;
    }
  }
  return has_rows ? only_empty_list_ : no_lists_;
}

ProbeLists ServedBundles::load_lists(const Digest& request,
                                     const std::function<void(const Entry&)>& on_read) const {
  ProbeLists lists;
  std::unordered_set<Digest, DigestHash> listed;
  for (const Bundle& bundle : bundles_) {
    for (const BundleRow* row : rows_with(request, bundle.by_request, request_key_of)) {
      auto entry = listed.contains(row->probe_list) ? std::nullopt : read(bundle, *row);
      if (!entry) continue;
      on_read(*entry);
      listed.insert(row->probe_list);
      lists.push_back({row->probe_list, std::move(entry->probes), {}, /*is_trusted=*/true});
    }
  }
  return lists;
}

bool ServedBundles::has_entry(const Digest& key) const {
  return std::ranges::any_of(bundles_, [&](const Bundle& bundle) {
    return std::ranges::binary_search(bundle.index.rows, key.view(), {}, result_key_of);
  });
}

std::shared_ptr<const CompileOutput> ServedBundles::load_output(const Digest& key) const {
  const auto entry = load_entry(key);
  return entry ? entry->output : nullptr;
}

std::optional<Entry> ServedBundles::load_entry(const Digest& key) const {
  for (const Bundle& bundle : bundles_) {
    for (const BundleRow& row : rows_with(key, bundle.index.rows, result_key_of)) {
      if (auto entry = read(bundle, row)) return entry;
    }
  }
  return std::nullopt;
}

std::optional<EntryInfo> ServedBundles::load_info(const Digest& key) const {
  for (const Bundle& bundle : bundles_) {
    for (const BundleRow& row : rows_with(key, bundle.index.rows, result_key_of)) {
      if (auto info = read_bundle_info(bundle.file.get(), row)) return info;
    }
  }
  return std::nullopt;
}

std::optional<Digest> ServedBundles::first_key_from(std::string_view from) const {
  std::optional<Digest> first;
  for (const Bundle& bundle : bundles_) {
    const auto row = std::ranges::lower_bound(bundle.index.rows, from, {}, result_key_of);
    if (row != bundle.index.rows.end() && (!first || row->key.view() < first->view())) first = row->key;
  }
  return first;
}

std::string ServedBundles::path_of(const Digest& key) const {
  for (const Bundle& bundle : bundles_) {
    if (!rows_with(key, bundle.index.rows, result_key_of).empty()) return bundle.path;
  }
  return "";
}

std::vector<Digest> ServedBundles::scopes_open_to(uid_t user, Supplied mode) const {
  if (user != daemon_user_ || mode != Supplied::per_user) return {};
  return own_scopes_;
}

uint64_t ServedBundles::entries() const {
  uint64_t count = 0;
  for (const Bundle& bundle : bundles_) count += bundle.index.rows.size();
  return count;
}

std::vector<BundleToolkit> ServedBundles::toolkits() const {
  std::vector<BundleToolkit> all;
  for (const Bundle& bundle : bundles_)
    all.insert(all.end(), bundle.index.toolkits.begin(), bundle.index.toolkits.end());
  return all;
}

std::vector<ServedBundles::Report> ServedBundles::reports() const {
  std::vector<Report> reports;
  for (const Bundle& bundle : bundles_) {
    reports.push_back({bundle.path, bundle.index.rows.size(),
                       bundle.has_damaged_entry ? damaged_entry_text : bundle.refusal, bundle.index.targets,
                       bundle.checksum, bundle.index.toolkits});
  }
  return reports;
}

}  // namespace kcache::core
