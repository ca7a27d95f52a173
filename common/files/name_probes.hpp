#pragma once

#include <string>
#include <string_view>

#include "common/files/path_map.hpp"

// A name probe asks which folder a stand-in stands for, because __FILE__ needs that. To the worker it is a
// file that has the folder's name as its content. So entries, snapshots and waiting requests are matched by
// it as by any other probe. The daemon answers it from the request, and never asks a client.
namespace kcache::core {

inline constexpr std::string_view name_probe_prefix = "/.kcache-name/";

// A stand-in follows each of these two. The first says that the compiler has been given the folder's name,
// and is left out of the entry. The second says that the output may depend on that name.
inline constexpr std::string_view name_given_prefix = "/.kcache-name/given";
inline constexpr std::string_view name_used_prefix = "/.kcache-name/used";

// This one names no folder. It tells an entry from an equal one that an earlier release may have got wrong.
inline constexpr std::string_view sound_entry_mark = "/.kcache-name/sound";

inline bool is_name_probe(std::string_view path) {
  return path.starts_with(name_probe_prefix);
}

// These two return the content of a name probe for a request with these paths, and what is observed there.
std::string name_at(std::string_view probe, const PathMap& paths);
Observation observe_name(std::string_view probe, const PathMap& paths);

}  // namespace kcache::core
