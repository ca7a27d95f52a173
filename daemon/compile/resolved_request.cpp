#include "daemon/compile/resolved_request.hpp"

#include "common/base/text.hpp"
#include "common/files/name_probes.hpp"
#include "common/tools/tool_keys.hpp"
#include "common/tools/validation.hpp"
#include "daemon/base/large_value.hpp"

namespace kcache::core {
namespace {

// The request has been planned once, so this cannot fail.
ResolvedRequest replanned(ResolvedRequest resolved, const PlanRules& rules) {
  resolved.rules = rules;
  resolved.plan = std::move(*resolved.tool().plan(*resolved.request, rules));
  resolved.key = request_key(*resolved.request, resolved.plan, resolved.toolkit->key(), resolved.driver);
  return resolved;
}

ResolvedRequest for_driver(ResolvedRequest resolved, const std::string& driver) {
  resolved.driver = driver;
  resolved.key = request_key(*resolved.request, resolved.plan, resolved.toolkit->key(), resolved.driver);
  return resolved;
}

HiddenFiles hidden_files(const PathMap& paths, const PathList& probes) {
  if (!paths.has_real_names_in_code()) return HiddenFiles::none;
  if (contains(probes.packed(), PathMap::stand_in_prefix)) return HiddenFiles::any;
  return paths.hides_program() ? HiddenFiles::program : HiddenFiles::none;
}

}  // namespace

Result<ResolvedRequest> ResolvedRequest::make(Request request, std::shared_ptr<Toolkit> toolkit, uid_t user,
                                              const Settings& settings) {
  ResolvedRequest resolved;
  const CompilerInfo& compiler = toolkit->compiler();
  if (request.ptx_if_newer) {
    if (auto older = compiler.ptx_arch_for(request.arch))
      resolved.device_arch = std::exchange(request.arch, *older);
  }
  resolved.rules.has_pch = compiler.has_pch;
  auto plan = request.tool->plan(request, resolved.rules);
  if (!plan) return plan.error();
  if (const auto known = check_known_arch(request, compiler); !known) return known.error();
  resolved.plan = std::move(*plan);
  resolved.driver = *canonical_driver(settings.match_driver ? request.driver : any_driver);
  resolved.key = request_key(request, resolved.plan, toolkit->key(), resolved.driver);
  resolved.toolkit = std::move(toolkit);
  resolved.user = user;
  const uint64_t bytes = request.tool->has_contents(request) ? request.tool->input_size(request) : 0;
  resolved.request = share_large(std::move(request), bytes);
  return resolved;
}

ResolvedRequest ResolvedRequest::with_real_file_name() const {
  PlanRules changed = rules;
  changed.hides_file_name = false;
  return replanned(*this, changed);
}

std::vector<ResolvedRequest> ResolvedRequest::alternatives(std::vector<std::string> other_drivers) const {
  other_drivers.emplace(other_drivers.begin(), any_driver);
  std::erase(other_drivers, driver);
  std::vector<ResolvedRequest> others;
  others.reserve(2 * other_drivers.size() + 1);
  for (const std::string& other : other_drivers) others.push_back(for_driver(*this, other));
  if (!plan.paths.hides_file_name()) return others;
  const ResolvedRequest& named = others.emplace_back(with_real_file_name());
  for (const std::string& other : other_drivers) others.push_back(for_driver(named, other));
  return others;
}

bool ResolvedRequest::needs_real_file_name(const CompileOutput& output) const {
  return plan.paths.hides_file_name() && source_rules()->shows_hidden_name(output);
}

bool ResolvedRequest::shows_stand_in(const CompileOutput& output, const PathList& probes) const {
  return hidden_files(plan.paths, probes) != HiddenFiles::none && source_rules()->shows_stand_in(output);
}

bool ResolvedRequest::needs_mark(const CompileOutput& output, const PathList& probes) const {
  return source_rules() != nullptr &&
         source_rules()->may_be_faulty(*request, output, hidden_files(plan.paths, probes));
}

bool ResolvedRequest::may_be_served(const CompileOutput& output, const PathList& probes) const {
  // Release 0.1.0 stored results whose symbols have the stand-in for a name.
  if (needs_real_file_name(output) || shows_stand_in(output, probes)) return false;
  return !needs_mark(output, probes) || contains(probes.packed(), sound_entry_mark);
}

bool ResolvedRequest::keys_file_times() const {
  return plan.invocation.file_times &&
         (request->paths == PathMode::exact || !tool().has_exact_paths(*request));
}

bool ResolvedRequest::likely_needs_real_file_name() const {
  return plan.paths.hides_file_name() && source_rules()->likely_shows_name(*request);
}

}  // namespace kcache::core
