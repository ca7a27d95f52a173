#pragma once

#include "common/binary/architecture.hpp"
#include "daemon/store/records.hpp"

namespace kcache::core {

// Says where one entry lies in a bundle.
struct BundleRow {
  Digest key;
  Digest request;
  Digest probe_list;
  uint64_t offset = 0;
  uint64_t size = 0;
  // This is the content_digest() of the entry's bytes.
  Digest checksum;

  void fields(auto& archive) { archive(key, request, probe_list, offset, size, checksum); }
};

// Holds all that a daemon must know of a toolkit to find its entries without having it.
struct BundleToolkit {
  Digest key;
  // This is the tool's ToolInfo::number.
  uint32_t tool_number = 0;
  CompilerInfo compiler;
  // Only a toolkit that an administrator has chosen or sent may serve the requests that name none.
  bool is_trusted = false;

  void fields(auto& archive) { archive(key, tool_number, compiler, is_trusted); }
};

struct NamedCount {
  std::string name;
  uint64_t count = 0;

  void fields(auto& archive) { archive(name, count); }
};

// Counts entries by whom they can serve, so that a person can be told why they do not hit.
struct BundleTargets {
  void add(const EntryInfo& info);
  // Adds to `known` the versions in `drivers` that it lacks, up to a bound.
  void add_drivers_to(std::vector<std::string>& known) const;

  // Each list has at most 64 names, and counts further ones under an empty name. The first two count compiled
  // entries.
  std::vector<NamedCount> drivers;
  std::vector<NamedCount> archs;
  // This counts supplied entries by the bytes of their scope.
  std::vector<NamedCount> scopes;

  void fields(auto& archive) { archive(drivers, archs, scopes); }
};

// Lets a daemon serve from a bundle after reading only this part of it.
struct BundleIndex {
  // `bytes` are the encoded entry, which starts at `offset` of the file.
  void add(const Entry& entry, std::string_view bytes, uint64_t offset);

  std::vector<BundleRow> rows;
  std::vector<BundleToolkit> toolkits;
  BundleTargets targets;
  // These are the scopes of the exporter's secret and uid, as far as they have entries here. A scope is a
  // digest, which neither gives the secret away nor stands in for it.
  std::vector<Digest> own_scopes;

  void fields(auto& archive) { archive(rows, toolkits, targets); }
};

}  // namespace kcache::core
