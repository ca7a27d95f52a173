#include "daemon/admin/administration.hpp"

#include <algorithm>

#include "common/base/text.hpp"
#include "common/binary/occupancy.hpp"
#include "common/request/explained_misses.hpp"
#include "common/request/file_set.hpp"
#include "daemon/admin/cluster_relatives.hpp"
#include "daemon/cache/supplied_entry.hpp"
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
constexpr size_t max_cause_bytes = 400;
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

bool is_in_bundle(const EntryInfo& info) {
  return info.owners.empty();
}

// An entry has the paths of one of its owners. If it has several, that may be another user than the caller.
// One of a bundle has those of whoever has made it.
bool may_see_folders(const EntryInfo& info, const Peer& peer) {
  return peer.administrator || info.owners.size() == 1;
}

// Does what Store::scan() does, for the entries of the store and the bundles that the caller may see. The
// store's entry takes the place of a bundle's, as it does for a hit.
Result<> scan_visible(Store& store, const ServedBundles& bundles, const Peer& peer, std::string_view from,
                      const Store::Visitor& visit) {
  std::optional<Digest> bundled = bundles.first_key_from(from);
  const auto skip_bundled = [&] { bundled = bundles.first_key_from(std::string(bundled->view()) + '\0'); };
  bool goes_on = true;
  const auto visit_bundled_below = [&](const Digest* stored) {
    for (; goes_on && bundled && (stored == nullptr || bundled->view() < stored->view()); skip_bundled()) {
      std::optional<EntryInfo> info = bundles.load_info(*bundled);
      if (!info) continue;
      info->owners.clear();
      if (is_visible(*info, peer)) goes_on = visit(*bundled, *info);
    }
  };
  Result<> scanned = store.scan(from, [&](const Digest& key, const EntryInfo& info) {
    if (!is_visible(info, peer)) return true;
    visit_bundled_below(&key);
    if (bundled == key) skip_bundled();
    return goes_on = goes_on && visit(key, info);
  });
  if (scanned) visit_bundled_below(nullptr);
  return scanned;
}

// The fingerprints of a key's parts differ in each scope, so across scopes only their names can be compared.
void take_parts_for_equal(const Provenance& own, Provenance& other) {
  for (Fingerprint& part : other.contents) {
    const auto namesake = std::ranges::find(own.contents, part.name, &Fingerprint::name);
    if (namesake != own.contents.end()) part.value = namesake->value;
  }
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

std::string cause_of_new_entry(bool has_cluster, bool is_search_cut_short) {
  std::string cause = "nothing like it was on this node";
  if (has_cluster)
    cause += is_search_cut_short ? ", and the cluster was not searched for it" : " or in the cluster";
  return cause;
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

Digest own_scope_of(const Peer& peer) {
  return peer.secret_scope.value_or(scope_of_user(peer.uid));
}

bool is_in_scope(const Digest& scope, const Peer& peer) {
  return scope == peer.secret_scope || scope == scope_of_user(peer.uid);
}

bool is_visible(const EntryInfo& info, const Peer& peer) {
  if (peer.administrator) return true;
  // A bundle is an administrator's choice for all users.
  if (is_in_bundle(info)) return !info.is_supplied() || info.scope == peer.secret_scope;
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

Result<Entry> find_entry(Store& store, const ServedBundles& bundles, const Peer& peer,
                         const std::string& key_prefix) {
  const std::string prefix = lower_case(key_prefix);
  if (prefix.size() < shortest_key_prefix || prefix.size() > 2 * Digest::size ||
      prefix.find_first_not_of("0123456789abcdef") != std::string::npos) {
    return Error::invalid(in_quotes(prefix) + " is not a key: that takes 4 to 64 hexadecimal digits");
  }
  std::vector<Entry> matches;
  const auto scanned =
      scan_visible(store, bundles, peer, lowest_key(prefix), [&](const Digest& key, const EntryInfo& info) {
        if (!key.hex().starts_with(prefix)) return false;
        matches.push_back({key, as_seen_by(peer, info), {}, {}, {}});
        return matches.size() < 2;
      });
  if (!scanned) return scanned.error();
  if (matches.empty()) return Error{ErrorCode::not_found, "no entry of yours has the key " + prefix};
  if (matches.size() > 1) return Error::invalid("several keys start with " + prefix + ". Give more digits");
  return matches.front();
}

Result<Entry> find_stored_entry(Store& store, const ServedBundles& bundles, const Peer& peer,
                                const std::string& key_prefix) {
  Result<Entry> entry = find_entry(store, bundles, peer, key_prefix);
  if (!entry || !is_in_bundle(entry->info)) return entry;
  return Error{ErrorCode::not_found, "the entry " + key_prefix + " is not in the store. It is served from " +
                                         printable(bundles.path_of(entry->key))};
}

bool Administration::load_provenance(const Peer& peer, Entry& entry) const {
  if (!is_in_bundle(entry.info)) {
    entry.provenance = store_.load_provenance(entry.key);
    entry.probes = store_.load_probes(entry.info).value_or(PathList());
  } else if (std::optional<Entry> whole = bundles_.load_entry(entry.key)) {
    entry.provenance = std::move(whole->provenance);
    entry.probes = std::move(whole->probes);
  } else {
    return false;
  }
  if (!may_see_folders(entry.info, peer)) entry.provenance.folders.clear();
  return true;
}

std::shared_ptr<const CompileOutput> Administration::load_output(const Digest& key,
                                                                 const EntryInfo& info) const {
  return is_in_bundle(info) ? bundles_.load_output(key) : store_.load_output(key);
}

EntryLabel Administration::load_label(const Digest& key, const EntryInfo& info) const {
  if (!is_in_bundle(info)) return store_.load_label(key);
  const auto output = bundles_.load_output(key);
  return output ? label_of(*output) : EntryLabel();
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
  if (is_in_bundle(info)) {
    entry.set_bundle(bundles_.path_of(key));
  } else {
    entry.set_hits(store_.load_hits(key));
  }
  for (const uid_t owner : info.owners) {
    if (peer.administrator || owner == peer.uid) entry.add_owners(owner);
  }
  EntryLabel label = load_label(key, info);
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
  const auto scanned =
      scan_visible(store_, bundles_, peer, after, [&](const Digest& key, const EntryInfo& info) {
        if (key.view() == after) return true;
        page.set_more(page_bytes > list_page_bytes);
        if (page.more()) return false;
        describe(peer, key, info, toolkits, *page.add_entries());
        page_bytes += page.entries().rbegin()->ByteSizeLong();
        return true;
      });
  if (!scanned) return scanned.error();
  page.set_all_entries(store_.figures().totals.entries + bundles_.entries());
  return page;
}

Result<v1::ShowResponse> Administration::show(const Peer& caller, const v1::ShowRequest& request) const {
  const Peer peer = with_secret(caller, request.secret());
  auto entry = find_entry(store_, bundles_, peer, request.key());
  if (!entry) return entry.error();
  const auto output = load_output(entry->key, entry->info);
  if (!output) return Error{ErrorCode::not_found, "the entry is damaged or has just been removed"};
  v1::ShowResponse shown;
  describe(peer, entry->key, entry->info, toolkits_.list_with_bundled(), *shown.mutable_entry());
  shown.set_toolkit_version(output->toolkit_version);
  shown.set_cubin_bytes(output->cubin.size());
  shown.set_ptx_bytes(output->ptx.size());
  shown.set_ltoir_bytes(output->ltoir.size());
  load_provenance(peer, *entry);
  const Provenance& provenance = entry->provenance;
  const PathMap paths = PathMap::of_folders(provenance.folders);
  // A log quotes the source, which only those who have compiled it are known to have.
  const bool may_see_log = peer.administrator || !is_in_bundle(entry->info);
  const std::string log = may_see_log ? paths.restore_in(output->log) : "";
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

Result<std::vector<NearestEntries::Subject>> Administration::find_nearest(const Peer& peer,
                                                                          std::vector<Entry> entries,
                                                                          bool takes_later) const {
  const NearestEntries::Load load = [&](Entry& entry) { return load_provenance(peer, entry); };
  const Toolkits::List toolkits = toolkits_.list_with_bundled();
  NearestEntries nearest([&](const EntryInfo& info) { return tool_of(info, toolkits); });
  for (Entry& entry : entries) {
    const std::vector<std::string> kernels = load_label(entry.key, entry.info).kernels;
    if (entry.info.is_supplied()) load(entry);
    nearest.add_subject(std::move(entry), kernels, takes_later);
  }
  const std::vector<Digest> open_scopes = bundles_.scopes_open_to(peer.uid, Supplied::per_user);
  const auto scanned =
      scan_visible(store_, bundles_, peer, "", [&](const Digest& key, const EntryInfo& info) {
        // A bundle has no labels, and would have to be read whole for them.
        const auto kernels = [&] {
          return is_in_bundle(info) ? EntryLabel().kernels : store_.load_label(key).kernels;
        };
        EntryInfo seen = as_seen_by(peer, info);
        if (is_in_bundle(info) && std::ranges::count(open_scopes, info.scope) > 0)
          seen.source = supplied_source(own_scope_of(peer), info);
        nearest.offer(key, seen, kernels, load);
        return true;
      });
  if (!scanned) return scanned.error();
  if (families_ != nullptr) offer_cluster_relatives(*families_, peer.uid, nearest);
  for (auto& [entry, kernels, found, is_search_cut_short] : nearest.subjects()) {
    if (!found) continue;
    load(entry);
    if (!std::exchange(found->load, nullptr)(found->entry)) {
      found.reset();
      is_search_cut_short = true;
      continue;
    }
    // The entry of a bundle would have served any driver.
    if (is_in_bundle(found->entry.info) || is_in_bundle(entry.info))
      found->entry.info.driver = entry.info.driver;
    if (found->entry.info.scope != entry.info.scope)
      take_parts_for_equal(entry.provenance, found->entry.provenance);
  }
  return std::move(nearest.subjects());
}

Result<v1::ExplainResponse> Administration::explain(const Peer& caller,
                                                    const v1::ExplainRequest& request) const {
  const Peer peer = with_secret(caller, request.secret());
  const auto found = find_entry(store_, bundles_, peer, request.key());
  if (!found) return found.error();
  const auto subjects = find_nearest(peer, {*found}, /*takes_later=*/true);
  if (!subjects) return subjects.error();
  const Entry& entry = subjects->front().entry;
  const auto& nearest = subjects->front().nearest;
  const Toolkits::List toolkits = toolkits_.list_with_bundled();
  v1::ExplainResponse explained;
  describe(peer, entry.key, entry.info, toolkits, *explained.mutable_entry());
  if (!nearest) return explained;
  describe(peer, nearest->entry.key, nearest->entry.info, toolkits, *explained.mutable_nearest());
  explained.set_nearest_is_later(nearest->entry.info.created_ns > entry.info.created_ns);
  for (const Difference& difference : differences(entry, nearest->entry, toolkits)) {
    v1::ExplainResponse::Difference& written = *explained.add_differences();
    written.set_what(std::string(difference.what()));
    written.set_detail(difference.detail);
  }
  return explained;
}

Result<v1::ExplainMissesResponse> Administration::explain_misses(
    const Peer& caller, const v1::ExplainMissesRequest& request) const {
  if (request.keys_size() > max_explained_misses)
    return Error::invalid("one call explains at most " + std::to_string(max_explained_misses) + " misses");
  const Peer peer = with_secret(caller, request.secret());
  std::vector<Entry> entries;
  for (const std::string& key : request.keys()) {
    if (key.size() != Digest::size) return Error::invalid("a key has 32 bytes");
    if (auto entry = find_stored_entry(store_, bundles_, peer, to_hex(key)))
      entries.push_back(std::move(*entry));
  }
  const auto subjects = find_nearest(peer, std::move(entries), /*takes_later=*/false);
  if (!subjects) return subjects.error();
  const Toolkits::List toolkits = toolkits_.list_with_bundled();
  v1::ExplainMissesResponse explained;
  for (const auto& [entry, kernels, nearest, is_search_cut_short] : *subjects) {
    v1::ExplainMissesResponse::Miss& miss = *explained.add_misses();
    miss.set_key(std::string(entry.key.view()));
    const bool is_named_by_kernel =
        !kernels.empty() && (entry.info.name.empty() || has_made_up_name(entry.info));
    miss.set_name((is_named_by_kernel ? kernels.front() : entry.info.name).substr(0, max_cause_bytes));
    if (!nearest) {
      miss.set_what("new");
      miss.set_detail(cause_of_new_entry(families_ != nullptr, is_search_cut_short));
      continue;
    }
    const Difference first = differences(entry, nearest->entry, toolkits).front();
    miss.set_what(std::string(first.what()));
    miss.set_detail(first.as_cause().substr(0, max_cause_bytes));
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
