#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "common/base/clock.hpp"
#include "common/base/result.hpp"
#include "common/base/units.hpp"

namespace kcache::core {

class RemoteReservations;

// A back end of the cluster: a place outside this node that keeps bytes under names. It needs only get(),
// put() and remove(). The SealedStore above it hides the names and seals the bytes, so it need not be
// trusted. A name is "kcache:PREFIX:KIND:DIGEST", with lower-case letters and digits between the colons.
//
// Several threads call it at once, and never the event loop. A call may block for the setting
// `cluster_timeout`, and longer for much data, but it must then return: nothing above interrupts it. A call
// with many names should take few round trips, and a call may have no names.
//
// An error is `unreachable` if the back end has not answered or does not know this client, which suspends its
// use until probe() succeeds. It is `io` if the back end has refused. Users see its message, so that should
// name the cure and must hold no secret.
class RemoteStore {
 public:
  // No value that kcache writes is larger, so a back end need not read one that is.
  static constexpr uint64_t largest_value = 80 * mebibyte;

  using Names = std::vector<std::string>;
  // Gets the position of a name and what it holds. Values may be large, so each is handed over as it arrives,
  // but never two at once.
  template <typename Held>
  using Found = std::function<void(size_t index, const Held&)>;

  // A group is a name that holds several values, which nodes add one by one.
  struct Member {
    std::string label;
    std::string sealed;

    void fields(auto& archive) { archive(label, sealed); }
  };
  using Group = std::vector<Member>;

  virtual ~RemoteStore() = default;

  // Calls `found` for each name that has a value, in any order.
  virtual Result<> get(const Names& names, const Found<std::string>& found) = 0;
  virtual Result<> put(const std::string& name, std::string_view sealed) = 0;
  // Returns how many of the names had a value.
  virtual Result<size_t> remove(const Names& names) = 0;

  // The next six are made from get() and put(), and a back end overrides those that it can do better.
  virtual Result<std::vector<bool>> has(const Names& names);
  // This is has() for names that were just used. A back end that drops old values makes them new again.
  virtual Result<std::vector<bool>> keep(const Names& names) { return has(names); }
  virtual Result<> get_groups(const Names& names, const Found<Group>& found);
  // Replaces the member that has the same label, and removes another if there are more than `limit`. Unless
  // this is overridden, one of two members that are added at once may be lost, which costs a miss.
  virtual Result<> add_to_group(const std::string& name, const Member& member, size_t limit);
  // This may leave the members, if another node changes the group at the same time.
  virtual Result<> remove_from_group(const std::string& name, const Names& labels);
  // Checks whether the back end answers, and changes nothing. `name` is one that it may use for that.
  virtual Result<> probe(const std::string& name, bool with_write);

  // Without reservations, nodes that miss at the same time each compile for themselves.
  virtual RemoteReservations* reservations() { return nullptr; }
  // Visits all names that start with the prefix, some at a time. Only a purge of everything needs it.
  virtual Result<> list(const std::string& prefix, const std::function<Result<>(const Names&)>& visit);
  // Returns how many bytes it may hold, if it knows. An entry of more than half of that is not shared.
  virtual uint64_t capacity() const { return std::numeric_limits<uint64_t>::max(); }
  // This is called about once a second.
  virtual void close_idle_connections(TimePoint /*now*/) {}

 protected:
  // Returns the value that holds a group, with `member` added to the group that `earlier` holds.
  static std::string with_member(std::string_view earlier, const Member& member, size_t limit);
  static std::string without_members(std::string_view earlier, const Names& labels);
};

// Values that expire, by which nodes reserve a compile for themselves.
class RemoteReservations {
 public:
  struct Change {
    std::string name;
    // The name must have a value that starts with these bytes. Without them, it must have none.
    std::optional<std::string> expected;
    // Without a new value, the old one is removed.
    std::optional<std::string> value;
  };

  virtual ~RemoteReservations() = default;

  virtual Result<> get_expiring(const RemoteStore::Names& names,
                                const RemoteStore::Found<std::string>& found) = 0;
  // Returns for each change whether it was made, in which case its value lasts for `life` from now. Testing
  // and changing a name must be one atomic step.
  virtual Result<std::vector<bool>> exchange(const std::vector<Change>& changes,
                                             std::chrono::milliseconds life) = 0;
};

}  // namespace kcache::core
