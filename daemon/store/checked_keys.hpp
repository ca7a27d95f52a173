#pragma once

#include <unordered_set>

#include "common/base/digest.hpp"

namespace kcache::core {

// Remembers the result keys whose outputs have been found fit to serve, because searching an output can take
// longer than the rest of a hit. `has_real_names` says whether stand-ins in the code count as a fault.
class CheckedKeys {
 public:
  bool contains(const Digest& key, bool has_real_names) const {
    return (has_real_names ? with_real_names_ : with_any_names_).contains(key);
  }

  void add(const Digest& key, bool has_real_names) {
    constexpr size_t max_keys = 32'768;
    auto& keys = has_real_names ? with_real_names_ : with_any_names_;
    if (keys.size() == max_keys) keys.clear();
    keys.insert(key);
  }

 private:
  std::unordered_set<Digest, DigestHash> with_real_names_;
  std::unordered_set<Digest, DigestHash> with_any_names_;
};

}  // namespace kcache::core
