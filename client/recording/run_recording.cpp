#include "client/recording/run_recording.hpp"

#include <unistd.h>

#include <filesystem>
#include <map>
#include <utility>

#include "client/process/event.hpp"
#include "client/process/process_context.hpp"
#include "common/base/record.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/draft_file.hpp"
#include "common/tools/list/tool_list.hpp"
#include "common/tools/nvrtc/nvrtc_tool.hpp"

namespace kcache::core {
namespace {

// Only the files of requests have no extension.
constexpr const char* headers_extension = ".headers";
// This file says that a request could not be written. It is empty, so that it fits on a full disk.
constexpr const char* loss_mark = "/request.lost";

using HeaderSetsByName = std::map<std::string, std::shared_ptr<const HeaderSet>>;

// A request's file is a record of the tool's number and these fields, followed by the tool's own message.
template <typename Archive>
void recorded_fields(Archive& archive, RecordedRequest& recorded, std::vector<std::string>& header_sets) {
  Request& request = recorded.request;
  archive(recorded.fails, recorded.only_used_headers, request.options, request.arch, request.driver,
          request.paths, request.toolkit_place, request.working_directory, header_sets);
}

bool exists(const std::string& path) {
  return access(path.c_str(), F_OK) == 0;
}

// Takes the in-memory headers out of the request, and returns the names of their files. A library may give
// a hundred megabytes of the same ones to each of its kernels.
Result<std::vector<std::string>> move_headers_to_files(Request& request, const std::string& folder) {
  std::vector<std::string> names;
  if (request.tool != &nvrtc_tool()) return names;
  NvrtcInput& input = nvrtc_input(request);
  // The client's guess at the used headers is dropped. "cachectl warm" guesses anew, and so also stores the
  // wrong guesses that a later run looks up.
  input.sent_header_sets.clear();
  for (const auto& set : std::exchange(input.header_sets, {})) {
    const std::string path = folder + "/" + names.emplace_back(set->digest.hex() + headers_extension);
    if (exists(path)) continue;
    if (const auto written = replace_file(path, encode_record(set->headers)); !written)
      return written.error();
  }
  return names;
}

std::string encode_request(RecordedRequest recorded, std::vector<std::string> header_sets) {
  Request& request = recorded.request;
  set_working_directory(request);
  if (!request.options_as_given.empty()) request.options = request.options_as_given;
  request.toolkit_place.clear();
  if (!request.toolkit.empty()) {
    const std::string& library = request.toolkit.front().path;
    request.toolkit_place = library.substr(0, library.rfind('/'));
  }
  RecordWriter record;
  record(request.tool->info().number);
  recorded_fields(record, recorded, header_sets);
  FieldWriter input;
  request.tool->write_input(request, true, input);
  return record.take() + input.take();
}

Result<> record(const std::string& folder, const Request& request, const Result<Compiled>& result) {
  RecordedRequest recorded{request, result && result->output.status != status_success,
                           request.revise != nullptr};
  auto header_sets = move_headers_to_files(recorded.request, folder);
  if (!header_sets) return header_sets.error();
  const std::string bytes = encode_request(std::move(recorded), std::move(*header_sets));
  const Digest name = result && result->key ? *result->key : content_digest(bytes);
  const std::string path = folder + "/" + name.hex();
  if (exists(path)) return {};
  return replace_file(path, bytes);
}

HeaderSetsByName read_header_sets(const std::string& folder) {
  HeaderSetsByName sets;
  std::error_code error;
  for (const auto& file : std::filesystem::directory_iterator(folder, error)) {
    if (file.path().extension() != headers_extension) continue;
    const auto bytes = read_file(file.path());
    if (auto headers = bytes ? decode_record<std::vector<Header>>(*bytes) : std::nullopt)
      sets.emplace(file.path().filename(), HeaderSet::of(std::move(*headers)));
  }
  return sets;
}

// Returns nothing if the bytes are malformed, or name a set of headers that is missing.
std::optional<RecordedRequest> decode_request(std::string_view bytes, const HeaderSetsByName& sets) {
  RecordReader record(bytes);
  uint32_t number = 0;
  record(number);
  const Tool* tool = find_tool(all_tools(), &ToolInfo::number, number);
  if (tool == nullptr) return std::nullopt;
  RecordedRequest recorded{tool->make_request()};
  std::vector<std::string> header_sets;
  recorded_fields(record, recorded, header_sets);
  const FieldReader input(record.take_rest());
  if (!record.complete() || !input.is_well_formed() || !tool->read_input(input, recorded.request))
    return std::nullopt;
  for (const std::string& name : header_sets) {
    if (tool != &nvrtc_tool() || !sets.contains(name)) return std::nullopt;
    nvrtc_input(recorded.request).header_sets.push_back(sets.at(name));
  }
  return recorded;
}

}  // namespace

Recording read_recording(const std::string& requests_folder) {
  Recording recording{.requests = {}, .is_whole = !exists(requests_folder + loss_mark)};
  const HeaderSetsByName sets = read_header_sets(requests_folder);
  std::error_code error;
  for (const auto& file : std::filesystem::directory_iterator(requests_folder, error)) {
    if (file.path().has_extension()) continue;
    const auto bytes = read_file(file.path());
    if (auto request = bytes ? decode_request(*bytes, sets) : std::nullopt) {
      recording.requests.push_back(std::move(*request));
    } else {
      recording.is_whole = false;
    }
  }
  return recording;
}

void record_for_run(const Request& request, const Result<Compiled>& result) {
  if (run_folder().empty()) return;
  const std::string folder = run_folder() + run_requests_folder;
  const std::optional<Error> bypass = result ? result->bypass : result.error();
  const bool could_be_warmed = !bypass || bypass->code == ErrorCode::unreachable ||
                               bypass->code == ErrorCode::unknown_toolkit || bypass->code == ErrorCode::busy;
  if (!could_be_warmed || access(folder.c_str(), W_OK) != 0) return;
  if (!record(folder, request, result)) static_cast<void>(write_file(folder + loss_mark, ""));
}

}  // namespace kcache::core
