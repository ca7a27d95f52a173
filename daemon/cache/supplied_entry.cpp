#include "daemon/cache/supplied_entry.hpp"

#include <algorithm>

#include "common/base/text.hpp"
#include "common/request/file_set.hpp"
#include "common/tools/list/tool_list.hpp"
#include "daemon/compile/provenance.hpp"
#include "daemon/store/labels.hpp"

namespace kcache::core {

Result<ScopedRequest> ScopedRequest::make(const BuildRequest& request, uid_t user, Supplied mode) {
  if (const auto valid = validate(request); !valid) return valid.error();
  for (const Tool* tool : all_tools()) {
    if (lower_case(tool->name()) == lower_case(request.tool))
      return Error::invalid("only the daemon makes entries of " + tool->name() +
                            ". Give the tool another name");
  }
  if (mode == Supplied::off)
    return Error::unsupported("the daemon keeps no supplied results: its setting supplied is off");
  const bool has_secret = !request.secret.empty();
  if (!has_secret && mode != Supplied::per_user) {
    return Error{
        ErrorCode::needs_secret,
        "the daemon keeps supplied results only under a secret. Set KCACHE_SCOPE to 32 or more random "
        "characters, or use \"cachectl run\", which makes one"};
  }
  const Digest scope = has_secret ? scope_of_secret(request.secret) : scope_of_user(user);
  ScopedRequest scoped;
  scoped.key = key_in(scope, request);
  scoped.scope = scope;
  scoped.may_use_cluster = has_secret;
  scoped.never_waits = request.never_waits || request.operation != BuildRequest::Operation::build;
  scoped.tool = request.tool;
  scoped.name = request.name;
  scoped.operation = request.operation;
  scoped.label = request.label;
  scoped.replaces = request.replaces && request.operation == BuildRequest::Operation::put;
  return scoped;
}

Digest ScopedRequest::key_in(const Digest& scope, const BuildRequest& request) {
  const Digest plain = request_key(request, scope);
  return request.label.empty() ? plain : labelled_request_key(plain);
}

Digest ScopedRequest::labelled_result_key(const Digest& request) const {
  return result_key(request, probe_list_key(probes_of_label(label)), outcomes_of_label());
}

uint64_t max_supplied_size(const Settings& settings) {
  return std::min(settings.max_result_size, settings.max_size / 4);
}

Digest supplied_source(const Digest& scope, const EntryInfo& info) {
  return begin_key("supplied source")
      .field("scope", scope)
      .field("tool", info.tool)
      .field("name", info.name)
      .finish();
}

Result<Entry> make_supplied_entry(const ScopedRequest& request, Supply supply) {
  const auto files = read_file_set(supply.files);
  if (!files) return files.error();
  const auto path_count = static_cast<size_t>(std::ranges::count(supply.probes.packed(), '\0'));
  if (path_count != supply.observations.size() || !std::ranges::all_of(supply.observations, is_comparable))
    return Error::invalid("the result does not say what was at each of its probes");
  std::vector<ProbeOutcome> outcomes = ProbeOutcomes(/*file_times=*/false, supply.observations).outcomes();
  if (!request.label.empty()) {
    if (path_count != 0) return Error::invalid("a result with a label cannot have probes");
    supply.probes = probes_of_label(request.label);
    outcomes = outcomes_of_label();
  }

  Entry entry;
  record_key_parts(supply.key_parts, request.scope, entry.provenance);
  entry.provenance.invocation.options = std::move(supply.options);
  entry.provenance.folders = std::move(supply.names);
  const std::string explanation = encode_record(entry.provenance);
  if (explanation.size() > mebibyte)
    return Error{ErrorCode::over_limit, "the result's options, names and key parts have more than 1 MiB"};
  EntryInfo& info = entry.info;
  info.request = info.rest = request.key;
  info.probe_list = probe_list_key(supply.probes);
  info.toolkit = no_toolkit();
  info.tool = request.tool;
  info.scope = request.scope;
  info.name = request.name;
  if (info.name.empty() && !files->empty()) info.name = files->front().name;
  info.source = supplied_source(info.scope, info);
  if (const auto cubin = first_cubin(*files)) info.arch = "sm_" + std::to_string(cubin->figures.arch);
  info.driver = any_driver;
  info.compile_ms = supply.build_ms;

  entry.key = result_key(info.request, info.probe_list, outcomes);
  entry.probes = std::move(supply.probes);
  record_outcomes(outcomes, entry.provenance);
  CompileOutput output;
  output.files = std::move(supply.files);
  output.compile_ms = supply.build_ms;
  entry.output = share_output(std::move(output));
  return entry;
}

}  // namespace kcache::core
