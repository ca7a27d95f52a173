#include "daemon/cache/order.hpp"

#include <algorithm>

#include "common/keys.hpp"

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

Result<Order> make_order(Request request, std::shared_ptr<Toolkit> toolkit, uid_t user,
                         const Settings& settings) {
  Order order;
  if (request.ptx_if_newer) {
    if (auto older = toolkit->compiler().ptx_arch_for(request.arch))
      order.device_arch = std::exchange(request.arch, *older);
  }
  auto plan = plan_compile(request);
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
