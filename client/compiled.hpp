#pragma once

#include <optional>

#include "common/compile_output.hpp"
#include "common/digest.hpp"
#include "common/items.hpp"
#include "common/result.hpp"

namespace kcache::core {

// The compiler's answer to a request. Its status may still say that the source has errors.
struct Compiled {
  CompileOutput output;
  Served served = Served::local;
  // Only a daemon gives a key.
  std::optional<Digest> key;
  // Why it was compiled in-process.
  std::optional<Error> bypass;
  // See Result in cache.proto.
  std::string fitted_arch = {};
  std::vector<Span> spans = {};
};

}  // namespace kcache::core
