#include "daemon/admin/transfers.hpp"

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

}  // namespace

Result<Transfers::Transfer> Transfers::take(uint64_t id) {
  if (id == 0) return Transfer();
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
  transfer.unsent = transfer.writer.begin();
  return {};
}

Result<> Transfers::write_more(Transfer& transfer) const {
  const std::string after = transfer.after_key;
  transfer.has_ended = true;
  Result<> scanned = store_.scan(after, [&](const Digest& key, const EntryInfo& info) {
    if (key.view() == after || (transfer.arch && !suits_arch(info, *transfer.arch))) return true;
    if ((!transfer.keys.empty() && !transfer.keys.contains(key)) || !transfer.filter.passes(key, info))
      return true;
    transfer.after_key = key.view();
    if (is_of_another_uid(info, transfer.exporter)) {
      ++transfer.left_out;
    } else if (const auto entry = store_.load_entry(key)) {
      transfer.unsent += transfer.writer.add(*entry);
      transfer.toolkits.insert(info.toolkit);
      const bool is_own = info.is_supplied() && is_in_scope(info.scope, transfer.exporter);
      if (is_own && std::ranges::count(transfer.own_scopes, info.scope) == 0)
        transfer.own_scopes.push_back(info.scope);
      ++transfer.entries;
    }
    transfer.has_ended = transfer.unsent.size() < piece_bytes;
    return transfer.has_ended;
  });
  if (transfer.has_ended)
    transfer.unsent +=
        transfer.writer.end(describe_toolkits(toolkits_, transfer.toolkits), transfer.own_scopes);
  return scanned;
}

Result<v1::ExportResponse> Transfers::export_more(const Peer& peer, const v1::ExportRequest& request) {
  const auto allowed = need_administrator(peer, "export entries");
  if (!allowed) return allowed.error();
  auto transfer = take(request.transfer());
  if (!transfer) return transfer.error();
  if (request.transfer() == 0) {
    if (const auto begun = begin_export(peer, request, *transfer); !begun) return begun.error();
  }
  if (!transfer->has_ended && transfer->unsent.size() < piece_bytes) {
    if (const auto written = write_more(*transfer); !written) return written.error();
  }
  v1::ExportResponse response;
  response.set_data(transfer->unsent.substr(0, piece_bytes));
  transfer->unsent.erase(0, piece_bytes);
  response.set_entries(transfer->entries);
  response.set_left_out(transfer->left_out);
  response.set_in_bundles(bundles_.entries());
  response.set_done(transfer->has_ended && transfer->unsent.empty());
  if (!response.done()) response.set_transfer(put_back(request.transfer(), std::move(*transfer)));
  return response;
}

Result<v1::ImportResponse> Transfers::import_more(const Peer& peer, const v1::ImportRequest& request) {
  const auto allowed = need_administrator(peer, "import entries");
  if (!allowed) return allowed.error();
  auto transfer = take(request.transfer());
  if (!transfer) return transfer.error();
  if (!transfer->file) {
    auto file = make_unnamed_file(folder_);
    if (!file) return file.error();
    transfer->file = std::move(*file);
  }
  if (!write_all(transfer->file.get(), request.data()))
    return system_failure("cannot keep the bundle in " + folder_, errno);
  if (request.done()) return store_all(transfer->file.get(), with_secret(peer, request.secret()));
  v1::ImportResponse response;
  response.set_transfer(put_back(request.transfer(), std::move(*transfer)));
  return response;
}

Result<v1::ImportResponse> Transfers::store_all(int file, const Peer& peer) const {
  const Settings settings = current_settings();
  const uint64_t max_bytes = max_bundle_entry_bytes(settings);
  // The first pass only checks the bundle, so that nothing is stored from a damaged one.
  const auto checked = read_bundle(file, max_bytes, [](const Entry& /*entry*/) { return Result<>(); });
  if (!checked) return Error::invalid(checked.error().message + ". Nothing was imported");
  v1::ImportResponse response;
  BundleTargets targets;
  const Toolkits::List toolkits = toolkits_.list_with_bundled();
  const auto stored = read_bundle(file, max_bytes, [&](Entry entry) -> Result<> {
    if (is_of_another_uid(entry.info, peer)) {
      response.set_of_other_users(response.of_other_users() + 1);
      return {};
    }
    const bool has_toolkit = entry.info.is_supplied() || find_in(toolkits, entry.info.toolkit);
    const EntryInfo info = entry.info;
    Result<> put = store_.put(std::move(entry), peer.uid);
    if (!put) {
      if (put.error().code != ErrorCode::over_limit) return put;
      response.set_too_large(response.too_large() + 1);
      return {};
    }
    response.set_entries(response.entries() + 1);
    targets.add(info);
    if (!has_toolkit) response.set_without_toolkit(response.without_toolkit() + 1);
    return {};
  });
  if (!stored) return stored.error();
  if (const auto added = store_.add_imported_drivers(targets); !added) return added.error();
  *response.mutable_targets() = report_targets(targets, settings, {own_scope_of(peer)});
  return response;
}

}  // namespace kcache::core
