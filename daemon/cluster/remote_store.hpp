#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/base/clock.hpp"
#include "common/base/result.hpp"

namespace kcache::core {

// Values that expire, by which nodes reserve a compile for themselves. The RemoteStore reads and removes them
// like any other value.
class RemoteReservations {
 public:
  struct Value {
    std::string name;
    std::string sealed;
  };
  enum class Condition { if_absent, if_present, always };

  virtual ~RemoteReservations() = default;

  // Returns for each value whether the condition held, in which case the value lasts for `life` from now.
  // Testing and writing a value must be one atomic step.
  virtual Result<std::vector<bool>> put_expiring(const std::vector<Value>& values,
                                                 std::chrono::milliseconds life, Condition condition) = 0;
};

// A back end of the cluster: a place outside this node that keeps bytes under names. It needs only get(),
// put() and remove(). The SealedStore above it hides the names and seals the bytes, so it need not be
// trusted. A name consists of letters, digits and colons.
//
// Several threads call it at once, and never the event loop. A call may block for the setting
// `cluster_timeout`, and longer for much data. A call with many names should take few round trips, and a call
// may have no names.
//
// An error is `unreachable` if the back end has not answered, which suspends its use until probe() succeeds.
// It is `io` if the back end has refused.
class RemoteStore {
 public:
  using Names = std::vector<std::string>;
  // Gets the position of a name and what it holds. Values may be large, so each is handed over as it arrives.
  template <typename Held>
  using Found = std::function<void(size_t index, const Held&)>;

  // A group is a name that holds several values, which nodes add one by one.
  struct Member {
    std::string label;
    std::string sealed;
  };
  using Group = std::vector<Member>;

  virtual ~RemoteStore() = default;

  // Calls `found` for each name that has a value, in any order.
  virtual Result<> get(const Names& names, const Found<std::string>& found) = 0;
  virtual Result<> put(const std::string& name, std::string_view sealed) = 0;
  // Returns how many of the names had a value.
  virtual Result<size_t> remove(const Names& names) = 0;

  // The next four are made from get() and put(), and a back end overrides those that it can do better.
  virtual Result<std::vector<bool>> has(const Names& names);
  virtual Result<> get_groups(const Names& names, const Found<Group>& found);
  // Replaces the member that has the same label, and removes another if there are more than `limit`. Unless
  // this is overridden, one of two members that are added at once may be lost, which costs a miss.
  virtual Result<> add_to_group(const std::string& name, const Member& member, size_t limit);
  // Checks whether the back end answers, and changes nothing. `name` is one that it may use for that.
  virtual Result<> probe(const std::string& name, bool with_write);

  // Without reservations, nodes that miss at the same time each compile for themselves.
  virtual RemoteReservations* reservations() { return nullptr; }
  // Visits all names that start with the prefix, some at a time. Only a purge of everything needs it.
  virtual Result<> list(const std::string& prefix, const std::function<Result<>(const Names&)>& visit);
  // This is called about once a second.
  virtual void close_idle_connections(TimePoint /*now*/) {}
};

}  // namespace kcache::core
