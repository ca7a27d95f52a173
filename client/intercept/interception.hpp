#pragma once

#include <array>
#include <memory>
#include <unordered_map>

#include "client/pool/client_pool.hpp"
#include "client/process/fork_safety.hpp"
#include "common/os/shared_library.hpp"

namespace kcache::core {

// This folder does the work of libkcache-preload.so, which passes every call of NVRTC, nvJitLink and libNVVM
// to kcache_intercept(). Programs get the real library's handles. If the cache cannot answer a call exactly,
// the real library first does the work that was skipped, and then gets the call. kcache's state for a
// handle has no lock, and is used on whichever thread calls with that handle.

// A Call is one call that a program has made to one of those or to the driver.
struct Call {
  template <typename T>
  T argument(size_t index) const {
    if constexpr (std::is_pointer_v<T>) {
      return reinterpret_cast<T>(arguments[index]);  // NOLINT(performance-no-int-to-ptr)
    } else {
      return static_cast<T>(arguments[index]);
    }
  }

  // Calls the real function with the program's arguments.
  intptr_t pass_on() const;
  // Use this for functions that return a status, which fills only half of the register.
  int pass_on_for_status() const { return static_cast<int>(pass_on()); }

  std::string_view symbol;
  // This is the function's name without the tool's name and the version, such as "CompileProgram" or
  // "AddData". It is empty if kcache does not know the function.
  std::string_view function;
  // The prefix and the suffix turn a function's name into a symbol of this library.
  std::string_view prefix;
  std::string_view suffix;
  // This is null if the preload library calls the real function itself, afterwards.
  void* real = nullptr;
  std::array<uintptr_t, 8> arguments{};
  // These say how far pass_on() has come, so that an exception never makes the real function run twice.
  mutable bool is_passed_on = false;
  mutable std::optional<intptr_t> real_result;
};

intptr_t intercept_nvrtc(const Call& call);
intptr_t intercept_nvjitlink(const Call& call);
intptr_t intercept_nvvm(const Call& call);
intptr_t intercept_driver(const Call& call);

// A RealHandle is a program or a link of the real library, which is kept loaded from then on.
struct RealHandle {
  // `call` must have made the handle.
  static std::optional<RealHandle> of(const Call& call);

  template <typename... Arguments>
  int call(std::string_view function, Arguments... arguments) const {
    return library.call(-1, std::string(prefix).append(function).append(suffix), handle, arguments...);
  }
  // Does the compile that the cache has answered, because only the real library can answer `cause`.
  void compile_after_all(const Request& request, const Compiled& answer, const Call& cause) const;

  void* handle = nullptr;
  SharedLibrary library;
  // This is the name by which the dynamic linker knows the library.
  std::string name;
  std::string prefix;
  std::string suffix;
};

// Completes the request and asks the daemons. It never compiles in-process: an error is a reason to let the
// real library compile.
Result<Compiled> ask_cache(Request& request, const RealHandle& real);

// Adds a result to the counters, the log and the summary, in which each compile or link of the program must
// appear once.
void note_result(const Request& request, const Result<Compiled>& result);
// Counts a bypass for work that the real library is about to do. If `noted` is set, it is an earlier result
// that saved no work after all, and its count is taken back.
void note_bypass(const Request& request, const std::string& reason, const Compiled* noted = nullptr);

// Gives the rest of this thread's intercepted call a slice in the trace of "cachectl run", as work of the
// real library. The functions that count a bypass call this themselves.
void trace_bypass(const Request& request, const Error& reason);

// Counts a bypass for PTX that is left to the driver's compiler.
void note_ptx_bypass(const Error& reason);

// Returns whether kcache_attach() has rebound this process.
bool is_attached();

// Copies an array of C strings. Returns nothing if the count is negative, or if the array or one of its
// strings is null.
std::optional<std::vector<std::string>> strings_from(const char* const* array, int64_t count);

// Answers either of the two calls that return an output: the one for its size, or the one for its bytes.
// Returns false if the caller's pointer is null.
bool give_output(const Call& call, std::string_view bytes);

inline std::string_view with_nul(const std::string& text) {
  return {text.c_str(), text.size() + 1};
}

inline Error cannot_answer(const Call& call) {
  return Error::unsupported("the cache could not answer a call of " + std::string(call.symbol));
}

// Handles maps each live handle of the real library to kcache's state for it. Any thread may call it.
template <typename State>
class Handles {
 public:
  // Passes on a call that makes a handle. `describe` fills in the new state, or else returns false to leave
  // the handle to the real library.
  static int create(const Call& call, const std::function<bool(State&)>& describe) {
    const int status = call.pass_on_for_status();
    if (status != status_success) return status;
    take(call);
    const auto state = std::make_shared<State>();
    auto real = RealHandle::of(call);
    if (!real || !describe(*state)) return status;
    state->real = std::move(*real);
    states.lock()->emplace(state->real.handle, state);
    return status;
  }

  // The handle is removed first, because another thread may be given the same address as soon as it is free.
  // Its state is kept meanwhile, as the real library may still use the inputs.
  static intptr_t destroy(const Call& call) {
    const auto state = call.arguments[0] != 0 ? take(call) : nullptr;
    return call.pass_on();
  }

  // Returns the state of the call's first argument, or null.
  static std::shared_ptr<State> find(const Call& call) {
    const auto all = states.lock();
    const auto found = all->find(call.argument<void*>(0));
    return found != all->end() ? found->second : nullptr;
  }

 private:
  static std::shared_ptr<State> take(const Call& call) {
    const auto taken = states.lock()->extract(*call.argument<void**>(0));
    return taken ? taken.mapped() : nullptr;
  }

  static inline ProcessWide<std::unordered_map<void*, std::shared_ptr<State>>> states;
};

}  // namespace kcache::core
