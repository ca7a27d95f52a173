#include "daemon/sessions/translation.hpp"

#include <algorithm>

#include "common/base/record.hpp"
#include "common/base/text.hpp"
#include "common/tools/list/tool_list.hpp"

namespace kcache::core {
namespace {

constexpr int signature_numbers = sizeof(FileSignature) / sizeof(uint64_t);

constexpr size_t max_client_error_bytes = 8 * kibibyte;

Error malformed(const std::string& what) {
  return Error::invalid(what + " is malformed");
}

Error unknown_operation() {
  return Error::unsupported("this kcached does not know the request's operation or path mode");
}

FileSignature signature_at(const uint64_t* numbers) {
  return {numbers[0], numbers[1], numbers[2], numbers[3], numbers[4], numbers[5]};
}

std::vector<std::string> take_strings(google::protobuf::RepeatedPtrField<std::string>& strings) {
  return {std::make_move_iterator(strings.begin()), std::make_move_iterator(strings.end())};
}

// Returns a request that has only its tool and that tool's input. Each tool reads its own message.
Result<Request> read_operation(const v1::Request& message) {
  if (message.has_addition()) {
    const v1::AddToolkit& addition = message.addition();
    const Tool* tool = addition.tool().empty()
                           ? find_tool(all_tools(), &ToolInfo::number, addition.linker() ? 1U : 0U)
                           : find_tool(all_tools(), &ToolInfo::name, addition.tool());
    if (tool == nullptr)
      return Error::unsupported("this kcached does not know the tool " + in_quotes(addition.tool()));
    Request request = tool->make_request();
    request.adds_toolkit = true;
    return request;
  }
  const auto tag = static_cast<uint32_t>(message.operation_case());
  const Tool* tool = find_tool(all_tools(), &ToolInfo::request_tag, tag);
  if (tool == nullptr) return unknown_operation();
  const auto* field = v1::Request::descriptor()->FindFieldByNumber(message.operation_case());
  const std::string input = v1::Request::GetReflection()->GetMessage(message, field).SerializeAsString();
  Request request = tool->make_request();
  if (const auto read = tool->read_input(FieldReader(input), request); !read) return read.error();
  return request;
}

Result<ToolkitFile> read_toolkit_file(v1::ToolkitFile& message) {
  const auto digest = Digest::from_bytes(message.digest());
  const bool needs_digest = message.unsettled() || !message.digest().empty();
  if (message.signature_size() != signature_numbers || (needs_digest && !digest))
    return malformed("a toolkit file");
  FileKind kind = digest ? FileKind::hashed : FileKind::regular;
  if (message.unsettled()) kind = FileKind::unsettled;
  return ToolkitFile{std::move(*message.mutable_path()),
                     {kind, signature_at(message.signature().data()), digest.value_or(Digest())}};
}

Result<FileAnswer> read_file_answer(v1::File& message) {
  FileAnswer file;
  file.kind =
      v1::FileKind_IsValid(message.kind()) ? static_cast<FileKind>(message.kind()) : FileKind::unknown;
  if (is_regular(file.kind)) {
    if (!has_digest(file.kind) || message.signature_size() != signature_numbers) return malformed("a file");
    file.signature = signature_at(message.signature().data());
    file.content = std::move(*message.mutable_content());
    file.digest = content_digest(file.content);
  }
  file.absent_prefix = message.absent_prefix_bytes();
  if (file.kind == FileKind::unknown) {
    file.error = message.error().empty() ? "the client could not read a file"
                                         : message.error().substr(0, max_client_error_bytes);
  }
  return file;
}

void write_result(const Answer& answer, v1::Result& result) {
  const CompileOutput& output = *answer.output;
  if (answer.key != Digest()) result.set_key(std::string(answer.key.view()));
  result.set_served(static_cast<v1::Result::Served>(answer.served));
  result.set_status(output.status);
  result.set_log(answer.log);
  if (!output.info_log.empty()) result.set_info_log(output.info_log);
  if (!output.tileir.empty()) result.set_tileir(output.tileir);
  if (!answer.fitted_arch.empty()) result.set_fitted_arch(answer.fitted_arch);
  if (answer.difference) {
    result.set_is_refreshed(true);
    result.set_difference(*answer.difference);
  }
  result.set_failed_step(output.failed_step);
  result.set_compile_milliseconds(output.compile_ms);
  result.set_toolkit_version(output.toolkit_version);
  for (const Span& span : answer.spans) {
    v1::Span& written = *result.add_spans();
    written.set_name(span.name);
    written.set_detail(span.detail);
    written.set_start_microseconds(span.start_us);
    written.set_duration_microseconds(span.duration_us);
  }
  for (const std::string& name : output.lowered_names) result.add_lowered_names(name);
  for (const std::string& label : answer.labels) result.add_labels(label);
  for (const Output wanted : answer.wanted) {
    switch (wanted) {
      case Output::cubin: result.set_cubin(output.cubin); break;
      case Output::ptx: result.set_ptx(output.ptx); break;
      case Output::ltoir: result.set_ltoir(output.ltoir); break;
      case Output::optixir: result.set_optixir(output.optixir); break;
    }
  }
}

void write_error(const Error& error, v1::ServerItem& item) {
  const auto decline = [&](v1::Declined::Reason reason) {
    item.mutable_declined()->set_reason(reason);
    item.mutable_declined()->set_message(error.message);
  };
  const auto fail = [&](v1::Failure::Cause cause) {
    item.mutable_failure()->set_cause(cause);
    item.mutable_failure()->set_message(error.message);
  };
  switch (error.code) {
    case ErrorCode::invalid_argument: return fail(v1::Failure::CAUSE_INVALID_REQUEST);
    case ErrorCode::compiler_crashed: return fail(v1::Failure::CAUSE_COMPILER_CRASHED);
    case ErrorCode::timed_out: return fail(v1::Failure::CAUSE_TIMED_OUT);
    case ErrorCode::out_of_memory: return fail(v1::Failure::CAUSE_OUT_OF_MEMORY);
    case ErrorCode::unknown_toolkit: return decline(v1::Declined::REASON_UNKNOWN_TOOLKIT);
    case ErrorCode::busy: return decline(v1::Declined::REASON_BUSY);
    case ErrorCode::over_limit: return decline(v1::Declined::REASON_OVER_LIMIT);
    case ErrorCode::needs_secret: return decline(v1::Declined::REASON_NEEDS_SECRET);
    default: return decline(v1::Declined::REASON_UNSUPPORTED);
  }
}

Result<Request> read_request(v1::Request& message) {
  if (!v1::PathMode_IsValid(message.paths())) return unknown_operation();
  auto made = read_operation(message);
  if (!made) return made;
  Request& request = *made;
  for (const int output : message.outputs()) {
    if (!v1::Output_IsValid(output) || output == v1::OUTPUT_UNSPECIFIED) {
      return Error::unsupported("this kcached does not know an output that the request asks for");
    }
    const auto wanted = static_cast<Output>(output);
    if (std::count(request.outputs.begin(), request.outputs.end(), wanted) == 0)
      request.outputs.push_back(wanted);
  }
  request.toolkit.reserve(static_cast<size_t>(message.toolkit_size()));
  for (v1::ToolkitFile& sent : *message.mutable_toolkit()) {
    auto file = read_toolkit_file(sent);
    if (!file) return file.error();
    request.toolkit.push_back(std::move(*file));
  }

  request.ptx_if_newer = message.ptx_if_newer();
  request.trace = message.trace();
  request.trace_keeps_snapshots = message.trace_keeps_snapshots();
  request.is_check = message.is_check();
  request.refresh = message.refresh();
  request.offers_toolkit = message.offers_toolkit();

  request.options = take_strings(*message.mutable_options());
  request.arch = message.arch();
  request.driver = message.driver();
  request.paths = static_cast<PathMode>(message.paths());
  request.working_directory = message.working_directory();
  request.pwd = message.pwd();
  return made;
}

std::optional<BuildRequest> read_build(const v1::Request& whole) {
  const auto read = [&](const v1::Build& message, BuildRequest::Operation operation) {
    BuildRequest request{message.tool(), message.key(), message.name(), message.secret()};
    request.never_waits = message.never_waits();
    request.refresh = whole.refresh();
    request.likely_probes = PathList(message.likely_probes());
    request.operation = operation;
    request.label = message.label();
    request.replaces = message.replaces();
    return request;
  };
  using enum BuildRequest::Operation;
  if (whole.has_build()) return read(whole.build(), build);
  if (whole.has_get()) return read(whole.get(), get);
  if (whole.has_put()) return read(whole.put(), put);
  if (whole.has_list_labels()) return read(whole.list_labels(), list_labels);
  return std::nullopt;
}

Result<FileAnswers> read_files(v1::Files& message) {
  FileAnswers files;
  if (message.has_wanted()) {
    auto file = read_file_answer(*message.mutable_wanted());
    if (!file) return file.error();
    files.wanted = std::move(*file);
  }
  uint64_t bytes = 0;
  for (v1::File& sent : *message.mutable_guessed()) {
    auto file = read_file_answer(sent);
    if (!file) return file.error();
    bytes += file->content.size();
    files.guessed.push_back(std::move(*file));
  }
  if (bytes > max_guessed_bytes) return malformed("an answer to guesses");
  return files;
}

}  // namespace

ArrivedItem read_item(v1::ClientItem item) {
  ArrivedItem arrived{std::move(item)};
  if (arrived.item.has_files()) arrived.files = read_files(*arrived.item.mutable_files());
  if (!arrived.item.has_request()) return arrived;
  v1::Request& message = *arrived.item.mutable_request();
  arrived.request_bytes = message.ByteSizeLong();
  arrived.build = read_build(message);
  if (arrived.build) return arrived;
  // The options are copied into each plan of the request, and into its compile and its job.
  constexpr uint64_t copies_of_options = 8;
  for (const std::string& option : message.options())
    arrived.request_bytes += copies_of_options * (option.size() + sizeof(std::string));
  arrived.request = read_request(message);
  message.clear_operation();
  return arrived;
}

Result<std::vector<Observation>> read_report(const v1::Report& message) {
  std::vector<Observation> report;
  report.reserve(static_cast<size_t>(message.kinds_size()));
  int numbers = 0;
  std::string_view digests = message.digests();
  for (const int kind : message.kinds()) {
    Observation& seen = report.emplace_back();
    seen.kind = v1::FileKind_IsValid(kind) ? static_cast<FileKind>(kind) : FileKind::unknown;
    if (!is_regular(seen.kind)) continue;
    if (message.signatures_size() - numbers < signature_numbers) return malformed("a report");
    seen.signature = signature_at(message.signatures().data() + numbers);
    numbers += signature_numbers;
    if (!has_digest(seen.kind)) continue;
    const auto digest = Digest::from_bytes(digests.substr(0, Digest::size));
    if (!digest) return malformed("a report");
    seen.digest = *digest;
    digests.remove_prefix(Digest::size);
  }
  if (numbers != message.signatures_size() || !digests.empty()) return malformed("a report");
  return report;
}

Result<Supply> read_supply(v1::Supply& message) {
  auto report = read_report(message.report());
  if (!report) return report.error();
  Supply supply{"", PathList(std::move(*message.mutable_probes())), std::move(*report)};
  supply.build_ms = message.build_milliseconds();
  supply.options = take_strings(*message.mutable_options());
  supply.names = take_strings(*message.mutable_names());
  for (const v1::KeyPart& part : message.key_parts()) {
    const auto digest = Digest::from_bytes(part.digest());
    if (!digest) return malformed("a part of the key");
    supply.key_parts.push_back({part.name(), *digest});
  }
  return supply;
}

void write_question(Question question, v1::ServerItem& item) {
  if (const auto* resend = std::get_if<ResendQuestion>(&question)) {
    item.mutable_resend()->set_contents(resend->contents);
    item.mutable_resend()->set_toolkit_digests(resend->toolkit_digests);
  } else if (auto* probes = std::get_if<ProbesQuestion>(&question)) {
    item.mutable_probes()->set_paths(std::move(probes->paths).release());
    item.mutable_probes()->set_want_digests(probes->want_digests);
    item.mutable_probes()->set_max_file_bytes(probes->max_file_bytes);
  } else if (const auto* piece = std::get_if<ToolkitQuestion>(&question)) {
    item.mutable_fetch_toolkit()->set_file(piece->file);
    item.mutable_fetch_toolkit()->set_offset_bytes(piece->offset);
    item.mutable_fetch_toolkit()->set_size_bytes(piece->size);
  } else if (const auto* lease = std::get_if<LeaseQuestion>(&question)) {
    item.mutable_lease()->set_period_milliseconds(static_cast<uint64_t>(lease->period.count()));
    item.mutable_lease()->set_max_result_bytes(lease->max_result_bytes);
    item.mutable_lease()->set_max_file_bytes(lease->max_file_bytes);
    for (const KnownFile& file : lease->known_files)
      item.mutable_lease()->mutable_known_files()->append(bytes_of(file));
  } else if (auto* fetch = std::get_if<FetchQuestion>(&question)) {
    item.mutable_fetch()->set_path(std::move(fetch->path));
    item.mutable_fetch()->set_guesses(std::move(fetch->guesses).release());
    item.mutable_fetch()->set_max_file_bytes(fetch->max_file_bytes);
  }
}

void write_answer(const Result<Answer>& answer, v1::ServerItem& item) {
  if (!answer) return write_error(answer.error(), item);
  write_result(*answer, *item.mutable_result());
}

}  // namespace kcache::core
