#include "client/library/interception.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <tuple>

#include "client/driver_version.hpp"
#include "client/process_context.hpp"
#include "common/nvjitlink.hpp"

namespace kcache::core {
namespace {

Engine& engine() {
  // It is never freed, as programs make calls while they exit.
  static constinit std::shared_ptr<Engine>* made = nullptr;
  kcache_client_options options{};
  options.no_fallback = 1;
  const std::lock_guard lock(state_mutex);
  if (made == nullptr) made = new std::shared_ptr(std::make_shared<Engine>(options));
  return **made;
}

// Whether this thread is in a call that came through the preload library.
thread_local bool is_intercepting = false;

// "__nvJitLinkCreate_13_0" is "__nvJitLink", "Create" and "_13_0".
Call parse_call(std::string_view symbol, void* real, const uintptr_t* arguments) {
  Call call;
  const size_t name = symbol.find_first_not_of('_');
  call.prefix = symbol.substr(0, name + (symbol.substr(name).starts_with("nvrtc") ? 5 : 9));
  symbol.remove_prefix(call.prefix.size());
  call.function = symbol.substr(0, symbol.find('_'));
  call.suffix = symbol.substr(call.function.size());
  call.real = real;
  std::copy_n(arguments, call.arguments.size(), call.arguments.begin());
  return call;
}

}  // namespace

intptr_t Call::pass_on() const {
  using Word = uintptr_t;
  return std::apply(reinterpret_cast<intptr_t (*)(Word, Word, Word, Word, Word, Word, Word, Word)>(real),
                    arguments);
}

std::optional<RealLibrary> RealLibrary::of(const Call& call) {
  Dl_info place{};
  if (dladdr(call.real, &place) == 0 || place.dli_fname == nullptr) return std::nullopt;
  const auto library = SharedLibrary::open({place.dli_fname});
  if (!library) return std::nullopt;
  return RealLibrary{*library, place.dli_fname, std::string(call.prefix), std::string(call.suffix)};
}

Result<Compiled> ask_cache(Request& request, const RealLibrary& library) {
  const auto paths = default_path_mode();
  if (const std::optional<Error> bypass = paths ? environment_bypass() : paths.error()) return *bypass;
  request.paths = *paths;
  request.toolkit_place = library.name;
  request.driver = driver_version();
  request.outputs = {Output::cubin, Output::ptx, Output::ltoir, Output::optixir};
  return engine().ask(request);
}

void note_result(const Request& request, const Result<Compiled>& result) {
  engine().note(request, result);
}

void note_bypass(const Request& request, const std::string& reason, const Compiled* noted) {
  if (noted != nullptr) engine().retract(*noted);
  engine().note(request, Error{ErrorCode::unsupported, reason});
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

// For libkcache-preload.so alone. `arguments` has eight words, however many the function takes.
extern "C" intptr_t kcache_intercept(const char* symbol, void* real, const uintptr_t* arguments) {
  using namespace kcache::core;
  const Call call = parse_call(symbol, real, arguments);
  const bool is_nvrtc = call.prefix.ends_with("nvrtc");
  const bool was_intercepting = std::exchange(is_intercepting, true);
  intptr_t result = 0;
  try {
    result = is_nvrtc ? intercept_nvrtc(call) : intercept_nvjitlink(call);
  } catch (const std::bad_alloc&) {
    result = is_nvrtc ? nvrtc_out_of_memory : nvjitlink_internal_error;
  }
  is_intercepting = was_intercepting;
  return result;
}

// For libkcache-preload.so alone: the NVRTC of this name is compiling on this thread. Unless kcache has
// called it, the program has reached it some other way, and that is counted as a bypass.
extern "C" void kcache_notice_compile(const char* library) {
  using namespace kcache::core;
  if (is_intercepting || InsideCompiler::is_this_thread()) return;
  try {
    Request request;
    request.name = "a program";
    const auto toolkit = OwnToolkit::find(Tool::nvrtc, library);
    if (toolkit && !toolkit->files()) return note_result(request, toolkit->files().error());
    note_bypass(request,
                "the program reached NVRTC past kcache, as through another library that hooks dlsym, or from "
                "one that was opened with RTLD_DEEPBIND");
  } catch (const std::bad_alloc&) {
    // Only the count is lost.
    return;
  }
}
