#include "client/failure.hpp"

#include <set>

#include "common/text.hpp"

namespace kcache::core {

std::string describe_failure(const Request& request, const CompileOutput& output) {
  if (!trimmed(output.log.c_str()).empty()) return output.log;
  std::set<std::string_view> names;
  for (const auto& set : request.header_sets) {
    for (const Header& header : set->headers) {
      if (!names.insert(header.name).second)
        return "two in-memory headers have the name " + printable(in_quotes(header.name));
    }
  }
  if (!request.is_link() && output.status == nvrtc_out_of_memory) return "NVRTC ran out of memory";
  if (!request.is_link() && output.status == nvrtc_invalid_input)
    return "NVRTC refuses the program's name, an in-memory header or a name expression";
  const char* header = request.is_link() ? "nvJitLink.h" : "nvrtc.h";
  return name_of(request.tool()) + " left no log. " + header + " names its status " +
         std::to_string(output.status);
}

}  // namespace kcache::core
