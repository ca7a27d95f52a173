#include "client/cachectl/manifest/source_file.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "common/base/text.hpp"
#include "common/os/descriptor.hpp"
#include "common/tools/nvrtc/nvrtc_tool.hpp"

namespace kcache::core {
namespace {

using namespace std::string_view_literals;

// Returns "UTF-16" or "UTF-32" if the text is in that encoding, and null otherwise.
const char* wide_encoding(std::string_view text) {
  if (text.starts_with("\xff\xfe\0\0"sv) || text.starts_with("\0\0\xfe\xff"sv)) return "UTF-32";
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) return "UTF-16";
  // Source is mostly ASCII, so in UTF-16 without a byte-order mark every other byte is zero. The test asks
  // for zeros in over three quarters of the even bytes and at most an eighth of the odd ones, or the reverse.
  constexpr size_t max_sampled_pairs = 256;
  const size_t pairs = std::min(text.size() / 2, max_sampled_pairs);
  if (pairs <= 1) return nullptr;
  size_t zeros[2] = {};
  for (size_t at = 0; at < 2 * pairs; ++at) {
    if (text[at] == '\0') ++zeros[at % 2];
  }
  const bool one_side_is_zero = std::max(zeros[0], zeros[1]) > pairs * 3 / 4;
  const bool other_side_is_text = std::min(zeros[0], zeros[1]) <= pairs / 8;
  return one_side_is_zero && other_side_is_text ? "UTF-16" : nullptr;
}

Result<std::string> read_standard_input() {
  std::string text;
  if (!read_to_end(STDIN_FILENO, text)) return system_failure("cannot read standard input", errno);
  return text;
}

}  // namespace

Result<std::string> read_source(const std::string& path) {
  auto text = path == "-" ? read_standard_input() : read_file(path);
  if (!text) return text;
  if (const char* encoding = wide_encoding(*text)) {
    return Error{ErrorCode::invalid_argument,
                 path + " is in " + encoding + ", which NVRTC cannot read. Save it as UTF-8"};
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
