#include "client/run_report.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "client/process_context.hpp"
#include "common/descriptor.hpp"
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
                           request.options,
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

}  // namespace

void report_to_run(const std::string& folder, const Request& request, const Result<Compiled>& result) {
  const std::optional<Error> bypass = result ? result->bypass : result.error();
  const Served served = result ? result->served : Served::local;
  std::string line =
      name_of(served) + (" " + std::to_string(served == Served::hit ? result->output.compile_ms : 0));
  if (bypass)
    line.append(" ")
        .append(name_of(bypass->code))
        .append(" ")
        .append(printable(bypass->message.substr(0, 512)));
  const Descriptor events(open((folder + run_events_file).c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  if (events) write_all(events.get(), line + '\n');

  const bool could_be_warmed = !bypass || bypass->code == ErrorCode::unreachable ||
                               bypass->code == ErrorCode::unknown_toolkit || bypass->code == ErrorCode::busy;
  if (could_be_warmed && access((folder + run_requests_folder).c_str(), W_OK) == 0)
    record(folder + run_requests_folder, request, result);
}

}  // namespace kcache::core
