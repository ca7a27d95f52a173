#include "client/intercept/interception.hpp"
#include "common/tools/nvvm/nvvm_tool.hpp"
#include "common/tools/validation.hpp"

namespace kcache::core {
namespace {

// An NvvmProgram is kcache's state for one nvvmProgram. The real program gets every module, which costs only
// a copy. The table of handles owns this until nvvmDestroyProgram.
struct NvvmProgram {
  // Does the compile that the cache has answered, before a call whose effect depends on it.
  void make_real(const Call& call) {
    if (!answer) return;
    real.compile_after_all(request, *answer, call);
    answer.reset();
    is_real_used = true;
  }

  // Asks the cache for a call of nvvmCompileProgram() or nvvmVerifyProgram(). An error is a reason to pass it
  // on.
  Result<Compiled> ask(const Call& call) {
    auto options = strings_from(call.argument<const char**>(2), call.argument<int>(1));
    if (!options) return Error::unsupported("an option is null");
    if (!unknown_call.empty()) return Error::unsupported("the program called " + unknown_call);
    request.options = std::move(*options);
    request.arch = has_arch_option(request) ? "" : default_arch;
    nvvm_input(request).only_verifies = call.function == "VerifyProgram";
    auto result = ask_cache(request, real);
    if (result && result->output.status != status_success)
      return Error::unsupported("a compile fails, and libNVVM was left to say why");
    return result;
  }

  RealHandle real;
  Request request = nvvm_tool().make_request();
  // This is set while the cache has compiled the program, and the real library has not.
  std::optional<Compiled> answer;
  // The real program has been verified or compiled, and so may have a log.
  bool is_real_used = false;
  // This names a call that may change the result of a later compile.
  std::string unknown_call;
};

using NvvmPrograms = Handles<NvvmProgram>;

int add_module(const Call& call, NvvmProgram& program) {
  const int status = call.pass_on_for_status();
  if (status != status_success) return status;
  const auto* name = call.argument<const char*>(3);
  nvvm_input(program.request)
      .modules.push_back({name != nullptr ? name : unnamed_module,
                          Content::of({call.argument<const char*>(1), call.argument<size_t>(2)}),
                          call.function == "LazyAddModuleToProgram"});
  return status;
}

// The first call that does any work starts the library, which takes as long as a small compile. So verifying
// goes through the cache too, but is not counted. A verdict without a log leaves nothing for the real program
// to know.
int verify_nvvm_program(const Call& call, NvvmProgram& program) {
  if (!program.is_real_used) {
    const auto verdict = program.ask(call);
    if (verdict && verdict->output.log.empty()) return status_success;
  }
  program.is_real_used = true;
  return call.pass_on_for_status();
}

int compile_nvvm_program(const Call& call, NvvmProgram& program) {
  auto answer = program.ask(call);
  note_result(program.request, answer);
  if (answer) {
    program.answer = std::move(*answer);
    return status_success;
  }
  program.is_real_used = true;
  return call.pass_on_for_status();
}

// Returns nothing unless the function asks for an output or for its size.
std::optional<std::string_view> nvvm_output(std::string_view function, const CompileOutput& output) {
  if (function.starts_with("GetProgramLog")) return with_nul(output.log);
  if (!function.starts_with("GetCompiledResult")) return std::nullopt;
  return output.ltoir.empty() ? with_nul(output.ptx) : output.ltoir;
}

}  // namespace

intptr_t intercept_nvvm(const Call& call) {
  if (call.function == "CreateProgram") return NvvmPrograms::create(call, [](auto&) { return true; });
  if (call.function == "DestroyProgram") return NvvmPrograms::destroy(call);
  const auto program = NvvmPrograms::find(call);
  if (!program) return call.pass_on();
  if (program->answer) {
    const auto output = nvvm_output(call.function, program->answer->output);
    if (output) return give_output(call, *output) ? status_success : call.pass_on();
  }
  program->make_real(call);
  if (call.function.empty()) program->unknown_call = call.symbol;
  if (call.function.ends_with("AddModuleToProgram")) return add_module(call, *program);
  if (call.function == "VerifyProgram") return verify_nvvm_program(call, *program);
  if (call.function == "CompileProgram") return compile_nvvm_program(call, *program);
  return call.pass_on();
}

}  // namespace kcache::core
