#pragma once

#include <array>
#include <memory>
#include <unordered_map>

#include "client/fork_safety.hpp"
#include "client/library/engine.hpp"
#include "common/shared_library.hpp"

namespace kcache::core {

// The work of libkcache-preload.so, which passes every call of NVRTC and nvJitLink to kcache_intercept().
// Programs get the real library's handles. Whatever the cache cannot answer exactly is first done for real.

// One call that a program has made.
struct Call {
  template <typename T>
  T argument(size_t index) const {
    if constexpr (std::is_pointer_v<T>) {
      return reinterpret_cast<T>(arguments[index]);  // NOLINT(performance-no-int-to-ptr)
    } else {
      return static_cast<T>(arguments[index]);
    }
  }

  intptr_t pass_on() const;
  // For the functions that return a status, which fills only half of the register.
  int pass_on_for_status() const { return static_cast<int>(pass_on()); }

  // Without the tool's name and the version: "CompileProgram", "AddData".
  std::string_view function;
  // What goes before and after it to make a symbol of this library.
  std::string_view prefix;
  std::string_view suffix;
  void* real = nullptr;
  std::array<uintptr_t, 8> arguments{};
};

intptr_t intercept_nvrtc(const Call& call);
intptr_t intercept_nvjitlink(const Call& call);

// The library that a call has gone to. It is kept loaded from then on.
struct RealLibrary {
  static std::optional<RealLibrary> of(const Call& call);

  template <typename... Arguments>
  int call(std::string_view function, Arguments... arguments) const {
    return library.call(-1, std::string(prefix).append(function).append(suffix), arguments...);
  }

  SharedLibrary library;
  // As the dynamic linker names it.
  std::string name;
  std::string prefix;
  std::string suffix;
};

// Completes the request, and asks the daemons. It never compiles here: an error is a reason to let the real
// library do that.
Result<Compiled> ask_cache(Request& request, const RealLibrary& library);

// For the counters, the log and the summary, in which each compile or link of the program appears once.
void note_result(const Request& request, const Result<Compiled>& result);
// For work that the real library is about to do. `noted` is a result that has spared nothing after all.
void note_bypass(const Request& request, const std::string& reason, const Compiled* noted = nullptr);

// Nothing if the array or one of its strings is null.
std::optional<std::vector<std::string>> strings_from(const char* const* array, int64_t count);

// Answers the two calls that give an output: for its size, and for its bytes. False if the pointer is null.
bool give_output(const Call& call, std::string_view bytes);

// What is known of each live handle.
template <typename State>
class Handles {
 public:
  // Never destroyed, as programs make calls while they exit.
  static Handles& all() {
    static constinit Handles* handles = nullptr;
    const std::lock_guard lock(state_mutex);
    if (handles == nullptr) handles = new Handles;
    return *handles;
  }

  std::shared_ptr<State> find(uintptr_t handle) {
    const std::lock_guard lock(state_mutex);
    const auto found = states_.find(handle);
    return found != states_.end() ? found->second : nullptr;
  }

  // A null state forgets the handle. Returns the state that it had.
  std::shared_ptr<State> set(const void* handle, std::shared_ptr<State> state) {
    const std::lock_guard lock(state_mutex);
    const auto place = states_.try_emplace(reinterpret_cast<uintptr_t>(handle)).first;
    place->second.swap(state);
    if (!place->second) states_.erase(place);
    return state;
  }

 private:
  std::unordered_map<uintptr_t, std::shared_ptr<State>> states_;
};

}  // namespace kcache::core
