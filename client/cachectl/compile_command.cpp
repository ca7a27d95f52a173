#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "client/cache_client.hpp"
#include "client/cachectl/commands.hpp"
#include "client/cachectl/report.hpp"
#include "client/cachectl/source_file.hpp"
#include "client/driver.hpp"
#include "client/process_context.hpp"
#include "common/install_layout.hpp"
#include "common/nvrtc_options.hpp"
#include "common/text.hpp"

namespace kcache::core {
namespace {

const char* name_of(Served served) {
  constexpr const char* names[] = {"local", "hit", "compiled", "joined"};
  return names[static_cast<size_t>(served)];
}

const char* name_of(Output output) {
  constexpr const char* names[] = {"", "cubin", "PTX", "LTO-IR", "OptiX IR"};
  return names[static_cast<size_t>(output)];
}

// All but the source. An error here is one of usage.
Result<Request> request_for(const CompileArguments& arguments, bool json) {
  std::error_code ignored;
  if (std::filesystem::equivalent(arguments.file, arguments.output, ignored)) {
    return Error{ErrorCode::invalid_argument, "-o would overwrite the source, " + arguments.file};
  }
  if (json && arguments.output == "-")
    return Error{ErrorCode::invalid_argument, "--json and -o - both want standard output"};
  Request request;
  request.name = arguments.file == "-" ? "stdin.cu" : arguments.file;
  request.options = arguments.options;
  request.name_expressions = arguments.name_expressions;
  const auto paths = arguments.paths ? *arguments.paths : default_path_mode();
  if (!paths) return paths.error();
  request.paths = *paths;

  const std::vector<NvrtcOption> scanned = scan_options(arguments.options);
  if (arguments.emit) request.outputs = {*arguments.emit};
  if (arguments.emit == Output::ltoir && !has_option(scanned, OptionKind::intermediate_output))
    request.options.emplace_back("-dlto");
  request.arch = arguments.arch;
  if (request.arch.empty() && !has_option(scanned, OptionKind::architecture)) {
    request.arch = first_gpu_arch().value_or("");
    if (request.arch.empty()) {
      return Error{ErrorCode::invalid_argument,
                   "no GPU was found to take the architecture from. Give one, such as --arch sm_90"};
    }
  }
  request.driver = arguments.driver ? *arguments.driver : driver_version().value_or("");
  if (const auto valid = validate(request); !valid) return valid.error();
  return request;
}

Json json_of(const Request& request, const Compiled& compiled, Output output) {
  Json names = Json::object();
  for (size_t index = 0; index < compiled.output.lowered_names.size(); ++index) {
    names[request.name_expressions[index]] = compiled.output.lowered_names[index];
  }
  return {{"key", compiled.key ? compiled.key->hex() : ""},
          {"served", name_of(compiled.served)},
          {"size_bytes", compiled.output.status == nvrtc_success ? compiled.output.code(output).size() : 0},
          {"lowered_names", names},
          {"log", compiled.output.log}};
}

Json json_of_nothing() {
  Json report = json_of({}, {}, Output::cubin);
  report["served"] = nullptr;
  return report;
}

// A program that reads the log gets NVRTC's own bytes. A terminal gets no control characters from them.
void print_log(const std::string& log) {
  std::fputs((isatty(STDERR_FILENO) != 0 ? printable(log, "\n\t") : log).c_str(), stderr);
}

void print_summary(const Request& request, const Compiled& compiled, Output output,
                   std::chrono::duration<double, std::milli> took) {
  char time[32];
  std::snprintf(time, sizeof time, "%.1f ms", took.count());
  print_line(request.name + ": " + name_of(compiled.served) + " in " + time + ", " +
             format_size(compiled.output.code(output).size()) + " of " + name_of(output) +
             (compiled.key ? ", key " + compiled.key->hex().substr(0, 12) : ""));
  for (size_t index = 0; index < compiled.output.lowered_names.size(); ++index) {
    print_line("  " + request.name_expressions[index] + " is " + compiled.output.lowered_names[index]);
  }
}

Result<> write_code(const CompileArguments& arguments, const CompileOutput& compiled, Output output) {
  const std::string& code = compiled.code(output);
  if (code.empty() && (arguments.emit || !arguments.output.empty())) {
    return Error{
        ErrorCode::invalid_argument,
        std::string("the compile gave no ") + name_of(output) +
            ". A compute_ architecture gives only PTX, -dlto only LTO-IR, and a syntax check nothing"};
  }
  if (arguments.output.empty()) return {};
  if (arguments.output != "-") return write_file(arguments.output, code);
  if (!write_all(STDOUT_FILENO, code)) return system_failure("cannot write to standard output", errno);
  return {};
}

}  // namespace

int run_compile(const CompileArguments& arguments, bool json) {
  auto source = read_source(arguments.file);
  if (!source) return fail(source.error(), json, json_of_nothing());
  auto request = request_for(arguments, json);
  if (!request) {
    fail(request.error(), json, json_of_nothing());
    return exit_usage;
  }
  request->source = Content::of(std::move(*source));

  const auto kcached = sibling_executable("kcached");
  CacheClient client({arguments.toolkit, {}, !arguments.no_fallback, kcached ? *kcached : ""});
  const auto start = std::chrono::steady_clock::now();
  const auto compiled = client.compile(*request);
  const auto took = std::chrono::steady_clock::now() - start;
  if (!compiled) return fail(compiled.error(), json, json_of_nothing());

  const Output output = arguments.emit.value_or(compiled->output.most_finished());
  Json report = json_of(*request, *compiled, output);
  if (const auto& bypass = compiled->bypass) {
    print_note("compiled in-process, without the cache: " + bypass->message);
    report["bypass"] = {{"code", kcache::core::name_of(bypass->code)}, {"message", bypass->message}};
  }
  const bool succeeded = compiled->output.status == nvrtc_success;
  if (!json || !succeeded) print_log(compiled->output.log);
  if (!succeeded && compiled->output.log.empty())
    print_note("NVRTC failed with code " + std::to_string(compiled->output.status));
  if (const auto written = succeeded ? write_code(arguments, compiled->output, output) : Result<>();
      !written) {
    return fail(written.error(), json, report);
  }
  if (json) {
    print_json(report);
  } else if (succeeded && arguments.output != "-") {
    print_summary(*request, *compiled, output, took);
  }
  return succeeded ? exit_done : exit_failed;
}

}  // namespace kcache::core
