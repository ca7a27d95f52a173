#include "client/process/run_recording.hpp"

#include <unistd.h>

#include <utility>

#include "client/process/event.hpp"
#include "client/process/process_context.hpp"
#include "common/base/record.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/draft_file.hpp"
#include "common/tools/list/tool_list.hpp"

namespace kcache::core {
namespace {

// A recorded request is a record of the tool's number and these fields, followed by the tool's own message.
template <typename Archive>
void recorded_fields(Archive& archive, RecordedRequest& recorded) {
  Request& request = recorded.request;
  archive(recorded.fails, recorded.only_used_headers, request.options, request.arch, request.driver,
          request.paths, request.toolkit_place, request.working_directory);
}

std::string encode_recorded_request(RecordedRequest recorded) {
  Request& request = recorded.request;
  // "cachectl warm" has to make the client's guesses again, as the wrong ones are entries too. So it gets
  // all the headers, which the tool writes for a request that cannot be revised.
  recorded.only_used_headers = std::exchange(request.revise, nullptr) != nullptr;
  set_working_directory(request);
  if (!request.options_as_given.empty()) request.options = request.options_as_given;
  request.toolkit_place.clear();
  if (!request.toolkit.empty()) {
    const std::string& library = request.toolkit.front().path;
    request.toolkit_place = library.substr(0, library.rfind('/'));
  }
  RecordWriter record;
  record(request.tool->info().number);
  recorded_fields(record, recorded);
  FieldWriter input;
  request.tool->write_input(request, true, input);
  return record.take() + input.take();
}

void record(const std::string& folder, const Request& request, const Result<Compiled>& result) {
  const bool fails = result && result->output.status != status_success;
  const std::string bytes = encode_recorded_request({request, fails});
  const Digest name = result && result->key ? *result->key : content_digest(bytes);
  const std::string path = folder + "/" + name.hex();
  if (access(path.c_str(), F_OK) != 0) static_cast<void>(replace_file(path, bytes));
}

}  // namespace

std::optional<RecordedRequest> decode_recorded_request(std::string_view bytes) {
  RecordReader record(bytes);
  uint32_t number = 0;
  record(number);
  const Tool* tool = find_tool(all_tools(), &ToolInfo::number, number);
  if (tool == nullptr) return std::nullopt;
  RecordedRequest recorded{tool->make_request()};
  recorded_fields(record, recorded);
  const FieldReader input(record.take_rest());
  if (!record.complete() || !input.is_well_formed() || !tool->read_input(input, recorded.request))
    return std::nullopt;
  return recorded;
}

void record_for_run(const Request& request, const Result<Compiled>& result) {
  if (run_folder().empty()) return;
  const std::string folder = run_folder() + run_requests_folder;
  const std::optional<Error> bypass = result ? result->bypass : result.error();
  const bool could_be_warmed = !bypass || bypass->code == ErrorCode::unreachable ||
                               bypass->code == ErrorCode::unknown_toolkit || bypass->code == ErrorCode::busy;
  if (could_be_warmed && access(folder.c_str(), W_OK) == 0) record(folder, request, result);
}

}  // namespace kcache::core
