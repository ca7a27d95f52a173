#include "daemon/cache/order.hpp"

#include <algorithm>

#include "common/include_lines.hpp"
#include "common/keys.hpp"
#include "common/nvrtc_options.hpp"

namespace kcache::core {
namespace {

// Lower is better. A cubin loads on any driver of its toolkit's major version or later, and PTX only
// on one that is at least as new.
int rank(const Toolkit& toolkit, const Request& request) {
  const int driver = version_number(request.driver);
  const int version = version_number(toolkit.compiler().version());
  const int gap = driver == 0 || version <= driver ? 0 : version / 1000 == driver / 1000 ? 1 : 2;
  const auto& known = toolkit.compiler().architectures;
  const bool knows_arch = std::count(known.begin(), known.end(), arch_number(request.arch)) > 0;
  return gap == 2 ? 4 : knows_arch ? gap : 2 + gap;
}

Result<ToolkitChoice> own_choice(const Request& request, const Toolkits::List& toolkits) {
  std::shared_ptr<Toolkit> best;
  for (const auto& toolkit : toolkits) {
    if (toolkit->info().tool != request.tool() || toolkit->info().origin == Origin::adopted) continue;
    if (!best || rank(*toolkit, request) < rank(*best, request)) best = toolkit;
  }
  if (best && !request.adds_toolkit()) return ToolkitChoice{best, {}};
  return Error{ErrorCode::unknown_toolkit, "the request names no toolkit, and the daemon has no " +
                                               name_of(request.tool()) + " of its own"};
}

// Most of libcu++ has variables with internal linkage, and the other libraries here include it.
bool brings_internal_symbols(std::string_view header) {
  constexpr std::string_view without_any[] = {"cuda/atomic",      "cuda/std/cassert", "cuda/std/cfloat",
                                              "cuda/std/climits", "cuda/std/cmath",   "cuda/std/cstddef",
                                              "cuda/std/cstdint", "cuda/std/limits",  "cuda/std/type_traits"};
  constexpr std::string_view libraries[] = {"cooperative_groups", "cub/", "cuda/", "cupy/cuda_workaround.h",
                                            "thrust/"};
  if (std::count(std::begin(without_any), std::end(without_any), header) > 0) return false;
  return std::any_of(std::begin(libraries), std::end(libraries),
                     [&](std::string_view library) { return header.starts_with(library); });
}

}  // namespace

Result<ToolkitChoice> choose_toolkit(Request& request, const Toolkits::List& toolkits, StatMemo& memo,
                                     const Peer& peer, const Settings& settings) {
  if (request.toolkit.empty()) return own_choice(request, toolkits);
  for (const auto& toolkit : toolkits) {
    if (settings.trust_stat && toolkit->info().tool == request.tool() &&
        toolkit->was_made_from(request.toolkit))
      return ToolkitChoice{toolkit, {}};
  }
  for (ToolkitFile& file : request.toolkit) {
    if (!memo.complete(peer, file.path, file.seen)) return ToolkitChoice();
  }
  const Digest key = toolkit_key(request.tool(), request.toolkit);
  for (const auto& toolkit : toolkits) {
    if (toolkit->key() == key) return ToolkitChoice{toolkit, {}};
  }
  return ToolkitChoice{nullptr, key};
}

Order replanned(Order order, const PlanRules& rules) {
  order.rules = rules;
  order.plan = std::move(*plan_compile(*order.request, rules));
  order.key = request_key(*order.request, order.plan, order.toolkit->key(), order.driver);
  return order;
}

bool needs_real_file_name(const Order& order, const CompileOutput& output) {
  if (!order.plan.paths.hides_file_name()) return false;
  // Symbols cannot be seen in these.
  if (!output.ltoir.empty() || !output.optixir.empty() || !output.tileir.empty()) return true;
  const auto has_symbol = PathMap::has_symbol_of_hidden_name;
  return has_symbol(output.ptx) || has_symbol(output.log) ||
         std::any_of(output.lowered_names.begin(), output.lowered_names.end(), has_symbol);
}

bool likely_needs_real_file_name(const Order& order) {
  if (!order.plan.paths.hides_file_name()) return false;
  const std::vector<NvrtcOption> options = scan_options(order.request->options);
  if (has_option(options, OptionKind::intermediate_output)) return true;
  for (const IncludeLine& line : include_lines(order.request->source.text, 256)) {
    if (brings_internal_symbols(line.name)) return true;
  }
  return false;
}

Result<Order> make_order(Request request, std::shared_ptr<Toolkit> toolkit, uid_t user,
                         const Settings& settings) {
  Order order;
  if (request.ptx_if_newer) {
    if (auto older = toolkit->compiler().ptx_arch_for(request.arch))
      order.device_arch = std::exchange(request.arch, *older);
  }
  order.rules.has_pch = toolkit->compiler().has_pch;
  auto plan = plan_compile(request, order.rules);
  if (!plan) return plan.error();
  order.plan = std::move(*plan);
  order.driver = settings.match_driver ? *canonical_driver(request.driver) : "any";
  order.key = request_key(request, order.plan, toolkit->key(), order.driver);
  order.toolkit = std::move(toolkit);
  order.user = user;
  order.request = std::make_shared<const Request>(std::move(request));
  return order;
}

}  // namespace kcache::core
