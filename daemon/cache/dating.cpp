#include "daemon/cache/dating.hpp"

#include <algorithm>
#include <ctime>

#include "common/text.hpp"

namespace kcache::core {

bool mentions_time(std::string_view text) {
  return contains(text, "__DATE__") ||
         (contains(text, "__TIME") && (contains(text, "__TIME__") || contains(text, "__TIMESTAMP__")));
}

bool shows_time(const CompileOutput& output, std::chrono::system_clock::time_point start) {
  // The compiler reads the clock soon after it starts. Workers keep UTC.
  for (int second = 0; second < 3; ++second) {
    const std::time_t then = std::chrono::system_clock::to_time_t(start) + second;
    std::tm parts{};
    for (const char* format : {"%b %e %Y", "%H:%M:%S"}) {
      char text[32];
      const size_t length = std::strftime(text, sizeof text, format, gmtime_r(&then, &parts));
      if (contains(output.cubin, {text, length + 1})) return true;
    }
  }
  return false;
}

bool any_text_of(const Request& request, bool (*test)(std::string_view)) {
  const auto in_set = [&](const auto& set) {
    return std::any_of(set->headers.begin(), set->headers.end(),
                       [&](const Header& header) { return test(header.text); });
  };
  return test(request.source.text) || std::any_of(request.options.begin(), request.options.end(), test) ||
         std::any_of(request.name_expressions.begin(), request.name_expressions.end(), test) ||
         std::any_of(request.header_sets.begin(), request.header_sets.end(), in_set);
}

}  // namespace kcache::core
