#include "client/process/run_report.hpp"

#include <unistd.h>

#include <cstdio>

#include "client/process/process_context.hpp"
#include "common/base/record.hpp"
#include "common/base/text.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/linux_interfaces.hpp"
#include "common/tools/list/tool_list.hpp"

namespace kcache::core {
namespace {

// A recorded request is a record of the tool's number and these fields, followed by the tool's own message.
template <typename Archive>
void recorded_fields(Archive& archive, bool& fails, Request& request) {
  archive(fails, request.options, request.arch, request.driver, request.paths, request.toolkit_place,
          request.working_directory);
}

std::string encode_recorded_request(Request request, bool fails) {
  set_working_directory(request);
  if (!request.options_as_given.empty()) request.options = request.options_as_given;
  request.toolkit_place.clear();
  if (!request.toolkit.empty()) {
    const std::string& library = request.toolkit.front().path;
    request.toolkit_place = library.substr(0, library.rfind('/'));
  }
  RecordWriter record;
  record(request.tool->info().number);
  recorded_fields(record, fails, request);
  FieldWriter input;
  request.tool->write_input(request, true, input);
  return record.take() + input.take();
}

void record(const std::string& folder, const Request& request, const Result<Compiled>& result) {
  const bool fails = result && result->output.status != status_success;
  const std::string bytes = encode_recorded_request(request, fails);
  const Digest name = result && result->key ? *result->key : content_digest(bytes);
  const std::string path = folder + "/" + name.hex();
  if (access(path.c_str(), F_OK) == 0) return;
  const std::string draft = path + "." + std::to_string(thread_id());
  const bool is_in_place = write_file(draft, bytes) && std::rename(draft.c_str(), path.c_str()) == 0;
  if (!is_in_place) unlink(draft.c_str());
}

// Returns why the request was compiled in the process, or nothing if a daemon served it.
std::optional<Error> bypass_of(const Result<Compiled>& result) {
  if (!result) return result.error();
  return result->bypass;
}

void append_events(const std::string& folder, const std::string& lines) {
  try_append_to_file(folder + run_events_file, lines);
}

std::string saved_milliseconds(const Compiled& compiled) {
  return std::to_string(compiled.served == Served::hit ? compiled.output.compile_ms : 0);
}

constexpr size_t max_text_bytes = 512;

std::string request_event(const Result<Compiled>& result) {
  if (const std::optional<Error> bypass = bypass_of(result)) {
    return "local 0 " + std::string(name_of(bypass->code)) + " " +
           printable(bypass->message.substr(0, max_text_bytes)) + '\n';
  }
  return name_of(result->served) + (" " + saved_milliseconds(*result)) + '\n';
}

std::string difference_event(const std::string& tool, const std::string& name,
                             const Result<Compiled>& result) {
  if (!result || !result->key || result->difference.empty()) return "";
  constexpr size_t shown_key_digits = 12;
  const std::string text = (name.empty() ? "" : name.substr(0, max_text_bytes) + ", ") + "key " +
                           result->key->hex().substr(0, shown_key_digits) + ", in " + result->difference;
  return "differs 0 " + tool + " " + printable(text) + '\n';
}

// Returns whether the key depends on a temporary name.
bool has_temporary_key(const Request& request, const CompileOutput& output) {
  if (request.paths == PathMode::portable) {
    // The daemon keeps a program's real name if the program's symbols are named after it.
    return request.tool->shows_real_name(output) && is_temporary_name(request.name);
  }
  if (is_temporary_name(request.name)) return true;
  // Exact paths also put the folder into the key. "/tmp" itself is not a temporary name.
  const std::string folder = file_name(request.name.substr(0, request.name.rfind('/')));
  return contains(request.name, "/") && folder.starts_with("tmp") && folder != "tmp" &&
         request.tool->has_exact_paths(request);
}

}  // namespace

std::optional<RecordedRequest> decode_recorded_request(std::string_view bytes) {
  RecordReader record(bytes);
  uint32_t number = 0;
  record(number);
  const Tool* tool = find_tool(all_tools(), &ToolInfo::number, number);
  if (tool == nullptr) return std::nullopt;
  RecordedRequest recorded{tool->make_request()};
  recorded_fields(record, recorded.fails, recorded.request);
  const FieldReader input(record.take_rest());
  if (!record.complete() || !input.is_well_formed() || !tool->read_input(input, recorded.request))
    return std::nullopt;
  return recorded;
}

void report_to_run(const std::string& folder, const Request& request, const Result<Compiled>& result) {
  std::string lines = request_event(result) + difference_event(request.tool->name(), request.name, result);
  if (!bypass_of(result) && result->served == Served::compiled && has_temporary_key(request, result->output))
    lines += "temporary 0 name " + printable(request.name.substr(0, max_text_bytes)) + '\n';
  append_events(folder, lines);
}

void report_to_run(const std::string& folder, const BuildRequest& request, const Result<Compiled>& result) {
  const std::string word = bypass_of(result) ? "local" : name_of(result->served);
  append_events(folder, request_event(result) + "supplied 0 " + word + " " + request.tool + " " +
                            printable(request.name.substr(0, max_text_bytes)) + '\n' +
                            difference_event(request.tool, request.name, result));
}

void retract_from_run(const std::string& folder, const Compiled& compiled) {
  append_events(folder, "undo " + saved_milliseconds(compiled) + " " + name_of(compiled.served) + '\n');
}

void record_for_run(const std::string& folder, const Request& request, const Result<Compiled>& result) {
  const std::optional<Error> bypass = bypass_of(result);
  const bool could_be_warmed = !bypass || bypass->code == ErrorCode::unreachable ||
                               bypass->code == ErrorCode::unknown_toolkit || bypass->code == ErrorCode::busy;
  if (could_be_warmed && access((folder + run_requests_folder).c_str(), W_OK) == 0)
    record(folder + run_requests_folder, request, result);
}

}  // namespace kcache::core
