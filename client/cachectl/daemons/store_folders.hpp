#pragma once

#include <string>
#include <vector>

// Containers each have a new host name, and so would each start a new personal store. These functions let all
// host names share one store, and remove the stores that are left over.
//
// Both take the path that personal_store() returns. Stores are shared and removed only on a file system that
// is known to be local, because only there does a store's lock keep out every other daemon.
namespace kcache::core {

// A personal store has these parts besides those of every store.
inline constexpr const char* store_log_name = "kcached.log";
inline constexpr const char* store_start_lock_name = "start.lock";
inline constexpr const char* store_socket_folder_name = "run";
inline constexpr const char* store_socket_name = "kcached.sock";

// Returns the store to use, which may not exist yet. A store that has this host's name comes first, so that
// every store of an earlier release is found as before. Any other host name gets the user's default store,
// which a link beside the stores names. No store is ever moved, as an earlier release may still look for it.
//
// `may_share_daemon` says whether the caller can use a daemon that already has the default store.
std::string choose_store(const std::string& host_store, bool may_share_daemon);

// Returns the names of the sockets in the store whose daemons are running.
std::vector<std::string> live_sockets_in(const std::string& store);

// Removes the personal stores beside `host_store` that no daemon has used for 30 days. It spares the default
// store, `chosen_store`, and all that is not part of a store.
void remove_unused_stores(const std::string& host_store, const std::string& chosen_store);

}  // namespace kcache::core
