#include "daemon/store/migrations.hpp"

#include <algorithm>

#include "common/base/units.hpp"
#include "daemon/store/records.hpp"

namespace kcache::core {
namespace {

constexpr const char* progress_row = "m";
// New entries wait while a batch is made, so it is kept small.
constexpr size_t entries_per_batch = 64;
constexpr uint64_t bytes_per_batch = 4 * mebibyte;

// Rewrites an output as tagged fields. The entry's recorded size and the totals stay as they were, because
// the two forms differ by only a few bytes.
Result<> tag_output(Database& database, const Digest& key, Batch& batch) {
  const auto value = database.get(Table::outputs, key.view());
  if (!value && value.error().code != ErrorCode::damaged) return value.error();
  if (!value || !*value) return {};
  const std::string& sealed = **value;
  const auto output = unseal(key, sealed);
  if (output && !is_tagged_output(std::string_view(sealed).substr(Digest::size)))
    batch.put(Table::outputs, std::string(key.view()), seal(key, *output));
  return {};
}

constexpr Migration migrations[] = {
    {2, tag_output},
};
static_assert(std::rbegin(migrations)->to_format == store_format);

Result<std::vector<Digest>> keys_after(Database& database, const std::string& last_key) {
  std::vector<Digest> keys;
  const auto collect = [&](std::string_view row, std::string_view /*value*/) {
    const auto key = key_in_row(row);
    if (key && key->view() != last_key) keys.push_back(*key);
    return keys.size() < entries_per_batch;
  };
  const auto scanned = database.scan(info_prefix, std::string(info_prefix) + last_key, collect);
  if (!scanned) return scanned.error();
  return keys;
}

uint64_t bytes_in(const Batch& batch) {
  uint64_t bytes = 0;
  for (const Batch::Change& change : batch.changes) {
    if (change.value) bytes += change.value->size();
  }
  return bytes;
}

}  // namespace

Result<MigrationStep> migrate_some(Database& database) {
  const auto stored = read_record<MigrationProgress>(database, progress_row);
  if (!stored) return stored.error();
  // If the row is damaged, the migrations start again, which does no harm.
  MigrationProgress progress = stored->value_or(MigrationProgress());
  const Migration* migration = std::ranges::find(migrations, progress.format + 1, &Migration::to_format);
  if (migration == std::end(migrations)) return MigrationStep{.is_last = true};
  const auto keys = keys_after(database, progress.last_key);
  if (!keys) return keys.error();

  Batch batch;
  for (const Digest& key : *keys) {
    if (const auto rewritten = migration->rewrite(database, key, batch); !rewritten) return rewritten.error();
    progress.last_key = key.view();
    if (bytes_in(batch) >= bytes_per_batch) break;
  }
  if (keys->empty()) progress = {migration->to_format, ""};
  const MigrationStep step{.is_last = progress.format == store_format, .rewritten_bytes = bytes_in(batch)};
  batch.put(Table::index, progress_row, encode_record(progress));
  if (const auto written = database.write(batch); !written) return written.error();
  return step;
}

}  // namespace kcache::core
