#include <unordered_map>

#include "client/intercept/interception.hpp"
#include "client/process/event.hpp"
#include "client/unused_headers/unused_headers.hpp"
#include "common/base/units.hpp"
#include "common/tools/nvrtc/nvrtc.hpp"
#include "common/tools/nvrtc/nvrtc_tool.hpp"
#include "common/tools/validation.hpp"

namespace kcache::core {
namespace {

// A Program is kcache's state for one nvrtcProgram. The table of handles owns it until nvrtcDestroyProgram.
struct Program {
  enum class Stage {
    // The program has not been compiled yet.
    fresh,
    // The cache has answered, and the real program has not been compiled.
    cached,
    // The real program has been compiled too. Outputs still come from the cache, because the caller may
    // already know their sizes.
    both,
    // The real library answers every call.
    real,
  };

  // Compiles the real program if only the cache has answered so far. A call that only the real library can
  // answer needs that first.
  void make_real(const Call& call) {
    if (stage != Stage::cached) return;
    stage = Stage::both;
    real.compile_after_all(request, answer, call);
  }

  RealHandle real;
  Request request;
  Stage stage = Stage::fresh;
  // This names a call that came before the compile and may change its result.
  std::string unknown_call;
  Compiled answer;
  // This leads from each name expression to its lowered name in `answer`.
  std::unordered_map<std::string, const std::string*> lowered_names;
};

using Programs = Handles<Program>;
using Stage = Program::Stage;

bool describe_program(const Call& call, Program& program) {
  const auto* source = call.argument<const char*>(1);
  const auto* name = call.argument<const char*>(2);
  auto texts = strings_from(call.argument<const char**>(4), call.argument<int>(3));
  auto names = strings_from(call.argument<const char**>(5), call.argument<int>(3));
  if (source == nullptr || !texts || !names) return false;
  program.request = compile_request(name != nullptr ? name : "", source);
  std::vector<Header> headers;
  for (size_t index = 0; index < names->size(); ++index)
    headers.push_back({std::move((*names)[index]), std::move((*texts)[index])});
  if (!headers.empty()) nvrtc_input(program.request).header_sets = {HeaderSet::of(std::move(headers))};
  return true;
}

// libmathdx gives each program all of its 120 MB of headers, and sending those takes seconds. With few
// headers, a wrong guess at the unused ones would cost more than a right one saves.
bool has_many_headers(const Request& request) {
  const auto& sets = nvrtc_input(request).header_sets;
  return !sets.empty() && sets.front()->size > 32 * mebibyte;
}

// Asks the cache for a fresh program, and counts the result. Returns false if the real library must compile.
bool compile_through_cache(Program& program, std::vector<std::string> options) {
  Request& request = program.request;
  request.options = std::move(options);
  if (!has_arch_option(request)) request.arch = default_arch;
  if (has_many_headers(request)) leave_out_unused_headers(request);
  // The program's own options are kept for a real compile, because the client may rewrite some.
  const std::vector<std::string> own_options = request.options;
  auto answer = ask_cache(request, program.real);
  request.options = own_options;
  // NVRTC reports any failure but a compilation error at once, and each leaves the real program in a
  // different state. Those failures are therefore left to the real library.
  if (answer && answer->output.status != status_success && answer->output.status != nvrtc_compilation_error)
    answer = Error::unsupported("NVRTC refuses the options or the headers, and was left to say so");
  note_result(request, answer);
  if (!answer) return false;
  program.answer = std::move(*answer);
  const std::vector<std::string>& names = program.answer.output.lowered_names;
  for (size_t index = 0; index < names.size(); ++index)
    program.lowered_names.emplace(request.name_expressions[index], &names[index]);
  program.stage = Stage::cached;
  return true;
}

std::string bypass_reason(const Program& program, bool has_valid_options) {
  if (!has_valid_options) return "an option is null";
  if (program.stage != Stage::fresh) return "a program was compiled twice";
  return "the program called " + program.unknown_call;
}

int compile(const Call& call, Program& program) {
  auto options = strings_from(call.argument<const char**>(2), call.argument<int>(1));
  if (program.stage == Stage::fresh && options && program.unknown_call.empty()) {
    if (compile_through_cache(program, std::move(*options))) return program.answer.output.status;
  } else {
    program.make_real(call);
    note_bypass(program.request, bypass_reason(program, options.has_value()));
  }
  const int status = call.pass_on_for_status();
  // A call that is refused for its arguments changes nothing.
  if (options || program.stage == Stage::fresh) program.stage = Stage::real;
  return status;
}

std::optional<std::string_view> program_output(std::string_view function, const CompileOutput& output) {
  if (function.ends_with("Size")) function.remove_suffix(std::string_view("Size").size());
  if (function == "GetProgramLog") return with_nul(output.log);
  if (function == "GetPTX") return with_nul(output.ptx);
  if (function == "GetCUBIN") return output.cubin;
  if (function == "GetLTOIR" || function == "GetNVVM") return output.ltoir;
  if (function == "GetOptiXIR") return output.optixir;
  if (function == "GetTileIR") return output.tileir;
  return std::nullopt;
}

bool give_lowered_name(const Call& call, const Program& program) {
  const auto* expression = call.argument<const char*>(1);
  if (expression == nullptr || call.arguments[2] == 0) return false;
  const auto found = program.lowered_names.find(expression);
  if (found == program.lowered_names.end() || found->second->empty()) return false;
  *call.argument<const char**>(2) = found->second->c_str();
  return true;
}

intptr_t handle_program_call(const Call& call, Program& program) {
  if (call.function == "CompileProgram") return compile(call, program);
  const auto output = program_output(call.function, program.answer.output);
  const bool asks_name = call.function == "GetLoweredName";
  // The daemon drops --pch, so no precompiled header was attempted for this program.
  if (program.stage == Stage::cached && call.function == "GetPCHCreateStatus")
    return nvrtc_no_pch_create_attempted;
  if (program.stage == Stage::cached || program.stage == Stage::both) {
    if (output) {
      if (give_output(call, *output)) return status_success;
    } else if (asks_name) {
      if (give_lowered_name(call, program)) return status_success;
    }
    program.make_real(call);
  }
  const intptr_t result = call.pass_on();
  if (program.stage != Stage::fresh || output || asks_name) return result;
  if (call.function != "AddNameExpression") {
    program.unknown_call = call.symbol;
  } else if (static_cast<int>(result) == status_success) {
    program.request.name_expressions.emplace_back(call.argument<const char*>(1));
  }
  return result;
}

}  // namespace

intptr_t intercept_nvrtc(const Call& call) {
  if (call.function == "CreateProgram")
    return Programs::create(call, std::bind_front(describe_program, std::cref(call)));
  if (call.function == "DestroyProgram") return Programs::destroy(call);
  if (const auto program = Programs::find(call)) return handle_program_call(call, *program);
  const intptr_t result = call.pass_on();
  // A program that kcache does not know comes from NVRTC's private function.
  if (call.function == "CompileProgram" && static_cast<int>(result) == status_success) {
    Event event;
    event.kind = Event::Kind::uncovered;
    event.tool = "cuDNN or cuBLASLt";
    report_to_run(std::move(event));
  }
  return result;
}

}  // namespace kcache::core
