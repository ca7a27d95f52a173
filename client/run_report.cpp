#include "client/run_report.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "client/process_context.hpp"
#include "common/descriptor.hpp"
#include "common/invocation.hpp"
#include "common/record.hpp"
#include "common/text.hpp"

namespace kcache::core {
namespace {

void record(const std::string& folder, Request request, const Result<Compiled>& result) {
  set_working_directory(request);
  RecordedRequest recorded{request.is_link(),
                           result && result->output.status != nvrtc_success,
                           request.name,
                           request.source.text,
                           {},
                           request.inputs,
                           request.options_as_given.empty() ? request.options : request.options_as_given,
                           request.name_expressions,
                           request.arch,
                           request.driver,
                           request.paths,
                           "",
                           request.working_directory};
  for (const auto& set : request.header_sets) recorded.header_sets.push_back(set->headers);
  if (!request.toolkit.empty())
    recorded.toolkit = request.toolkit.front().path.substr(0, request.toolkit.front().path.rfind('/'));
  const std::string bytes = encode_record(recorded);
  const std::string path =
      folder + "/" + (result && result->key ? *result->key : content_digest(bytes)).hex();
  const std::string draft = path + "." + std::to_string(gettid());
  if (access(path.c_str(), F_OK) != 0 && write_file(draft, bytes)) std::rename(draft.c_str(), path.c_str());
}

void append_events(const std::string& folder, const std::string& lines) {
  const Descriptor events(open((folder + run_events_file).c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  if (events) write_all(events.get(), lines);
}

std::string saved_milliseconds(const Compiled& compiled) {
  return std::to_string(compiled.served == Served::hit ? compiled.output.compile_ms : 0);
}

// Whether the key has a temporary name in it.
bool has_temporary_key(const Request& request, const CompileOutput& output) {
  if (request.is_link()) return false;
  if (request.paths == PathMode::portable) {
    // The daemon keeps the real name for intermediate code, and for a program with symbols that are named for
    // it.
    const bool is_intermediate = !output.ltoir.empty() || !output.optixir.empty() || !output.tileir.empty();
    const bool has_symbols = contains(output.ptx, "_INTERNAL_") || contains(output.cubin, "_INTERNAL_") ||
                             contains(output.ptx, "_GLOBAL__N_") || contains(output.cubin, "_GLOBAL__N_");
    return (is_intermediate || has_symbols) && is_temporary_name(request.name);
  }
  if (is_temporary_name(request.name)) return true;
  // Exact paths also put the folder into the key. "/tmp" itself is no temporary name.
  const std::string folder = file_name(request.name.substr(0, request.name.rfind('/')));
  return contains(request.name, "/") && folder.starts_with("tmp") && folder != "tmp" &&
         has_exact_paths(request);
}

}  // namespace

void report_to_run(const std::string& folder, const Request& request, const Result<Compiled>& result) {
  constexpr size_t longest_text = 512;
  if (const std::optional<Error> bypass = result ? result->bypass : result.error()) {
    return append_events(folder, "local 0 " + std::string(name_of(bypass->code)) + " " +
                                     printable(bypass->message.substr(0, longest_text)) + '\n');
  }
  std::string lines = name_of(result->served) + (" " + saved_milliseconds(*result)) + '\n';
  if (result->served == Served::compiled && has_temporary_key(request, result->output))
    lines += "temporary 0 name " + printable(request.name.substr(0, longest_text)) + '\n';
  append_events(folder, lines);
}

void retract_from_run(const std::string& folder, const Compiled& compiled) {
  append_events(folder, "undo " + saved_milliseconds(compiled) + " " + name_of(compiled.served) + '\n');
}

void record_for_run(const std::string& folder, const Request& request, const Result<Compiled>& result) {
  const std::optional<Error> bypass = result ? result->bypass : result.error();
  const bool could_be_warmed = !bypass || bypass->code == ErrorCode::unreachable ||
                               bypass->code == ErrorCode::unknown_toolkit || bypass->code == ErrorCode::busy;
  if (could_be_warmed && access((folder + run_requests_folder).c_str(), W_OK) == 0)
    record(folder + run_requests_folder, request, result);
}

}  // namespace kcache::core
