#pragma once

#include <span>

#include "common/base/digest.hpp"
#include "common/files/store_format.hpp"
#include "daemon/store/database.hpp"

// Migrations bring a store of an earlier format up to date, in the background and while it serves.
//
// A migration rewrites one entry at a time. Each batch of rewrites also holds the row "m", which says how far
// the migration has come, and a batch is written whole or not at all. So a migration that is killed, or meets
// a full disk, goes on where it was. Until it has ended, readers must accept an entry in either format.
namespace kcache::core {

struct Migration {
  int to_format = 0;
  // Adds to the batch the changes that convert one entry from the previous format. It must leave alone an
  // entry that is already in the new format, or that is damaged.
  Result<> (*rewrite)(Database& database, const Digest& key, Batch& batch) = nullptr;
};

struct MigrationProgress {
  // Every entry is in this format or a later one. A store without the row is of format 1.
  int format = 1;
  // The entries up to and including this key are in the next format too.
  std::string last_key;

  void fields(auto& archive) { archive(format, last_key); }
};

struct MigrationStep {
  bool is_last = false;
  // The values that were replaced take about this much disk until the database is compacted.
  uint64_t rewritten_bytes = 0;
};

// Migrates the next few entries. Nothing else may write to the database during the call.
Result<MigrationStep> migrate_some(Database& database);

}  // namespace kcache::core
