#include "client/intercept/interception.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <tuple>

#include "client/gpu/driver.hpp"
#include "client/gpu/driver_version.hpp"
#include "client/intercept/unknown_functions.hpp"
#include "client/process/process_context.hpp"
#include "client/process/run_trace.hpp"
#include "common/os/install_layout.hpp"
#include "common/tools/nvjitlink/nvjitlink_tool.hpp"
#include "common/tools/nvrtc/nvrtc.hpp"
#include "common/tools/nvrtc/nvrtc_tool.hpp"
#include "common/tools/nvvm/nvvm_tool.hpp"

namespace kcache::core {
namespace {

// All intercepted calls go through this one pool, which the process's threads share.
ClientPool& pool() {
  kcache_client_options options{};
  options.no_fallback = 1;
  return *once([&] { return std::make_shared<ClientPool>(options); });
}

// Marks the thread as being in a call that came through the preload library. The slice stays empty unless
// that call is bypassed.
struct InsideCall {
  ~InsideCall() { innermost = outer; }

  static inline thread_local InsideCall* innermost = nullptr;
  InsideCall* const outer = std::exchange(innermost, this);
  TraceSlice slice;
};

// A bypass that is noticed outside an intercepted call cannot be timed, so its slice ends at once.
void keep_until_call_ends(TraceSlice slice, const Error& reason) {
  slice.set_bypass(reason);
  if (InsideCall::innermost != nullptr) InsideCall::innermost->slice = std::move(slice);
}

// Describes a library whose calls are intercepted. All instances are constants.
struct Api {
  std::string_view prefix;
  intptr_t (*intercept)(const Call&);
  int out_of_memory;
};

constexpr Api apis[] = {{"nvrtc", intercept_nvrtc, nvrtc_out_of_memory},
                        {"nvJitLink", intercept_nvjitlink, nvjitlink_internal_error},
                        {"nvvm", intercept_nvvm, nvvm_out_of_memory},
                        {"cu", intercept_driver, Driver::out_of_memory}};

// The preload library passes on only symbols that have one of the prefixes.
const Api& api_of(std::string_view symbol) {
  symbol.remove_prefix(symbol.find_first_not_of('_'));
  return *std::ranges::find_if(apis, [&](const Api& api) { return symbol.starts_with(api.prefix); });
}

// Splits the symbol into its prefix, function and suffix. For example, "__nvJitLinkCreate_13_0" becomes
// "__nvJitLink", "Create" and "_13_0".
Call parse_call(std::string_view symbol, const Api& api, void* real, const uintptr_t* arguments) {
  Call call;
  call.symbol = symbol;
  call.prefix = symbol.substr(0, symbol.find_first_not_of('_') + api.prefix.size());
  symbol.remove_prefix(call.prefix.size());
  call.function = symbol.substr(0, symbol.find('_'));
  call.suffix = symbol.substr(call.function.size());
  call.real = real;
  std::copy_n(arguments, call.arguments.size(), call.arguments.begin());
  return call;
}

// Makes a call of a function that kcache does not know. If its first argument is a handle that the cache has
// answered for, the real library catches up on that handle, and takes it over.
Call unknown_call(std::string_view symbol, uintptr_t first_argument) {
  Call call;
  call.symbol = symbol;
  call.arguments[0] = first_argument;
  return call;
}

// Leaves the call to the real library, after kcache's own work on it has thrown.
intptr_t recover(const Api& api, const Call& call) {
  try {
    api.intercept(unknown_call(call.symbol, call.arguments[0]));
  } catch (const std::exception&) {
    return api.out_of_memory;
  }
  return call.real_result ? *call.real_result : call.pass_on();
}

intptr_t intercept(const Api& api, const Call& call) {
  InsideCall inside;
  try {
    return api.intercept(call);
  } catch (const std::exception&) {
    // What comes out of the real function, as from a callback, is the program's own.
    if (call.is_passed_on && !call.real_result) throw;
    return recover(api, call);
  }
}

}  // namespace

intptr_t Call::pass_on() const {
  if (real == nullptr) return 0;
  using Word = uintptr_t;
  is_passed_on = true;
  real_result = std::apply(
      reinterpret_cast<intptr_t (*)(Word, Word, Word, Word, Word, Word, Word, Word)>(real), arguments);
  return *real_result;
}

std::optional<RealHandle> RealHandle::of(const Call& call) {
  const std::string path = library_at(call.real);
  if (path.empty()) return std::nullopt;
  const auto library = SharedLibrary::open({path});
  if (!library) return std::nullopt;
  return RealHandle{*call.argument<void**>(0), *library, path, std::string(call.prefix),
                    std::string(call.suffix)};
}

void RealHandle::compile_after_all(const Request& request, const Compiled& answer, const Call& cause) const {
  note_bypass(request, cannot_answer(cause).message + ", so the kernel was compiled again", &answer);
  call("CompileProgram", static_cast<int>(request.options.size()), c_strings(request.options).data());
}

Result<Compiled> ask_cache(Request& request, const RealHandle& real) {
  const auto paths = default_path_mode();
  if (!paths) return paths.error();
  if (const std::optional<Error> bypass = environment_bypass(*request.tool)) return *bypass;
  if (const auto symbol = unseen_function_of(real.prefix))
    return Error::unsupported("the program uses " + *symbol + ", which kcache does not know");
  request.paths = *paths;
  request.toolkit_place = real.name;
  request.driver = driver_version();
  request.outputs = {Output::cubin, Output::ptx, Output::ltoir, Output::optixir};
  return pool().ask(request);
}

void trace_bypass(const Request& request, const Error& reason) {
  keep_until_call_ends(TraceSlice(request), reason);
}

void note_result(const Request& request, const Result<Compiled>& result) {
  if (!result) trace_bypass(request, result.error());
  pool().note(request, result, ClientPool::OnError::caller_compiles);
}

void note_bypass(const Request& request, const std::string& reason, const Compiled* noted) {
  if (noted != nullptr) pool().retract(request, *noted);
  note_result(request, Error::unsupported(reason));
}

void note_ptx_bypass(const Error& reason) {
  keep_until_call_ends(TraceSlice("ptxas", "PTX"), reason);
  pool().note(BuildRequest{"ptxas", "", "PTX"}, Compiled{{}, Served::local, {}, reason});
}

std::optional<std::vector<std::string>> strings_from(const char* const* array, int64_t count) {
  if (count < 0 || (count > 0 && (array == nullptr || std::count(array, array + count, nullptr) > 0)))
    return std::nullopt;
  return std::vector<std::string>(array, array + count);
}

bool give_output(const Call& call, std::string_view bytes) {
  if (call.arguments[1] == 0) return false;
  if (call.function.ends_with("Size")) {
    *call.argument<size_t*>(1) = bytes.size();
  } else {
    bytes.copy(call.argument<char*>(1), bytes.size());
  }
  return true;
}

}  // namespace kcache::core

// Only libkcache-preload.so calls this. `arguments` has eight words, however many the function takes.
extern "C" intptr_t kcache_intercept(const char* symbol, void* real, const uintptr_t* arguments) {
  using namespace kcache::core;
  const Api& api = api_of(symbol);
  return intercept(api, parse_call(symbol, api, real, arguments));
}

// Only libkcache-preload.so calls this, just before the program calls a function that kcache does not know.
extern "C" void kcache_notice_unknown_call(const char* symbol, uintptr_t first_argument) {
  using namespace kcache::core;
  if (symbol[0] == '_') note_private_function(symbol);
  intercept(api_of(symbol), unknown_call(symbol, first_argument));
}

// Only libkcache-preload.so calls this, to say that the NVRTC named `library` is compiling on this thread.
// Unless kcache made that call, the program has reached NVRTC in some other way, which is counted as a
// bypass.
extern "C" void kcache_notice_compile(const char* library) {
  using namespace kcache::core;
  if (InsideCall::innermost != nullptr || InsideCompiler::is_this_thread()) return;
  try {
    const Request request = compile_request("a program", "");
    const auto toolkit = OwnToolkit::find(nvrtc_tool(), library);
    if (toolkit && !toolkit->files()) return note_result(request, toolkit->files().error());
    if (is_attached()) {
      constexpr const char* reason =
          "a library is compiling without the cache, because it had found NVRTC before kcache.enable() was "
          "called. Call that earlier, or use \"cachectl run\"";
      static std::atomic<bool> has_warned = false;
      if (!has_warned.exchange(true))
        write_all(STDERR_FILENO, std::string("kcache: warning: ") + reason + '\n');
      return note_bypass(request, reason);
    }
    note_bypass(request,
                "the program reached NVRTC past kcache, as through another library that hooks dlsym, or from "
                "one that was opened with RTLD_DEEPBIND");
  } catch (const std::exception&) {
    // Only the count is lost.
    return;
  }
}
