#include "common/request/request.hpp"

#include "common/base/text.hpp"

namespace kcache::core {

Result<PathMode> parse_path_mode(std::string_view text) {
  if (text == "auto") return PathMode::automatic;
  if (text == "portable") return PathMode::portable;
  if (text == "exact") return PathMode::exact;
  return Error{ErrorCode::invalid_argument,
               in_quotes(text) + " is not a path mode. Use auto, portable or exact"};
}

}  // namespace kcache::core
