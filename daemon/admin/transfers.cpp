#include "daemon/admin/transfers.hpp"

#include "common/os/heap.hpp"
#include "common/tools/list/tool_list.hpp"
#include "daemon/admin/reports.hpp"

namespace kcache::core {
namespace {

constexpr size_t piece_bytes = 2 * mebibyte;
constexpr std::chrono::minutes abandoned_after(10);

// A supplied entry's cubin gives only the number of its architecture, and without a cubin it suits any.
bool suits_arch(const EntryInfo& info, const std::string& arch) {
  if (!info.is_supplied()) return info.arch == arch;
  return info.arch.empty() || arch_number(info.arch) == arch_number(arch);
}

// A uid may be another person's on another node, so only that user takes the entries of its scope along.
bool is_of_another_uid(const EntryInfo& info, const Peer& peer) {
  const uid_t owner = account_of(info).user;
  return info.is_supplied() && owner != peer.uid && info.scope == scope_of_user(owner);
}

std::vector<BundleToolkit> describe_toolkits(const Toolkits& toolkits,
                                             std::unordered_set<Digest, DigestHash> keys) {
  std::vector<BundleToolkit> described;
  for (const auto& toolkit : toolkits.list_with_bundled()) {
    if (keys.erase(toolkit->key()) == 0) continue;
    const ToolkitInfo& info = toolkit->info();
    const bool is_trusted = info.origin == Origin::configured || info.from_administrator;
    described.push_back({toolkit->key(), info.tool_number, toolkit->compiler(), is_trusted});
  }
  return described;
}

struct StoredEntry {
  EntryInfo info;
  Result<> outcome;
};

// It stops at an error that is not of one entry alone.
std::vector<StoredEntry> put_entries(Store& store, std::vector<Entry> entries, uid_t owner) {
  std::vector<StoredEntry> stored;
  for (Entry& entry : entries) {
    EntryInfo info = entry.info;
    stored.push_back({std::move(info), store.put(std::move(entry), owner)});
    const Result<>& outcome = stored.back().outcome;
    if (!outcome && outcome.error().code != ErrorCode::over_limit) break;
  }
  return stored;
}

}  // namespace

Result<Transfers::Transfer> Transfers::take(uint64_t id) {
  if (id == 0) {
    keep_freed_buffers();
    return Transfer();
  }
  const Lock lock(mutex_);
  auto found = transfers_.extract(id);
  if (!found) return Error{ErrorCode::not_found, "the daemon no longer knows this transfer. Start again"};
  return std::move(found.mapped());
}

uint64_t Transfers::put_back(uint64_t id, Transfer transfer) {
  transfer.used = std::chrono::steady_clock::now();
  const Lock lock(mutex_);
  if (id == 0) id = ++last_id_;
  transfers_.emplace(id, std::move(transfer));
  return id;
}

void Transfers::set_settings(const Settings& settings) {
  const Lock lock(mutex_);
  settings_ = settings;
}

Settings Transfers::current_settings() const {
  const Lock lock(mutex_);
  return settings_;
}

void Transfers::maintain() {
  const auto now = std::chrono::steady_clock::now();
  const Lock lock(mutex_);
  std::erase_if(transfers_,
                [&](const auto& transfer) { return now - transfer.second.used > abandoned_after; });
}

Result<> Transfers::begin_export(const Peer& peer, const v1::ExportRequest& request,
                                 Transfer& transfer) const {
  transfer.exporter = with_secret(peer, request.filter().secret());
  const auto arch = arch_filter(request.arch());
  if (!arch) return arch.error();
  transfer.arch = *arch;
  auto filter = EntryFilter::make(request.filter(), peer, current_settings().match_driver, store_, toolkits_);
  if (!filter) return filter.error();
  transfer.filter = std::move(*filter);
  for (const std::string& prefix : request.filter().keys()) {
    const auto entry = find_stored_entry(store_, bundles_, peer, prefix);
    if (!entry) return entry.error();
    transfer.keys.insert(entry->key);
  }
  transfer.written = transfer.writer.begin();
  return {};
}

// Starts batches of the next entries, which are read and packed while earlier ones are sent.
Result<> Transfers::pack_more(Transfer& transfer) const {
  while (!transfer.has_scanned_all && !transfer.packing.is_full()) {
    const std::string after = transfer.after_key;
    std::vector<Digest> keys;
    uint64_t bytes = 0;
    transfer.has_scanned_all = true;
    Result<> scanned = store_.scan(after, [&](const Digest& key, const EntryInfo& info) {
      if (key.view() == after || (transfer.arch && !suits_arch(info, *transfer.arch))) return true;
      if ((!transfer.keys.empty() && !transfer.keys.contains(key)) || !transfer.filter.passes(key, info))
        return true;
      transfer.after_key = key.view();
      if (is_of_another_uid(info, transfer.exporter)) {
        ++transfer.left_out;
        return true;
      }
      keys.push_back(key);
      bytes += info.size;
      transfer.has_scanned_all = bytes < decltype(transfer.packing)::usual_bytes;
      return transfer.has_scanned_all;
    });
    if (!scanned) return scanned;
    transfer.packing.start(bytes, [&store = store_, keys] {
      std::vector<PackedEntry> packed;
      for (const Digest& key : keys) {
        if (const auto entry = store.load_entry(key)) packed.emplace_back(*entry);
      }
      return packed;
    });
  }
  return {};
}

Result<> Transfers::write_more(Transfer& transfer) const {
  transfer.written.erase(0, std::exchange(transfer.sent, 0));
  if (auto started = pack_more(transfer); !started) return started;
  const std::vector<PackedEntry> batch = transfer.packing.take();
  if (auto started = pack_more(transfer); !started) return started;
  for (const PackedEntry& entry : batch) {
    const EntryInfo& info = entry.info;
    transfer.writer.add(entry, transfer.written);
    transfer.toolkits.insert(info.toolkit);
    const bool is_own = info.is_supplied() && is_in_scope(info.scope, transfer.exporter);
    if (is_own && std::ranges::count(transfer.own_scopes, info.scope) == 0)
      transfer.own_scopes.push_back(info.scope);
    ++transfer.entries;
  }
  transfer.has_ended = transfer.packing.empty();
  if (transfer.has_ended)
    transfer.written +=
        transfer.writer.end(describe_toolkits(toolkits_, transfer.toolkits), transfer.own_scopes);
  return {};
}

Result<v1::ExportResponse> Transfers::export_more(const Peer& peer, const v1::ExportRequest& request) {
  const auto allowed = need_administrator(peer, "export entries");
  if (!allowed) return allowed.error();
  auto transfer = take(request.transfer());
  if (!transfer) return transfer.error();
  if (request.transfer() == 0) {
    if (const auto begun = begin_export(peer, request, *transfer); !begun) return begun.error();
  }
  if (!transfer->has_ended && transfer->written.size() - transfer->sent < piece_bytes) {
    if (const auto written = write_more(*transfer); !written) return written.error();
  }
  v1::ExportResponse response;
  response.set_data(transfer->written.substr(transfer->sent, piece_bytes));
  transfer->sent += response.data().size();
  response.set_entries(transfer->entries);
  response.set_left_out(transfer->left_out);
  response.set_in_bundles(bundles_.entries());
  response.set_done(transfer->has_ended && transfer->sent == transfer->written.size());
  if (!response.done()) response.set_transfer(put_back(request.transfer(), std::move(*transfer)));
  return response;
}

Result<v1::ImportResponse> Transfers::import_more(const Peer& peer, const v1::ImportRequest& request) {
  const auto allowed = need_administrator(peer, "import entries");
  if (!allowed) return allowed.error();
  auto transfer = take(request.transfer());
  if (!transfer) return transfer.error();
  if (!transfer->incoming) {
    auto file = make_unnamed_file(folder_);
    if (!file) return file.error();
    transfer->incoming =
        std::make_unique<IncomingBundle>(std::move(*file), max_bundle_entry_bytes(current_settings()));
  }
  if (!transfer->incoming->append(request.data()))
    return system_failure("cannot keep the bundle in " + folder_, errno);
  if (request.done()) {
    const auto file = transfer->incoming->finish();
    if (!file) return Error::invalid(file.error().message + ". Nothing was imported");
    return store_all(*file, with_secret(peer, request.secret()));
  }
  v1::ImportResponse response;
  response.set_transfer(put_back(request.transfer(), std::move(*transfer)));
  return response;
}

Result<v1::ImportResponse> Transfers::store_all(int file, const Peer& peer) const {
  const Settings settings = current_settings();
  v1::ImportResponse response;
  BundleTargets targets;
  std::unordered_map<Digest, uint64_t, DigestHash> by_toolkit;
  Batches<std::vector<StoredEntry>> storing;
  const auto count_oldest_batch = [&]() -> Result<> {
    for (const auto& [info, outcome] : storing.take()) {
      if (!outcome) {
        if (outcome.error().code != ErrorCode::over_limit) return outcome;
        response.set_too_large(response.too_large() + 1);
        continue;
      }
      response.set_entries(response.entries() + 1);
      targets.add(info);
      if (!info.is_supplied()) ++by_toolkit[info.toolkit];
    }
    return {};
  };
  std::vector<Entry> batch;
  uint64_t bytes = 0;
  const auto start_batch = [&] {
    storing.start(std::exchange(bytes, 0), [&, entries = std::exchange(batch, {})]() mutable {
      return put_entries(store_, std::move(entries), peer.uid);
    });
  };
  const auto read = read_bundle(file, max_bundle_entry_bytes(settings), [&](Entry entry) -> Result<> {
    if (is_of_another_uid(entry.info, peer)) {
      response.set_of_other_users(response.of_other_users() + 1);
      return {};
    }
    bytes += entry.output->size() + entry.probes.packed().size() + kibibyte;
    batch.push_back(std::move(entry));
    if (bytes >= decltype(storing)::usual_bytes) start_batch();
    while (storing.is_full()) {
      if (auto counted = count_oldest_batch(); !counted) return counted;
    }
    return {};
  });
  if (!read) return read.error();
  start_batch();
  while (!storing.empty()) {
    if (const auto counted = count_oldest_batch(); !counted) return counted.error();
  }

  const auto forget_known_toolkits = [&] {
    for (const auto& toolkit : toolkits_.list_with_bundled()) by_toolkit.erase(toolkit->key());
  };
  forget_known_toolkits();
  for (const Tool* tool : all_tools()) {
    if (by_toolkit.empty() || !toolkits_.has_waiting()) break;
    // A toolkit that cannot be opened is reported as missing.
    static_cast<void>(toolkits_.open_waiting(tool));
    forget_known_toolkits();
  }
  for (const auto& [toolkit, count] : by_toolkit)
    response.set_without_toolkit(response.without_toolkit() + count);
  if (const auto added = store_.add_imported_drivers(targets); !added) return added.error();
  *response.mutable_targets() = report_targets(targets, settings, {own_scope_of(peer)});
  return response;
}

}  // namespace kcache::core
