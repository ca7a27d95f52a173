#pragma once

#include <span>

#include "client/programs/program.hpp"
#include "client/programs/source.hpp"

namespace kcache::core {

// Packs the source's programs, one for each of its `fatbin_archs`, into one program with nvFatbin. If any of
// them has failed, it returns the first that has.
ProgramHandle make_fatbin(const kcache_source& source, std::span<ProgramHandle> parts);

}  // namespace kcache::core
