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
// the real library first does the work that was skipped, and then gets the call.

// A Call is one call that a program has made to one of those or to the driver. It is a local variable of
// kcache_intercept(), on the program's calling thread.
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

// A RealLibrary calls the library that an intercepted call was meant for. The library is kept loaded from
// then on. The state of each intercepted program or link owns one, and uses it on the program's calling
// thread.
struct RealLibrary {
  static std::optional<RealLibrary> of(const Call& call);

  template <typename... Arguments>
  int call(std::string_view function, Arguments... arguments) const {
    return library.call(-1, std::string(prefix).append(function).append(suffix), arguments...);
  }

  SharedLibrary library;
  // This is the name by which the dynamic linker knows the library.
  std::string name;
  std::string prefix;
  std::string suffix;
};

// Completes the request and asks the daemons. It never compiles in-process: an error is a reason to let the
// real library compile.
Result<Compiled> ask_cache(Request& request, const RealLibrary& library);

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

// Copies an array of C strings. Returns nothing if the count is negative, or if the array or one of its
// strings is null.
std::optional<std::vector<std::string>> strings_from(const char* const* array, int64_t count);

// Answers either of the two calls that return an output: the one for its size, or the one for its bytes.
// Returns false if the caller's pointer is null.
bool give_output(const Call& call, std::string_view bytes);

// Handles maps each live handle of the real library to kcache's state for it. The process has one table for
// each kind of state, and any thread may call it. Its mutex guards the table and not the states.
template <typename State>
class Handles {
 public:
  // The table is never destroyed, because programs make calls while they exit.
  static Handles& all() {
    static constinit Handles* handles = nullptr;
    const Lock lock(mutex);
    if (handles == nullptr) handles = new Handles;
    return *handles;
  }

  std::shared_ptr<State> find(uintptr_t handle) {
    const Lock lock(mutex);
    const auto found = states_.find(handle);
    return found != states_.end() ? found->second : nullptr;
  }

  // Sets the handle's state and returns the previous one. A null state removes the handle from the table.
  std::shared_ptr<State> set(const void* handle, std::shared_ptr<State> state) {
    const Lock lock(mutex);
    const auto place = states_.try_emplace(reinterpret_cast<uintptr_t>(handle)).first;
    place->second.swap(state);
    if (!place->second) states_.erase(place);
    return state;
  }

 private:
  static inline ForkSafeMutex mutex;
  std::unordered_map<uintptr_t, std::shared_ptr<State>> states_ KCACHE_GUARDED_BY(mutex);
};

}  // namespace kcache::core
