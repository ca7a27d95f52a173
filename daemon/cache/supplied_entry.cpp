#include "daemon/cache/supplied_entry.hpp"

#include <algorithm>

#include "common/base/text.hpp"
#include "common/request/file_set.hpp"
#include "common/tools/list/tool_list.hpp"
#include "daemon/compile/provenance.hpp"

namespace kcache::core {

Result<ScopedRequest> ScopedRequest::make(const BuildRequest& request, uid_t user, Supplied mode) {
  if (const auto valid = validate(request); !valid) return valid.error();
  for (const Tool* tool : all_tools()) {
    if (lower_case(tool->name()) == lower_case(request.tool))
      return Error{ErrorCode::invalid_argument,
                   "only the daemon makes entries of " + tool->name() + ". Give the tool another name"};
  }
  if (mode == Supplied::off)
    return Error{ErrorCode::unsupported, "the daemon keeps no supplied results: its setting supplied is off"};
  const bool has_secret = !request.secret.empty();
  if (!has_secret && mode != Supplied::per_user) {
    return Error{
        ErrorCode::needs_secret,
        "the daemon keeps supplied results only under a secret. Set KCACHE_SCOPE to 32 or more random "
        "characters, or use \"cachectl run\", which makes one"};
  }
  const Digest scope = has_secret ? scope_of_secret(request.secret) : scope_of_user(user);
  return ScopedRequest{request_key(request, scope), scope,        has_secret,
                       request.never_waits,         request.tool, request.name};
}

uint64_t max_supplied_size(const Settings& settings) {
  return std::min(settings.max_result_size, settings.max_size / 4);
}

Result<Entry> make_supplied_entry(const ScopedRequest& request, Supply supply) {
  const auto files = read_file_set(supply.files);
  if (!files) return files.error();
  const auto path_count = static_cast<size_t>(std::ranges::count(supply.probes.packed(), '\0'));
  if (path_count != supply.observations.size() || !std::ranges::all_of(supply.observations, is_comparable))
    return Error{ErrorCode::invalid_argument, "the result does not say what was at each of its probes"};

  Entry entry;
  entry.provenance.invocation.options = std::move(supply.options);
  entry.provenance.folders = std::move(supply.names);
  const std::string explanation = encode_record(entry.provenance);
  if (explanation.size() > mebibyte)
    return Error{ErrorCode::over_limit, "the result's options and names have more than 1 MiB"};
  EntryInfo& info = entry.info;
  info.request = info.rest = request.key;
  info.probe_list = probe_list_key(supply.probes);
  info.toolkit = no_toolkit();
  info.tool = request.tool;
  info.scope = request.scope;
  info.name = request.name;
  if (info.name.empty() && !files->empty()) info.name = files->front().name;
  // Entries of one name count as variants of one source, but only within a scope.
  info.source = begin_key("supplied source")
                    .field("scope", info.scope)
                    .field("tool", info.tool)
                    .field("name", info.name)
                    .finish();
  if (const auto cubin = first_cubin(*files)) info.arch = "sm_" + std::to_string(cubin->figures.arch);
  info.driver = any_driver;
  info.compile_ms = supply.build_ms;

  const ProbeOutcomes seen(/*file_times=*/false, supply.observations);
  entry.key = result_key(info.request, info.probe_list, seen.outcomes());
  entry.probes = std::move(supply.probes);
  record_outcomes(seen.outcomes(), entry.provenance);
  CompileOutput output;
  output.files = std::move(supply.files);
  output.compile_ms = supply.build_ms;
  entry.output = share_output(std::move(output));
  return entry;
}

}  // namespace kcache::core
