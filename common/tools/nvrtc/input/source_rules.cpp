#include "common/tools/nvrtc/input/source_rules.hpp"

#include <algorithm>

#include "common/base/text.hpp"
#include "common/files/include_lines.hpp"
#include "common/tools/nvrtc/input/nvrtc_input.hpp"
#include "common/tools/nvrtc/input/nvrtc_options.hpp"
#include "common/tools/nvrtc/input/nvrtc_plan.hpp"

namespace kcache::core {
namespace {

// Most of libcu++ has variables with internal linkage, and the other libraries here include it.
bool brings_internal_symbols(std::string_view header) {
  constexpr std::string_view without_any[] = {"cuda/atomic",      "cuda/std/cassert", "cuda/std/cfloat",
                                              "cuda/std/climits", "cuda/std/cmath",   "cuda/std/cstddef",
                                              "cuda/std/cstdint", "cuda/std/limits",  "cuda/std/type_traits"};
  constexpr std::string_view libraries[] = {"cooperative_groups", "cub/", "cuda/", "cupy/cuda_workaround.h",
                                            "thrust/"};
  if (std::ranges::count(without_any, header) > 0) return false;
  return std::ranges::any_of(libraries,
                             [&](std::string_view library) { return header.starts_with(library); });
}

class NvrtcSourceRules final : public SourceRules {
 public:
  bool has_exact_paths(const Request& request) const override { return compiles_with_exact_paths(request); }

  // NVRTC could take an in-memory header, or an include, for the program itself.
  Result<> check_contents(const Request& request, const CompilePlan& plan) const override {
    const NvrtcInput& input = nvrtc_input(request);
    for (const auto& set : input.header_sets) {
      for (const Header& header : set->headers) {
        if (plan.paths.may_name_program(header.name)) return namesake_error(header.name);
      }
    }
    const bool includes_itself = plan.paths.may_name_program(request.name) &&
                                 contains(input.source.text, '/' + file_name(request.name) + '>');
    if (includes_itself) return namesake_error(request.name);
    return {};
  }

  std::vector<std::string> include_folders(const Invocation& invocation) const override {
    std::vector<std::string> folders;
    for (const NvrtcOption& option : scan_options(invocation.options)) {
      if (option.kind == OptionKind::include_path && !option.value.empty())
        folders.emplace_back(option.value);
    }
    return folders;
  }

  // Generated sources end with their kernel, so only the end is searched.
  std::string_view guess_kernel_name(const Request& request) const override {
    constexpr size_t searched_bytes = 64 * 1024;
    std::string_view text = last_bytes(nvrtc_input(request).source.text, searched_bytes);
    constexpr std::string_view marker = "__global__ void ";
    const size_t start = text.rfind(marker);
    if (start == std::string_view::npos) return {};
    text.remove_prefix(start + marker.size());
    text = trimmed(text.substr(0, text.find_first_of("(\n")));
    return text == "__launch_bounds__" ? "" : text;
  }

  bool shows_hidden_name(const CompileOutput& output) const override {
    const auto has_symbol = PathMap::has_symbol_of_hidden_name;
    // __builtin_FILE_NAME() gives the name without the stand-in for its folder.
    return is_intermediate(output) || has_symbol(output.ptx) || has_symbol(output.log) ||
           contains(data_in_ptx(output.ptx), ".kcache-digest") ||
           std::ranges::any_of(output.lowered_names, has_symbol);
  }

  bool shows_real_name(const CompileOutput& output) const override {
    const auto has_symbol = [](std::string_view code) {
      return contains(code, "_INTERNAL_") || contains(code, "_GLOBAL__N_");
    };
    return is_intermediate(output) || has_symbol(output.ptx) || has_symbol(output.cubin);
  }

  bool likely_shows_name(const Request& request) const override {
    if (has_option(scan_options(request.options), OptionKind::intermediate_output)) return true;
    constexpr size_t max_lines = 256;
    const std::string_view source = nvrtc_input(request).source.text;
    if (reads_file_name(source) || std::ranges::any_of(request.options, reads_file_name)) return true;
    for (const auto& set : nvrtc_input(request).header_sets) {
      if (std::ranges::any_of(set->headers, reads_file_name, &Header::text)) return true;
    }
    const std::vector<IncludeLine> lines = include_lines(source.substr(0, max_guessed_text_bytes), max_lines);
    return std::ranges::any_of(lines,
                               [](const IncludeLine& line) { return brings_internal_symbols(line.name); });
  }

  bool shows_stand_in(const CompileOutput& output) const override {
    return contains(data_in_ptx(output.ptx), "/_/_/_/_/");
  }

  bool may_be_faulty(const Request& request, const CompileOutput& output, HiddenFiles hidden) const override {
    return old_entry_may_be_faulty(request, output, hidden);
  }
};

}  // namespace

const SourceRules& nvrtc_source_rules() {
  static constexpr NvrtcSourceRules rules;
  return rules;
}

bool is_intermediate(const CompileOutput& output) {
  return !output.ltoir.empty() || !output.optixir.empty() || !output.tileir.empty();
}

bool is_name_of_generated_text(std::string_view name) {
  return name == builtin_header_name || name == "__nv_name_map";
}

// The data is a list of decimal numbers, which goes from an equals sign to a semicolon.
std::string data_in_ptx(std::string_view ptx) {
  std::string data;
  for (size_t at = ptx.find('='); at != std::string_view::npos; at = ptx.find('=', at)) {
    unsigned number = 0;
    while (++at < ptx.size() && ptx[at] != ';') {
      if (ptx[at] >= '0' && ptx[at] <= '9') {
        number = 10 * number + static_cast<unsigned>(ptx[at] - '0');
      } else if (number != 0) {
        data += static_cast<char>(number);
        number = 0;
      }
    }
  }
  return data;
}

}  // namespace kcache::core
