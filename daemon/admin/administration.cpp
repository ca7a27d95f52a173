#include "daemon/admin/administration.hpp"

#include <algorithm>

#include "common/base/text.hpp"
#include "common/binary/occupancy.hpp"
#include "common/request/file_set.hpp"
#include "daemon/compile/provenance.hpp"

namespace kcache::core {
namespace {

constexpr uint64_t second_ns = 1'000'000'000;

// These limits keep a response within the size of one gRPC message.
constexpr size_t max_name_bytes = 8 * kibibyte;
constexpr size_t max_arch_bytes = 64;
constexpr size_t list_page_bytes = mebibyte;
constexpr size_t max_shown_log_bytes = 64 * kibibyte;
constexpr size_t max_shown_option_bytes = 256 * kibibyte;
constexpr size_t max_shown_bytes = 3 * mebibyte;
// This is the allowance for a kernel's figures, apart from its name.
constexpr size_t kernel_figures_bytes = 64;

// A page of Verify ends when it has checked this many bytes, or has found this many damaged entries.
constexpr uint64_t verify_page_bytes = 64 * mebibyte;
constexpr size_t max_damaged_per_page = 256;

// Returns the lowest key that starts with these hexadecimal digits.
std::string lowest_key(const std::string& prefix) {
  std::string bytes;
  for (size_t at = 0; at < prefix.size(); at += 2) {
    std::string digits = prefix.substr(at, 2);
    digits.resize(2, '0');
    bytes += static_cast<char>(std::stoi(digits, nullptr, 16));
  }
  return bytes;
}

// An entry has the paths of one of its owners. If it has several, that may be another user than the caller.
bool may_see_folders(const EntryInfo& info, const Peer& peer) {
  return peer.administrator || info.owners.size() <= 1;
}

Provenance provenance_for(const Peer& peer, const Entry& entry, Store& store) {
  Provenance provenance = store.load_provenance(entry.key);
  if (!may_see_folders(entry.info, peer)) provenance.folders.clear();
  return provenance;
}

void describe_kernel(const KernelFigures& figures, const Multiprocessor* multiprocessor,
                     v1::ShowResponse::Kernel& kernel) {
  kernel.set_name(figures.name);
  kernel.set_registers(figures.registers);
  kernel.set_shared_bytes(figures.shared_bytes);
  kernel.set_local_bytes(figures.local_bytes);
  kernel.set_constant_bytes(figures.constant_bytes);
  kernel.set_parameter_bytes(figures.parameter_bytes);
  kernel.set_spill_store_bytes(figures.spill_store_bytes);
  kernel.set_spill_load_bytes(figures.spill_load_bytes);
  const Occupancy best = multiprocessor != nullptr ? best_occupancy(*multiprocessor, figures) : Occupancy();
  kernel.set_best_block_size(static_cast<uint32_t>(best.block_size));
  kernel.set_blocks_per_multiprocessor(static_cast<uint32_t>(best.blocks));
  kernel.set_occupancy(best.fraction);
}

// Lists the files of a supplied entry, and returns the figures of its cubin.
CubinFigures describe_files(std::string_view encoded, v1::ShowResponse& shown) {
  const auto files = read_file_set(encoded);
  if (!files) return {};
  for (const NamedFile& file : *files) {
    v1::ShowResponse::File& described = *shown.add_files();
    described.set_name(std::string(file.name));
    described.set_size_bytes(file.content.size());
  }
  const CubinInSet cubin = first_cubin(*files).value_or(CubinInSet());
  shown.set_cubin_bytes(cubin.size);
  return cubin.figures;
}

// The closest relation comes first.
enum class Relation { same_source, same_kernel, same_name, none };

Relation relation_of(const Digest& key, const EntryInfo& info, const EntryInfo& own,
                     const std::vector<std::string>& own_kernels, Store& store) {
  if (info.source == own.source) return Relation::same_source;
  if (info.is_supplied() || own.is_supplied()) return Relation::none;
  const bool has_same_name = file_name(info.name) == file_name(own.name);
  if (own_kernels.empty()) return has_same_name ? Relation::same_name : Relation::none;
  const auto is_own = [&](const std::string& kernel) {
    return std::ranges::binary_search(own_kernels, kernel);
  };
  if (std::ranges::any_of(store.load_label(key).kernels, is_own)) return Relation::same_kernel;
  return has_same_name && !has_made_up_name(own) ? Relation::same_name : Relation::none;
}

// Counts the parts of a key that only one of two supplied entries has, or has with that content.
int parts_apart(const std::vector<Fingerprint>& own, const std::vector<Fingerprint>& other) {
  std::map<std::string_view, uint64_t> own_values;
  for (const auto& [name, value] : own) own_values[name] = value;
  auto count = static_cast<int>(own_values.size());
  for (const auto& [name, value] : other) {
    const auto known = own_values.find(name);
    if (known == own_values.end()) {
      ++count;
    } else if (known->second == value) {
      --count;
    }
  }
  return count;
}

Result<> check_cursor(const std::string& after) {
  if (after.empty() || after.size() == Digest::size) return {};
  return Error::invalid("after_key is not a key");
}

}  // namespace

Peer with_secret(Peer peer, const std::string& secret) {
  if (!secret.empty()) peer.secret_scope = scope_of_secret(secret);
  return peer;
}

bool is_in_scope(const Digest& scope, const Peer& peer) {
  return scope == peer.secret_scope || scope == scope_of_user(peer.uid);
}

bool is_visible(const EntryInfo& info, const Peer& peer) {
  if (peer.administrator) return true;
  if (std::ranges::count(info.owners, peer.uid) == 0) return false;
  return !info.is_supplied() || is_in_scope(info.scope, peer);
}

EntryInfo as_seen_by(const Peer& peer, EntryInfo info) {
  if (!may_see_folders(info, peer) && !info.is_supplied()) info.name = file_name(info.name);
  return info;
}

std::string tool_of(const EntryInfo& info, const Toolkits::List& toolkits) {
  const auto toolkit = find_in(toolkits, info.toolkit);
  return toolkit ? toolkit->tool().name() : info.tool;
}

Result<> need_administrator(const Peer& peer, const std::string& action) {
  if (peer.administrator) return {};
  return Error{ErrorCode::permission_denied,
               "only an administrator may " + action +
                   ": a caller on the daemon's admin socket, or, if it has none, root or its own user"};
}

Result<std::optional<std::string>> arch_filter(const std::string& text) {
  const auto arch = canonical_arch(text);
  if (arch || text.empty()) return arch;
  return Error::invalid(in_quotes(text) + " is not an architecture. Write it like sm_90");
}

Result<Entry> find_entry(Store& store, const Peer& peer, const std::string& key_prefix) {
  const std::string prefix = lower_case(key_prefix);
  if (prefix.size() < shortest_key_prefix || prefix.size() > 2 * Digest::size ||
      prefix.find_first_not_of("0123456789abcdef") != std::string::npos) {
    return Error::invalid(in_quotes(prefix) + " is not a key: that takes 4 to 64 hexadecimal digits");
  }
  std::vector<Entry> matches;
  const auto scanned = store.scan(lowest_key(prefix), [&](const Digest& key, const EntryInfo& info) {
    if (!key.hex().starts_with(prefix)) return false;
    if (is_visible(info, peer)) matches.push_back({key, as_seen_by(peer, info), {}, {}, {}});
    return matches.size() < 2;
  });
  if (!scanned) return scanned.error();
  if (matches.empty()) {
    const char* remark =
        store.entries_in_bundles() > 0 ? ". Entries that are served from bundles are not in the store" : "";
    return Error{ErrorCode::not_found, "no entry of yours has the key " + prefix + remark};
  }
  if (matches.size() > 1) return Error::invalid("several keys start with " + prefix + ". Give more digits");
  return matches.front();
}

void Administration::describe(const Peer& peer, const Digest& key, const EntryInfo& info,
                              const Toolkits::List& toolkits, v1::EntryInfo& entry) const {
  entry.set_tool(tool_of(info, toolkits));
  entry.set_supplied(info.is_supplied());
  entry.set_key(std::string(key.view()));
  entry.set_name(as_seen_by(peer, info).name.substr(0, max_name_bytes));
  entry.set_arch(printable(info.arch.substr(0, max_arch_bytes)));
  entry.set_driver(printable(info.driver));
  entry.set_size_bytes(info.size);
  entry.set_failed(info.failed);
  entry.set_created_unix_seconds(info.created_ns / second_ns);
  entry.set_used_unix_seconds(info.used_ns / second_ns);
  entry.set_compile_milliseconds(info.compile_ms);
  entry.set_hits(store_.load_hits(key));
  for (const uid_t owner : info.owners) {
    if (peer.administrator || owner == peer.uid) entry.add_owners(owner);
  }
  EntryLabel label = store_.load_label(key);
  for (std::string& kernel : label.kernels) entry.add_kernels(std::move(kernel));
  if (info.is_supplied()) return;
  entry.set_toolkit_digest(std::string(info.toolkit.view()));
  entry.set_toolkit_version(label.toolkit_version);
}

Result<v1::ListResponse> Administration::list(const Peer& caller, const v1::ListRequest& request) const {
  const Peer peer = with_secret(caller, request.secret());
  const Toolkits::List toolkits = toolkits_.list_with_bundled();
  const std::string& after = request.after_key();
  v1::ListResponse page;
  size_t page_bytes = 0;
  if (const auto checked = check_cursor(after); !checked) return checked.error();
  const auto scanned = store_.scan(after, [&](const Digest& key, const EntryInfo& info) {
    if (key.view() == after || !is_visible(info, peer)) return true;
    page.set_more(page_bytes > list_page_bytes);
    if (page.more()) return false;
    describe(peer, key, info, toolkits, *page.add_entries());
    page_bytes += page.entries().rbegin()->ByteSizeLong();
    return true;
  });
  if (!scanned) return scanned.error();
  page.set_all_entries(store_.figures().totals.entries);
  return page;
}

Result<v1::ShowResponse> Administration::show(const Peer& caller, const v1::ShowRequest& request) const {
  const Peer peer = with_secret(caller, request.secret());
  const auto entry = find_entry(store_, peer, request.key());
  if (!entry) return entry.error();
  const auto output = store_.load_output(entry->key);
  if (!output) return Error{ErrorCode::not_found, "the entry is damaged or has just been removed"};
  v1::ShowResponse shown;
  describe(peer, entry->key, entry->info, toolkits_.list_with_bundled(), *shown.mutable_entry());
  shown.set_toolkit_version(output->toolkit_version);
  shown.set_cubin_bytes(output->cubin.size());
  shown.set_ptx_bytes(output->ptx.size());
  shown.set_ltoir_bytes(output->ltoir.size());
  const Provenance provenance = provenance_for(peer, *entry, store_);
  const PathMap paths = PathMap::of_folders(provenance.folders);
  const std::string log = paths.restore_in(output->log);
  shown.set_log(log.substr(0, max_shown_log_bytes));
  shown.set_more_log(log.size() > max_shown_log_bytes);
  size_t bytes = 0;
  for (const std::string& option : provenance.invocation.options) {
    bytes += option.size();
    shown.set_more_options(bytes >= max_shown_option_bytes);
    if (!shown.more_options()) shown.add_options(with_real_folder(paths, option));
  }
  const CubinFigures cubin = entry->info.is_supplied() ? describe_files(output->files, shown)
                                                       : read_cubin(output->cubin).value_or(CubinFigures());
  for (const auto& file : shown.files()) bytes += file.ByteSizeLong();
  for (const KernelFigures& kernel : cubin.kernels) {
    bytes += kernel.name.size() + kernel_figures_bytes;
    shown.set_more_kernels(bytes > max_shown_bytes);
    if (!shown.more_kernels()) describe_kernel(kernel, multiprocessor_of(cubin.arch), *shown.add_kernels());
  }
  return shown;
}

Result<v1::ExplainResponse> Administration::explain(const Peer& caller,
                                                    const v1::ExplainRequest& request) const {
  const Peer peer = with_secret(caller, request.secret());
  const auto toolkits = toolkits_.list();
  auto entry = find_entry(store_, peer, request.key());
  if (!entry) return entry.error();
  const EntryInfo& own = entry->info;
  // The lowest rank wins. Entries that existed at the time of the miss come first, since they explain it.
  // Among those, the closest relation comes first, then the nearest, and then the latest.
  std::tuple<bool, Relation, int, uint64_t> best_rank;
  std::optional<Entry> nearest;
  const std::vector<std::string> own_kernels = store_.load_label(entry->key).kernels;
  const auto own_parts =
      own.is_supplied() ? store_.load_provenance(entry->key).contents : std::vector<Fingerprint>();
  const auto scanned = store_.scan("", [&](const Digest& key, const EntryInfo& info) {
    if (key == entry->key || !is_visible(info, peer)) return true;
    const Relation relation = relation_of(key, info, own, own_kernels, store_);
    if (relation == Relation::none) return true;
    int apart = distance(own, info);
    if (!own_parts.empty()) apart += parts_apart(own_parts, store_.load_provenance(key).contents);
    const std::tuple rank(info.created_ns > own.created_ns, relation, apart, ~info.created_ns);
    if (!nearest || rank < best_rank) {
      nearest = {key, as_seen_by(peer, info), {}, {}, {}};
      best_rank = rank;
    }
    return true;
  });
  if (!scanned) return scanned.error();

  v1::ExplainResponse explained;
  describe(peer, entry->key, own, toolkits_.list_with_bundled(), *explained.mutable_entry());
  if (!nearest) return explained;
  describe(peer, nearest->key, nearest->info, toolkits_.list_with_bundled(), *explained.mutable_nearest());
  explained.set_nearest_is_later(nearest->info.created_ns > own.created_ns);
  for (Entry* one : {&*entry, &*nearest}) {
    one->provenance = provenance_for(peer, *one, store_);
    one->probes = store_.load_probes(one->info).value_or(PathList());
  }
  for (const Difference& difference : differences(*entry, *nearest, *toolkits)) {
    v1::ExplainResponse::Difference& written = *explained.add_differences();
    written.set_what(difference.what);
    written.set_detail(difference.detail);
  }
  return explained;
}

Result<v1::VerifyResponse> Administration::verify(const Peer& caller,
                                                  const v1::VerifyRequest& request) const {
  const Peer peer = with_secret(caller, request.secret());
  const std::string& after = request.after_key();
  v1::VerifyResponse page;
  std::vector<Digest> damaged;
  uint64_t bytes = 0;
  if (const auto checked = check_cursor(after); !checked) return checked.error();
  const auto scanned = store_.scan(after, [&](const Digest& key, const EntryInfo& info) {
    if (key.view() == after || !is_visible(info, peer)) return true;
    page.set_entries(page.entries() + 1);
    if (store_.is_damaged(key)) {
      damaged.push_back(key);
      describe(peer, key, info, toolkits_.list_with_bundled(), *page.add_damaged());
    }
    bytes += info.size;
    if (bytes > verify_page_bytes || damaged.size() == max_damaged_per_page)
      page.set_last_key(std::string(key.view()));
    return page.last_key().empty();
  });
  if (!scanned) return scanned.error();
  const auto removed = store_.remove(damaged);
  if (!removed) return removed.error();
  page.set_all_entries(store_.figures().totals.entries);
  return page;
}

Result<v1::RemoveToolkitResponse> Administration::remove_toolkit(
    const Peer& peer, const v1::RemoveToolkitRequest& request) const {
  if (const auto allowed = need_administrator(peer, "remove a toolkit"); !allowed) return allowed.error();
  const auto list = toolkits_.list();
  for (const auto& toolkit : *list) {
    if (toolkit->key().view() != request.digest()) continue;
    if (const auto removed = toolkits_.remove(toolkit->key()); !removed) return removed.error();
    return v1::RemoveToolkitResponse();
  }
  return Error{ErrorCode::not_found, "the daemon has no such toolkit"};
}

}  // namespace kcache::core
