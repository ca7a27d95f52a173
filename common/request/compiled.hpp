#pragma once

#include <optional>

#include "common/base/digest.hpp"
#include "common/base/result.hpp"
#include "common/request/compile_output.hpp"
#include "common/request/items.hpp"

namespace kcache::core {

// Holds the compiler's answer to a request. Its status may still say that the source has errors.
struct Compiled {
  CompileOutput output;
  Served served = Served::local;
  // Only a daemon gives a key.
  std::optional<Digest> key;
  // If the request was compiled in-process, this is the reason.
  std::optional<Error> bypass;
  // Result in cache.proto describes the remaining fields.
  std::string fitted_arch = {};
  std::vector<Span> spans = {};
  bool is_refreshed = false;
  std::string difference = {};
  std::vector<std::string> labels = {};
};

}  // namespace kcache::core
