#include <cstdint>

#include "common/base/text.hpp"
#include "tests/fuzz/targets.hpp"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const auto target =
      kcache::core::fuzz_targets().at(kcache::core::environment_value("KCACHE_FUZZ_TARGET"));
  target({reinterpret_cast<const char*>(data), size});
  return 0;
}
