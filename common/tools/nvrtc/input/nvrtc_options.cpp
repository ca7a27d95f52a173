#include "common/tools/nvrtc/input/nvrtc_options.hpp"

#include <algorithm>

#include "common/base/text.hpp"

namespace kcache::core {
namespace {

// Says where the value of an option may stand.
enum class Value {
  none,
  // The value follows "=", and is not empty.
  joined,
  // The value follows "=", or is the next element.
  required,
  // The value may also follow the short name directly, as in -Idir.
  attached,
};

struct Syntax {
  std::string_view long_name;
  std::string_view short_name;
  Value value;
  OptionKind kind;
};

// Options of kind `other` are here because their value could be taken for an option.
constexpr Syntax syntaxes[] = {
    {"--gpu-architecture", "-arch", Value::required, OptionKind::architecture},
    {"--include-path", "-I", Value::attached, OptionKind::include_path},
    {"--device-debug", "-G", Value::none, OptionKind::debug_information},
    {"--generate-line-info", "-lineinfo", Value::none, OptionKind::debug_information},
    {"--dlink-time-opt", "-dlto", Value::none, OptionKind::intermediate_output},
    {"--optix-ir", "-optix-ir", Value::none, OptionKind::intermediate_output},
    {"--enable-tile", "-enable-tile", Value::none, OptionKind::tile_output},
    {"--tile-only", "-tile-only", Value::none, OptionKind::tile_output},
    {"--tile-preview", "-tile-preview", Value::none, OptionKind::tile_output},
    {"--pch", "-pch", Value::none, OptionKind::automatic_pch},
    {"--pch-dir", "-pch-dir", Value::joined, OptionKind::automatic_pch},
    {"--create-pch", "-create-pch", Value::required, OptionKind::in_process_only},
    {"--use-pch", "-use-pch", Value::required, OptionKind::in_process_only},
    {"--time", "-time", Value::required, OptionKind::in_process_only},
    {"--fdevice-time-trace", "-fdevice-time-trace", Value::required, OptionKind::in_process_only},
    {"--use-bundled-headers", "--use-bundled-headers", Value::joined, OptionKind::bundled_headers},
    {"--define-macro", "-D", Value::attached, OptionKind::other},
    {"--undefine-macro", "-U", Value::attached, OptionKind::other},
    {"--pre-include", "-include", Value::required, OptionKind::pre_include},
    {"--frandom-seed", "-frandom-seed", Value::required, OptionKind::other},
    {"--ptxas-options", "-Xptxas", Value::required, OptionKind::other},
    {"-Xcudafe", "-Xcudafe", Value::required, OptionKind::other},
    {"-Xnvvm", "-Xnvvm", Value::required, OptionKind::other},
    {"-Xopt", "-Xopt", Value::required, OptionKind::other},
};

NvrtcOption read_option(const std::vector<std::string>& options, size_t index) {
  const std::string_view text = trimmed(options[index]);
  for (const Syntax& syntax : syntaxes) {
    const bool is_long = text.starts_with(syntax.long_name);
    if (!is_long && !text.starts_with(syntax.short_name)) continue;
    const std::string_view rest = text.substr(is_long ? syntax.long_name.size() : syntax.short_name.size());
    if (syntax.value == Value::none) {
      if (rest.empty()) return {syntax.kind, index, 1, {}};
    } else if (syntax.value == Value::joined) {
      if (rest.size() > 1 && rest.front() == '=') return {syntax.kind, index, 1, rest.substr(1)};
    } else if (rest.empty()) {
      if (index + 1 < options.size()) return {syntax.kind, index, 2, trimmed(options[index + 1])};
    } else if (rest.front() == '=') {
      // To NVRTC, a blank after the sign is part of the value.
      return {syntax.kind, index, 1, rest.substr(1)};
    } else if (syntax.value == Value::attached && !is_long) {
      return {syntax.kind, index, 1, trimmed(rest)};
    }
  }
  return {OptionKind::other, index, 1, {}};
}

}  // namespace

std::vector<NvrtcOption> scan_options(const std::vector<std::string>& options) {
  std::vector<NvrtcOption> scanned;
  for (size_t index = 0; index < options.size(); index += scanned.back().count) {
    scanned.push_back(read_option(options, index));
  }
  return scanned;
}

std::vector<ArchOption> find_arch_options(const std::vector<std::string>& options) {
  std::vector<ArchOption> found;
  for (const NvrtcOption& option : scan_options(options)) {
    if (option.kind == OptionKind::architecture) found.push_back({option.first, option.count, option.value});
  }
  return found;
}

bool has_option(const std::vector<NvrtcOption>& scanned, OptionKind kind) {
  return std::any_of(scanned.begin(), scanned.end(),
                     [&](const NvrtcOption& one) { return one.kind == kind; });
}

}  // namespace kcache::core
