#include "common/request.hpp"

#include <algorithm>

#include "common/architecture.hpp"
#include "common/link_inputs.hpp"
#include "common/nvrtc_options.hpp"
#include "common/text.hpp"

namespace kcache::core {
namespace {

bool has_nul(std::string_view text) {
  return text.find('\0') != std::string_view::npos;
}

bool any_has_nul(const std::vector<std::string>& texts) {
  return std::any_of(texts.begin(), texts.end(), has_nul);
}

const char* part_with_nul(const Request& request) {
  if (has_nul(request.source.text)) return "the source";
  if (has_nul(request.name)) return "the program name";
  if (any_has_nul(request.options)) return "an option";
  if (any_has_nul(request.name_expressions)) return "a name expression";
  if (has_nul(request.working_directory) || has_nul(request.pwd)) return "the working directory";
  for (const auto& set : request.header_sets) {
    if (set->has_nul) return "an in-memory header";
  }
  for (const LinkInput& input : request.inputs) {
    if (has_nul(input.name)) return "the name of an input";
  }
  return nullptr;
}

}  // namespace

Result<PathMode> parse_path_mode(std::string_view text) {
  if (text == "auto") return PathMode::automatic;
  if (text == "portable") return PathMode::portable;
  if (text == "exact") return PathMode::exact;
  return Error{ErrorCode::invalid_argument,
               in_quotes(text) + " is not a path mode. Use auto, portable or exact"};
}

Content Content::of(std::string text) {
  Content content;
  content.size = text.size();
  content.text = std::move(text);
  if (!content.is_small()) content.known_digest = content_digest(content.text);
  return content;
}

std::shared_ptr<const HeaderSet> HeaderSet::of(std::vector<Header> headers) {
  auto set = std::make_shared<HeaderSet>();
  Hasher hasher;
  for (const Header& header : headers) {
    hasher.field("header name", header.name).field("header text", header.text);
    set->size += header.name.size() + header.text.size();
    set->has_nul = set->has_nul || kcache::core::has_nul(header.name) || kcache::core::has_nul(header.text);
  }
  set->digest = hasher.finish();
  set->headers = std::move(headers);
  return set;
}

uint64_t Request::content_size() const {
  uint64_t size = source.size;
  for (const auto& set : header_sets) {
    if (__builtin_add_overflow(size, set->size, &size)) return UINT64_MAX;
  }
  for (const LinkInput& input : inputs) {
    if (__builtin_add_overflow(size, input.content.size, &size)) return UINT64_MAX;
  }
  return size;
}

bool Request::contents_present() const {
  return source.present() &&
         std::all_of(inputs.begin(), inputs.end(),
                     [](const auto& input) { return input.content.present(); }) &&
         std::all_of(header_sets.begin(), header_sets.end(), [](const auto& set) { return set->present(); });
}

Result<> validate(const Request& request) {
  if (const char* part = part_with_nul(request)) {
    return Error{ErrorCode::invalid_argument,
                 std::string(part) + " has a NUL byte, where NVRTC would stop reading"};
  }
  if (const auto driver = canonical_driver(request.driver); !driver) return driver.error();
  if (request.adds_toolkit()) return {};
  if (request.is_link() && request.inputs.empty())
    return Error{ErrorCode::invalid_argument, "a link needs an input"};
  for (const LinkInput& input : request.inputs) {
    if (auto whole = check_whole(input); !whole) return whole;
  }
  bool named = !request.arch.empty();
  for (const NvrtcOption& option : scan_options(request.options)) {
    if (option.kind != OptionKind::architecture) continue;
    named = true;
    if (!request.arch.empty() && canonical_arch(request.arch) != option.value) {
      return Error{ErrorCode::invalid_argument, "the architecture is given as " + in_quotes(request.arch) +
                                                    ", and as " + in_quotes(option.value) + " in an option"};
    }
  }
  if (!named) return Error{ErrorCode::invalid_argument, "no architecture is given"};
  return {};
}

}  // namespace kcache::core
