#include "daemon/worker/task.hpp"

#include <unistd.h>

#include <cstdlib>
#include <new>

#include "daemon/worker/daemon_link.hpp"
#include "daemon/worker/hooks.hpp"

namespace kcache::core {
namespace {

CompileOutput compile(const Nvrtc& nvrtc, const WorkerInput& input, const ScratchFiles& scratch) {
  std::vector<std::string> own_options = scratch.options();
  if (!input.has_real_time) own_options.push_back(TimeWatch::option());
  NvrtcCall call;
  call.name = input.invocation.name.c_str();
  call.source = input.source.c_str();
  call.add_headers(input.headers);
  // First, where none can be taken for the value of a caller's option.
  call.options = c_strings(own_options);
  for (const std::string& option : input.invocation.options) call.options.push_back(option.c_str());
  call.name_expressions = c_strings(input.name_expressions);
  call.creates_pch = input.pch == PchUse::create;
  return nvrtc.compile(call);
}

// nvJitLink names a duplicate symbol on standard error only, and may crash straight afterwards.
void relay_standard_error() {
  cookie_io_functions_t functions{};
  functions.write = [](void* /*cookie*/, const char* bytes, size_t size) {
    send_to_daemon(frame(FrameType::printed, std::string(bytes, std::min<size_t>(size, 16'384))));
    return static_cast<ssize_t>(size);
  };
  stderr = fopencookie(nullptr, "w", functions);
  setvbuf(stderr, nullptr, _IONBF, 0);
}

CompileOutput warm(const Nvrtc& nvrtc) {
  const std::string arch = "--gpu-architecture=sm_" + std::to_string(nvrtc.info().architectures.at(0));
  NvrtcCall call;
  call.name = "warm_up.cu";
  call.source = "__global__ void warm_up(float* x) { x[threadIdx.x] *= 2; }";
  call.options = {arch.c_str()};
  return nvrtc.compile(call);
}

CompileOutput warm(const NvJitLink& linker) {
  const char* ptx = ".version 7.0\n.target sm_80\n.address_size 64\n.visible .entry warm_up() { ret; }\n";
  return linker.link({"-arch=sm_80"}, {{InputType::ptx, "warm_up.ptx", Content::of(ptx)}});
}

}  // namespace

void run_task(const Compiler& compiler) {
  std::set_new_handler(report_out_of_memory);
  const auto input = decode_record<WorkerInput>(receive_from_daemon(FrameType::input));
  if (!input) decline("the worker could not read its input");
  if (!input->invocation.pwd.empty()) setenv("PWD", input->invocation.pwd.c_str(), 1);
  RemoteFiles files(*input);
  ScratchFiles scratch(*input);
  TimeWatch time(input->has_real_time);
  serve_compiler_from(files, scratch, time);

  const auto* linker = std::get_if<NvJitLink>(&compiler);
  if (linker != nullptr) relay_standard_error();
  const CompileOutput output = linker != nullptr ? linker->link(input->invocation.options, input->link_inputs)
                                                 : compile(std::get<Nvrtc>(compiler), *input, scratch);
  const bool is_watched = linker != nullptr || input->has_real_time || time.was_asked();
  if (!is_watched && output.status == nvrtc_success) report_use_of_time();
  // Anything that the compiler has printed into a buffer is found out here.
  std::fflush(nullptr);
  if (input->wants_phases) send_to_daemon(frame(FrameType::phases, scratch.times().substr(0, 16'384)));
  send_to_daemon(files.finish() + frame(FrameType::output, output));
  _exit(EXIT_SUCCESS);
}

Result<> warm_up(const Compiler& compiler) {
  const CompileOutput output = std::visit([](const auto& tool) { return warm(tool); }, compiler);
  if (output.status == nvrtc_success) return {};
  return Error{ErrorCode::io, "it cannot compile a trivial kernel: " + output.log.substr(0, 2048)};
}

}  // namespace kcache::core
