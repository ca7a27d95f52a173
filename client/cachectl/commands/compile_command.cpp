#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <unordered_set>

#include "client/cachectl/commands/commands.hpp"
#include "client/cachectl/commands/reported_compiles.hpp"
#include "client/cachectl/daemons/personal_daemon.hpp"
#include "client/cachectl/manifest/source_file.hpp"
#include "client/cachectl/output/report.hpp"
#include "client/core/cache_client.hpp"
#include "client/gpu/driver.hpp"
#include "client/gpu/driver_version.hpp"
#include "client/process/process_context.hpp"
#include "common/base/text.hpp"
#include "common/tools/nvrtc/nvrtc_tool.hpp"
#include "common/tools/validation.hpp"

namespace kcache::core {
namespace {

const char* name_of(Output output) {
  constexpr const char* names[] = {"", "cubin", "PTX", "LTO-IR", "OptiX IR"};
  return names[static_cast<size_t>(output)];
}

// Makes the request, apart from the code to compile or link. Any error that it returns is a usage error.
Result<Request> request_for(const CodeArguments& arguments, const Tool& tool, bool json) {
  for (const std::string& file : arguments.files) {
    std::error_code ignored;
    for (const auto& [flag, output] : {std::pair("-o", arguments.output), {"--trace", arguments.trace}}) {
      if (std::filesystem::equivalent(file, output, ignored))
        return Error::invalid(flag + (" would overwrite the source, " + file));
    }
  }
  if (json && arguments.output == "-") return Error::invalid("--json and -o - both want standard output");
  Request request = tool.make_request();
  request.options = arguments.options;
  request.toolkit_place = arguments.toolkit;
  request.trace = !arguments.trace.empty();
  const auto paths = arguments.paths ? *arguments.paths : default_path_mode();
  if (!paths) return paths.error();
  request.paths = *paths;

  request.arch = arguments.arch;
  const bool has_no_arch = request.arch.empty() && !has_arch_option(request);
  if (has_no_arch || is_native_arch(request.arch)) {
    const auto arch = native_arch(request.arch);
    if (!arch)
      return Error::invalid("no GPU was found to take the architecture from. Give one, such as --arch sm_90");
    request.arch = *arch;
    request.ptx_if_newer = true;
  }
  request.driver = arguments.driver ? *arguments.driver : driver_version();
  if (const auto valid = validate_without_input(request); !valid) return valid.error();
  if (arguments.emit) {
    if (const auto asked = tool.ask_for(*arguments.emit, request); !asked) return asked.error();
  }
  return request;
}

Json json_of(const Request& request, const Compiled& compiled, Output output) {
  // The keys of a Json stay in order, so adding each one to it would take a search through all before it.
  std::vector<std::pair<std::string, Json>> names;
  std::unordered_set<std::string_view> seen;
  for (size_t index = 0; index < compiled.output.lowered_names.size(); ++index) {
    const std::string& expression = request.name_expressions[index];
    if (seen.insert(expression).second) names.emplace_back(expression, compiled.output.lowered_names[index]);
  }
  return {{"key", compiled.key ? compiled.key->hex() : ""},
          {"served", kcache::core::name_of(compiled.served)},
          {"size_bytes", compiled.output.status == status_success ? compiled.output.code(output).size() : 0},
          {"lowered_names", Json::object_t(names.begin(), names.end())},
          {"log", compiled.output.log.c_str()}};
}

// Returns the report for a request that got no result. It has the same fields as any other report.
Json json_without_result() {
  Json report = json_of({}, {}, Output::cubin);
  report["served"] = nullptr;
  return report;
}

// A program that reads the log gets NVRTC's exact bytes. For a terminal, control characters are escaped.
void print_log(const std::string& log) {
  std::fputs((isatty(STDERR_FILENO) != 0 ? printable(log, "\n\t") : log).c_str(), stderr);
}

void print_summary(const Request& request, const Compiled& compiled, Output output,
                   std::chrono::duration<double, std::milli> took) {
  char time[32];
  std::snprintf(time, sizeof time, "%.1f ms", took.count());
  print_line(request.tool->log_name(request) + ": " + kcache::core::name_of(compiled.served) + " in " + time +
             ", " + format_size(compiled.output.code(output).size()) + " of " + name_of(output) +
             (compiled.key ? ", key " + compiled.key->hex().substr(0, shown_digits) : ""));
  for (size_t index = 0; index < compiled.output.lowered_names.size(); ++index) {
    print_line("  " + request.name_expressions[index] + " is " + compiled.output.lowered_names[index]);
  }
}

Result<> write_code(const CodeArguments& arguments, const CompileOutput& compiled, Output output) {
  const std::string& code = compiled.code(output);
  if (code.empty() && (arguments.emit || !arguments.output.empty())) {
    return Error::invalid(
        std::string("the compile gave no ") + name_of(output) +
        ". A compute_ architecture gives only PTX, -dlto only LTO-IR, and a syntax check nothing");
  }
  if (arguments.output.empty()) return {};
  if (arguments.output != "-") return write_file(arguments.output, code);
  if (!write_all(STDOUT_FILENO, code)) return system_failure("cannot write to standard output", errno);
  return {};
}

// Writes the trace in Chrome's format, which Perfetto opens. The daemon measures its spans from the arrival
// of the request, so they are shifted to end when the whole request ends.
Result<> write_trace(const std::string& path, const Compiled& compiled, std::chrono::microseconds took) {
  Json events = Json::array();
  // The viewer draws each thread id as one track.
  constexpr int client_track = 1;
  constexpr int daemon_track = 2;
  constexpr int fetch_track = 3;
  for (const auto& [track, name] :
       {std::pair(client_track, "cachectl"), {daemon_track, "kcached"}, {fetch_track, "file fetches"}}) {
    events.push_back(
        {{"ph", "M"}, {"name", "thread_name"}, {"pid", 1}, {"tid", track}, {"args", {{"name", name}}}});
  }
  const auto add = [&](int track, const Span& span, uint64_t offset) {
    events.push_back({{"ph", "X"},
                      {"name", span.name},
                      {"pid", 1},
                      {"tid", track},
                      {"ts", offset + span.start_us},
                      {"dur", span.duration_us}});
    if (!span.detail.empty()) events.back()["args"] = {{"path", span.detail}};
  };
  const auto whole = static_cast<uint64_t>(took.count());
  uint64_t in_daemon = 0;
  for (const Span& span : compiled.spans) in_daemon = std::max(in_daemon, span.start_us + span.duration_us);
  add(client_track, {std::string("request: ") + kcache::core::name_of(compiled.served), "", 0, whole}, 0);
  const uint64_t daemon_offset = whole - std::min(in_daemon, whole);
  for (const Span& span : compiled.spans)
    add(span.detail.empty() ? daemon_track : fetch_track, span, daemon_offset);
  return write_file(path, json_text({{"traceEvents", std::move(events)}, {"displayTimeUnit", "ms"}}));
}

// Calls `compile`, writes the output files and prints the report. Returns the exit status.
int compile_and_report(const CodeArguments& arguments, const Request& request,
                       const std::function<Result<Compiled>()>& compile, bool json) {
  const auto start = std::chrono::steady_clock::now();
  const auto compiled = compile();
  const auto took = std::chrono::ceil<std::chrono::microseconds>(std::chrono::steady_clock::now() - start);
  if (!compiled) return fail(compiled.error(), json, json_without_result());

  const Output output = arguments.emit.value_or(compiled->output.most_finished());
  Json report = json_of(request, *compiled, output);
  if (const auto& bypass = compiled->bypass) {
    print_note("compiled in-process, without the cache: " + bypass->message);
    report["bypass"] = {{"code", kcache::core::name_of(bypass->code)}, {"message", bypass->message}};
  }
  const bool succeeded = compiled->output.status == status_success;
  if (!json || !succeeded) print_log(compiled->output.log);
  if (!succeeded && compiled->output.log.empty())
    print_note(request.tool->name() + " failed with code " + std::to_string(compiled->output.status));
  if (!arguments.trace.empty()) {
    const Result<> written = write_trace(arguments.trace, *compiled, took);
    if (!written) return fail(written.error(), json, report);
  }
  if (succeeded) {
    const Result<> written = write_code(arguments, compiled->output, output);
    if (!written) return fail(written.error(), json, report);
  }
  if (json) {
    print_json(report);
  } else if (succeeded && arguments.output != "-") {
    print_summary(request, *compiled, output, took);
  }
  return succeeded ? exit_done : exit_failed;
}

int fail_with_usage(const Error& error, bool json) {
  fail(error, json, json_without_result());
  return exit_usage;
}

}  // namespace

int run_compile(const CodeArguments& arguments, bool json) {
  const std::string& file = arguments.files.front();
  auto source = read_source(file);
  if (!source) return fail(source.error(), json, json_without_result());
  auto request = request_for(arguments, nvrtc_tool(), json);
  if (!request) return fail_with_usage(request.error(), json);
  request->name = file == "-" ? "stdin.cu" : file;
  nvrtc_input(*request).source = Content::of(std::move(*source));
  request->name_expressions = arguments.name_expressions;
  CacheClient client = make_client(!arguments.no_fallback);
  const auto compile = [&] { return std::move(compile_reported(client, {&*request, 1}).front()); };
  return compile_and_report(arguments, *request, compile, json);
}

int run_link(const CodeArguments& arguments, bool json) {
  std::vector<LinkPart> parts;
  for (const std::string& file : arguments.files) {
    auto part = read_link_part(file, arguments.nvrtc_options);
    if (!part) return fail(part.error(), json, json_without_result());
    parts.push_back(std::move(*part));
  }
  auto request = request_for(arguments, nvjitlink_tool(), json);
  if (!request) return fail_with_usage(request.error(), json);

  for (LinkPart& part : parts) {
    if (auto* source = std::get_if<Request>(&part)) source->paths = request->paths;
  }
  CacheClient client = make_client(!arguments.no_fallback);
  const CompileAll compile_all = [&](auto& requests) { return compile_reported(client, requests); };
  return compile_and_report(
      arguments, *request, [&] { return link_parts(*request, std::move(parts), compile_all); }, json);
}

}  // namespace kcache::core
