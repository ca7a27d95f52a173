#include "common/tools/nvrtc/input/program_names.hpp"

#include <algorithm>

#include "common/base/text.hpp"
#include "common/files/include_lines.hpp"
#include "common/tools/nvrtc/input/nvrtc_input.hpp"
#include "common/tools/nvrtc/input/nvrtc_options.hpp"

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

}  // namespace

bool is_intermediate(const CompileOutput& output) {
  return !output.ltoir.empty() || !output.optixir.empty() || !output.tileir.empty();
}

bool shows_hidden_program_name(const CompileOutput& output) {
  const auto has_symbol = PathMap::has_symbol_of_hidden_name;
  return is_intermediate(output) || has_symbol(output.ptx) || has_symbol(output.log) ||
         std::ranges::any_of(output.lowered_names, has_symbol);
}

bool likely_shows_program_name(const Request& request) {
  if (has_option(scan_options(request.options), OptionKind::intermediate_output)) return true;
  constexpr size_t max_lines = 256;
  const std::string_view source = nvrtc_input(request).source.text;
  const std::vector<IncludeLine> lines = include_lines(source.substr(0, max_guessed_text_bytes), max_lines);
  return std::ranges::any_of(lines,
                             [](const IncludeLine& line) { return brings_internal_symbols(line.name); });
}

bool shows_real_program_name(const CompileOutput& output) {
  const auto has_symbol = [](std::string_view code) {
    return contains(code, "_INTERNAL_") || contains(code, "_GLOBAL__N_");
  };
  return is_intermediate(output) || has_symbol(output.ptx) || has_symbol(output.cubin);
}

Result<> check_names_in_memory(const Request& request, const CompilePlan& plan) {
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

bool is_name_of_generated_text(std::string_view name) {
  return name == builtin_header_name || name == "__nv_name_map";
}

}  // namespace kcache::core
