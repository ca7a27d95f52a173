#include "client/cachectl/manifest/source_file.hpp"

#include <unistd.h>

#include <cerrno>

#include "common/base/text.hpp"
#include "common/os/descriptor.hpp"
#include "common/tools/nvrtc/nvrtc_tool.hpp"

namespace kcache::core {
namespace {

Result<std::string> read_standard_input() {
  std::string text;
  if (!read_to_end(STDIN_FILENO, text)) return system_failure("cannot read standard input", errno);
  return text;
}

}  // namespace

Result<std::string> read_source(const std::string& path) {
  auto text = path == "-" ? read_standard_input() : read_file(path);
  if (!text) return text;
  // Code is mostly ASCII, so these encodings put a NUL after the byte-order mark and the first character, if
  // not before. A NUL further on may be the end of PTX, as NVRTC gives it.
  constexpr size_t first_character_end = 4;
  if (has_nul(std::string_view(*text).substr(0, first_character_end))) {
    return Error::invalid(path + " begins with NUL bytes, as UTF-16 and UTF-32 do. Save it as UTF-8");
  }
  if (text->starts_with(byte_order_mark)) text->erase(0, byte_order_mark.size());
  return text;
}

Result<LinkPart> read_link_part(const std::string& path, const std::vector<std::string>& options) {
  const std::string name = lower_case(path);
  const bool is_source = name.ends_with(".cu");
  auto bytes = is_source || name.ends_with(".ptx") ? read_source(path) : read_file(path);
  if (!bytes) return bytes.error();
  if (is_source) {
    Request source = compile_request(path, std::move(*bytes));
    source.options = options;
    return LinkPart(std::move(source));
  }
  const InputType binary = binary_type_of(*bytes);
  const InputType type = binary == InputType::any && name.ends_with(".ptx") ? InputType::ptx : binary;
  return LinkPart(LinkInput{type, file_name(path), Content::of(std::move(*bytes))});
}

}  // namespace kcache::core
