#include "daemon/cluster/folder/folder_store.hpp"

#include <random>

namespace kcache::core {
namespace {

constexpr uint64_t sweeps_per_filling = 20;
// An entry also has a file for its lists, and takes whole blocks.
constexpr uint64_t overhead_bytes = 8 * kibibyte;

uint64_t random_below(uint64_t limit) {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>(0, limit - 1)(device);
}

}  // namespace

Result<std::unique_ptr<RemoteStore>> FolderStore::open(const Settings& settings) {
  std::string root = settings.cluster.substr(std::string_view("file://").size());
  while (root.ends_with('/')) root.pop_back();
  if (!root.starts_with('/'))
    return Error{ErrorCode::invalid_argument,
                 "cluster must name a folder by its whole path, as in file:///shared/kcache"};
  return {std::make_unique<FolderStore>(root, settings)};
}

FolderStore::FolderStore(const std::string& root, const Settings& settings)
    : folder_(root),
      max_size_(settings.cluster_max_size),
      sweep_bytes_(max_size_ / sweeps_per_filling + 1),
      calls_(root, settings.cluster_timeout),
      written_(random_below(sweep_bytes_)) {}

Result<> FolderStore::put(const std::string& name, std::string_view sealed) {
  const uint64_t size = sealed.size() + overhead_bytes;
  const bool sweeps = written_.fetch_add(size) % sweep_bytes_ + size >= sweep_bytes_;
  return calls_.call<std::monostate>(
      [folder = folder_, name, bytes = std::string(sealed), sweeps, limit = max_size_](const auto& progress) {
        // Writes that fail count too, so a folder that has filled its disk is still swept.
        const Result<> written = folder.write(name, bytes, progress);
        const Result<> swept = sweeps ? folder.sweep(limit, progress) : Result<>();
        return written ? swept : written;
      });
}

Result<> FolderStore::probe(const std::string& /*name*/, bool with_write) {
  return calls_.call<std::monostate>(
      [folder = folder_, with_write](const auto&) { return folder.prepare(with_write); });
}

Result<> FolderStore::list(const std::string& prefix, const std::function<Result<>(const Names&)>& visit) {
  const auto names = calls_.call<Names>(std::bind_front(&SharedFolder::list, folder_, prefix));
  if (!names) return names.error();
  return visit(*names);
}

Result<std::optional<ObjectStore::Object>> FolderStore::read(const std::string& name) {
  return calls_.call<std::optional<Object>>(std::bind_front(&SharedFolder::read, folder_, name));
}

Result<bool> FolderStore::look_for(const std::string& name, bool is_used) {
  return calls_.call<bool>(
      [folder = folder_, name, is_used](const auto&) { return folder.look_for(name, is_used); });
}

Result<bool> FolderStore::erase(const std::string& name) {
  return calls_.call<bool>([folder = folder_, name](const auto&) { return folder.erase(name); });
}

Result<bool> FolderStore::swap(const std::string& name, const Version& version,
                               const std::optional<std::string>& bytes, bool /*is_awaited*/) {
  return calls_.call<bool>(std::bind_front(&SharedFolder::swap, folder_, name, version, bytes));
}

}  // namespace kcache::core
