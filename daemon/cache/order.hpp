#pragma once

#include "common/invocation.hpp"
#include "daemon/cache/stat_memo.hpp"
#include "daemon/compiler/toolkits.hpp"

namespace kcache::core {

// What a request has been resolved to: all that is needed to compile it and to store the result.
struct Order {
  std::shared_ptr<const Request> request;
  PlanRules rules;
  CompilePlan plan;
  std::shared_ptr<Toolkit> toolkit;
  std::string driver;
  Digest key;
  uid_t user = 0;
  // The GPU's architecture, if the request has been changed to PTX for an older one.
  std::string device_arch;
};

struct ToolkitChoice {
  // Null if the daemon does not have it.
  std::shared_ptr<Toolkit> toolkit;
  // Of a toolkit that the daemon does not have. Nothing if the client has to hash it first.
  std::optional<Digest> key;
};

// Fills in the digests of the request's toolkit files, as far as they are remembered.
Result<ToolkitChoice> choose_toolkit(Request& request, const Toolkits::List& toolkits, StatMemo& memo,
                                     const Peer& peer, const Settings& settings);

// The same request under other rules. `order` has been planned, so this cannot fail.
Order replanned(Order order, const PlanRules& rules);

// Whether the output was made under a hidden file name, and has or may have symbols that are named for it.
// Those would coincide with the symbols of another program.
bool needs_real_file_name(const Order& order, const CompileOutput& output);
// A guess at the same before the compile, which saves compiling twice. It needs the request's contents.
bool likely_needs_real_file_name(const Order& order);

// For a valid request.
Result<Order> make_order(Request request, std::shared_ptr<Toolkit> toolkit, uid_t user,
                         const Settings& settings);

}  // namespace kcache::core
