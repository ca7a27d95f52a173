#pragma once

#include "daemon/cluster/remote_store.hpp"

namespace kcache::core {

// The base of a back end that handles one name in each round trip, and has neither groups nor expiry. It
// makes the calls for many names side by side, and builds groups and reservations on swap().
//
// An expiring value starts with its deadline by the writer's clock. A node whose clock is seconds off may
// therefore compile what another is compiling, but never waits longer for it.
class ObjectStore : public RemoteStore, public RemoteReservations {
 public:
  Result<> get(const Names& names, const Found<std::string>& found) final;
  Result<size_t> remove(const Names& names) final;
  Result<std::vector<bool>> has(const Names& names) final;
  Result<std::vector<bool>> keep(const Names& names) final;
  Result<> add_to_group(const std::string& name, const Member& member, size_t limit) final;
  Result<> remove_from_group(const std::string& name, const Names& labels) final;

  RemoteReservations* reservations() final { return this; }
  Result<> get_expiring(const Names& names, const Found<std::string>& found) final;
  Result<std::vector<bool>> exchange(const std::vector<Change>& changes,
                                     std::chrono::milliseconds life) final;

  struct Object {
    std::string bytes;
    // This differs whenever the bytes do.
    std::string version;
  };
  using Version = std::optional<std::string>;

 protected:
  // An object that cannot be one of kcache's reads as no bytes.
  virtual Result<std::optional<Object>> read(const std::string& name) = 0;
  // Returns whether the object is there. With `is_used`, it counts as new from now on.
  virtual Result<bool> look_for(const std::string& name, bool is_used) = 0;
  // Returns whether the object was there.
  virtual Result<bool> erase(const std::string& name) = 0;
  // Writes the bytes, or without any removes the object, if that has this version. Without a version, there
  // must be no object. Returns whether it has done so. If it `is_awaited`, a request may be waiting for that.
  virtual Result<bool> swap(const std::string& name, const Version& version,
                            const std::optional<std::string>& bytes, bool is_awaited) = 0;

 private:
  Result<bool> exchange_one(const Change& change, std::chrono::milliseconds life);
};

}  // namespace kcache::core
