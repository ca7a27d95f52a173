#include "daemon/admin/transfers.hpp"

#include <algorithm>

namespace kcache::core {
namespace {

constexpr size_t piece_bytes = 2 * mebibyte;
constexpr std::chrono::minutes abandoned_after(10);

// A supplied entry's cubin gives only the number of its architecture, and without a cubin it suits any.
bool suits_arch(const EntryInfo& info, const std::string& arch) {
  if (!info.is_supplied()) return info.arch == arch;
  return info.arch.empty() || arch_number(info.arch) == arch_number(arch);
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

void Transfers::maintain() {
  const auto now = std::chrono::steady_clock::now();
  const Lock lock(mutex_);
  std::erase_if(transfers_,
                [&](const auto& transfer) { return now - transfer.second.used > abandoned_after; });
}

Result<> Transfers::write_more(Transfer& transfer) const {
  const std::string after = transfer.after_key;
  transfer.has_ended = true;
  Result<> scanned = store_.scan(after, [&](const Digest& key, const EntryInfo& info) {
    if (key.view() == after || (transfer.arch && !suits_arch(info, *transfer.arch))) return true;
    transfer.after_key = key.view();
    if (info.is_supplied() && info.scope == scope_of_user(account_of(info).user)) {
      ++transfer.left_out;
    } else if (const auto entry = store_.load_entry(key)) {
      transfer.unsent += transfer.writer.add(*entry);
      ++transfer.entries;
    }
    transfer.has_ended = transfer.unsent.size() < piece_bytes;
    return transfer.has_ended;
  });
  if (transfer.has_ended) transfer.unsent += transfer.writer.end();
  return scanned;
}

Result<v1::ExportResponse> Transfers::export_more(const Peer& peer, const v1::ExportRequest& request) {
  const auto allowed = need_administrator(peer, "export entries");
  if (!allowed) return allowed.error();
  auto transfer = take(request.transfer());
  if (!transfer) return transfer.error();
  if (request.transfer() == 0) {
    const auto arch = arch_filter(request.arch());
    if (!arch) return arch.error();
    transfer->arch = *arch;
    transfer->unsent = transfer->writer.begin();
  }
  if (!transfer->has_ended && transfer->unsent.size() < piece_bytes) {
    if (const auto written = write_more(*transfer); !written) return written.error();
  }
  v1::ExportResponse response;
  response.set_data(transfer->unsent.substr(0, piece_bytes));
  transfer->unsent.erase(0, piece_bytes);
  response.set_entries(transfer->entries);
  response.set_left_out(transfer->left_out);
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
  if (request.done()) return store_all(transfer->file.get(), peer.uid);
  v1::ImportResponse response;
  response.set_transfer(put_back(request.transfer(), std::move(*transfer)));
  return response;
}

Result<v1::ImportResponse> Transfers::store_all(int file, uid_t owner) const {
  const uint64_t max_bytes = max_entry_bytes_;
  // The first pass only checks the bundle, so that nothing is stored from a damaged one.
  const auto checked = read_bundle(file, max_bytes, [](const Entry& /*entry*/) { return Result<>(); });
  if (!checked) return Error{ErrorCode::invalid_argument, checked.error().message};
  v1::ImportResponse response;
  const auto toolkits = toolkits_.list();
  const auto stored = read_bundle(file, max_bytes, [&](Entry entry) -> Result<> {
    const bool has_toolkit = entry.info.is_supplied() ||
                             std::any_of(toolkits->begin(), toolkits->end(),
                                         [&](const auto& one) { return one->key() == entry.info.toolkit; });
    Result<> put = store_.put(std::move(entry), owner);
    if (!put) {
      if (put.error().code != ErrorCode::over_limit) return put;
      response.set_too_large(response.too_large() + 1);
      return {};
    }
    response.set_entries(response.entries() + 1);
    if (!has_toolkit) response.set_without_toolkit(response.without_toolkit() + 1);
    return {};
  });
  if (!stored) return stored.error();
  return response;
}

}  // namespace kcache::core
