#include "client/library/supplied_entries.hpp"

#include "client/process/run_trace.hpp"

namespace kcache::core {
namespace {

using Operation = BuildRequest::Operation;

// Returns the hit, which is null for a miss.
Result<std::unique_ptr<FoundFiles>> hit_in(Result<Compiled> answer, const std::string& label) {
  if (!answer) return answer.error();
  if (answer->served != Served::hit) return {};
  auto found = std::make_unique<FoundFiles>();
  found->result = std::move(*answer);
  found->label = label;
  // An earlier release may have stored what a full disk had left.
  if (!check_code_is_whole(found->result.output.files) || !found->list()) return {};
  return found;
}

// The daemon holds all answers until they are sent, and declines those that are beyond the user's quota. Each
// of them may still fit by itself.
std::vector<Result<Compiled>> get_each(ClientPool& pool, std::vector<BuildCall>& calls) {
  std::vector<Result<Compiled>> answers = pool.call(calls);
  for (size_t index = 0; calls.size() > 1 && index < calls.size(); ++index) {
    if (!answers[index] && answers[index].error().code == ErrorCode::over_limit)
      answers[index] = std::move(pool.call({&calls[index], 1}).front());
  }
  return answers;
}

// Returns what there is to note of a lookup.
Compiled outcome_of(const FoundFiles* found) {
  if (found == nullptr) return {{}, Served::missed, {}, {}};
  Compiled outcome{{}, Served::hit, found->result.key, {}};
  outcome.output.compile_ms = found->result.output.compile_ms;
  return outcome;
}

// Notes how a call has ended, and returns its error if the caller is to fail.
Result<> conclude_call(ClientPool& pool, const BuildRequest& request, TraceSlice& slice,
                       Result<Compiled> outcome) {
  if (!outcome && !must_fail(pool, outcome.error()))
    outcome = Compiled{{}, Served::local, {}, outcome.error()};
  slice.end(outcome);
  pool.note(request, outcome);
  return outcome ? Result<>() : outcome.error();
}

}  // namespace

Result<> FoundFiles::list() {
  const auto listed = read_file_set(result.output.files);
  if (!listed) return listed.error();
  for (const NamedFile& file : *listed) files.push_back({std::string(file.name), file.content});
  if (result.key) key = result.key->hex();
  return {};
}

bool must_fail(const ClientPool& pool, const Error& reason) {
  return reason.code == ErrorCode::cancelled ||
         (!pool.options().fallback && reason.code != ErrorCode::disabled);
}

Result<FoundList> get_many(ClientPool& pool, std::vector<BuildRequest> requests) {
  std::vector<BuildCall> calls;
  for (BuildRequest& request : requests) {
    request.operation = Operation::get;
    if (const auto valid = validate(request); !valid) return valid.error();
    calls.push_back({std::move(request)});
  }
  std::deque<TraceSlice> slices;
  for (const BuildCall& call : calls) slices.emplace_back(call.request.tool, call.request.name);
  std::vector<Result<Compiled>> answers = get_each(pool, calls);
  FoundList found(calls.size());
  std::optional<Error> failure;
  for (size_t index = 0; index < calls.size(); ++index) {
    auto hit = hit_in(std::move(answers[index]), "");
    if (hit) found[index] = std::move(*hit);
    const auto concluded =
        conclude_call(pool, calls[index].request, slices[index],
                      hit ? Result<Compiled>(outcome_of(found[index].get())) : hit.error());
    if (!concluded && !failure) failure = concluded.error();
  }
  if (failure) return *failure;
  return found;
}

Result<FoundList> get_all(ClientPool& pool, BuildRequest request) {
  request.operation = Operation::list_labels;
  if (const auto valid = validate(request); !valid) return valid.error();
  TraceSlice slice(request.tool, request.name);
  BuildCall listing{request};
  const Result<Compiled> listed = std::move(pool.call({&listing, 1}).front());
  std::optional<Error> failure;
  std::vector<BuildCall> calls;
  request.operation = Operation::get;
  if (listed) {
    for (const std::string& label : listed->labels)
      calls.emplace_back(BuildCall{request}).request.label = label;
  } else {
    failure = listed.error();
  }
  std::vector<Result<Compiled>> answers = get_each(pool, calls);
  FoundList found;
  // The caller uses one of the entries, so no more time is claimed as saved than the quickest has taken.
  const FoundFiles* quickest = nullptr;
  for (size_t index = 0; index < calls.size(); ++index) {
    auto hit = hit_in(std::move(answers[index]), calls[index].request.label);
    if (!hit) failure = hit.error();
    if (!hit || !*hit) continue;
    const FoundFiles& one = *found.emplace_back(std::move(*hit));
    if (quickest == nullptr || one.result.output.compile_ms < quickest->result.output.compile_ms)
      quickest = &one;
  }
  const bool is_served = !failure || (!found.empty() && !must_fail(pool, *failure));
  if (auto concluded =
          conclude_call(pool, request, slice, is_served ? Result<Compiled>(outcome_of(quickest)) : *failure);
      !concluded)
    return concluded.error();
  return found;
}

Result<bool> put(ClientPool& pool, BuildRequest request, const Supply& supply) {
  request.operation = Operation::put;
  if (const auto valid = validate(request); !valid) return valid.error();
  TraceSlice slice(request.tool, request.name);
  BuildCall call{std::move(request), &supply};
  const Result<> is_whole = check_code_is_whole(supply.files);
  Result<Compiled> receipt = is_whole ? std::move(pool.call({&call, 1}).front()) : is_whole.error();
  if (receipt) receipt->output.compile_ms = receipt->served == Served::stored ? supply.build_ms : 0;
  if (auto concluded = conclude_call(pool, call.request, slice, receipt); !concluded)
    return concluded.error();
  return receipt && receipt->served == Served::stored;
}

}  // namespace kcache::core
