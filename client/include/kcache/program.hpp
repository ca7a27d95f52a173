#pragma once

#include <kcache/kernel.hpp>
#include <kcache/source.hpp>

#include <map>
#include <string>
#include <string_view>

namespace kcache {

enum class Served {
  local = KCACHE_SERVED_LOCAL,
  hit = KCACHE_SERVED_HIT,
  compiled = KCACHE_SERVED_COMPILED,
  joined = KCACHE_SERVED_JOINED
};

// Gives the address of a __device__ or __constant__ variable in one context. The caller owns it, and it keeps
// its program loaded. Any thread may read it.
class Global {
 public:
  // Returns the address in the form that the CUDA runtime takes.
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  void* pointer() const noexcept { return reinterpret_cast<void*>(address); }

  // The driver API takes this as a CUdeviceptr.
  unsigned long long address = 0;
  size_t size = 0;

 private:
  friend class Program;
  detail::Handle<kcache_program, kcache_program_release, kcache_program_retain> program_;
};

// Holds the result of a compile or a link. The caller owns it, and any thread may use it. Copies share the
// result, and views into it are valid while any copy lives. If it is not ok(), every method that needs code
// throws.
class Program {
 public:
  Program() = default;
  // Takes ownership of the handle.
  explicit Program(kcache_program* program) noexcept : program_(program) {}

  // Makes a program of a cubin, a fatbin, PTX or LTO-IR that was compiled earlier. The map goes from name
  // expressions to their lowered names.
  static Program from_bytes(const std::string& name, std::string_view code,
                            const std::map<std::string, std::string>& lowered_names = {}) {
    std::vector<const char*> expressions;
    std::vector<const char*> symbols;
    for (const auto& [expression, symbol] : lowered_names) {
      expressions.push_back(detail::c_string(expression));
      symbols.push_back(detail::c_string(symbol));
    }
    Program program;
    detail::check(kcache_program_create(detail::c_string(name), code.data(), code.size(), symbols.size(),
                                        expressions.data(), symbols.data(), program.program_.out()));
    return program;
  }

  bool ok() const noexcept { return kcache_program_status(handle()) == KCACHE_OK; }
  // If the program is not ok(), this throws an Error that says why.
  void check() const { check(kcache_program_status(handle())); }

  std::string log() const { return kcache_program_log(handle()); }
  Served served() const noexcept { return static_cast<Served>(kcache_program_served(handle())); }
  std::string key() const { return kcache_program_key(handle()); }
  std::string toolkit_version() const { return kcache_program_toolkit_version(handle()); }

  // These return an empty view if the output was not made or not asked for.
  std::string_view cubin() const { return output(Output::cubin); }
  std::string_view ptx() const { return output(Output::ptx); }
  std::string_view ltoir() const { return output(Output::ltoir); }
  std::string_view fatbin() const {
    const char* data = nullptr;
    size_t size = 0;
    check(kcache_program_fatbin(handle(), &data, &size));
    return {data, size};
  }
  std::string_view output(Output output) const {
    const char* data = nullptr;
    size_t size = 0;
    check(kcache_program_output(handle(), static_cast<kcache_output>(output), &data, &size));
    return {data, size};
  }

  std::string lowered_name(const std::string& expression) const {
    const char* name = nullptr;
    check(kcache_program_lowered_name(handle(), expression.c_str(), &name));
    return name;
  }

  // Returns a kernel for the current device. `name` is a name expression, a symbol or a plain name.
  Kernel kernel(const std::string& name) const {
    kcache_kernel* kernel = nullptr;
    check(kcache_program_kernel(handle(), name.c_str(), &kernel));
    return Kernel(kernel);
  }

  Global global(const std::string& name) const {
    Global global;
    check(kcache_program_global(handle(), name.c_str(), &global.address, &global.size));
    global.program_ = program_;
    return global;
  }

  // Loads the program and returns its CUlibrary.
  CUlib_st* native() const {
    CUlib_st* library = nullptr;
    check(kcache_program_native(handle(), &library));
    return library;
  }

  kcache_program* handle() const noexcept { return program_.get(); }

 private:
  friend class Client;
  friend class Pending;

  void check(kcache_status status) const {
    if (status != KCACHE_OK) throw Error(status, kcache_last_error(), log());
  }

  detail::Handle<kcache_program, kcache_program_release, kcache_program_retain> program_;
};

}  // namespace kcache
