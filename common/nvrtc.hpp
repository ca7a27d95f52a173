#pragma once

#include <string>
#include <vector>

#include "common/architecture.hpp"
#include "common/compile_output.hpp"
#include "common/request.hpp"
#include "common/result.hpp"

namespace kcache::core {

// The arguments of one compile, as C strings that the caller keeps alive.
struct NvrtcCall {
  void add_headers(const std::vector<Header>& headers);

  const char* name = nullptr;
  const char* source = nullptr;
  std::vector<const char*> header_names;
  std::vector<const char*> header_texts;
  std::vector<const char*> options;
  std::vector<const char*> name_expressions;
};

std::vector<const char*> c_strings(const std::vector<std::string>& strings);

// NVRTC, opened at run time. It stays loaded until the process ends, and may be used from any thread.
class Nvrtc {
 public:
  // `libraries` are those of a ToolkitFiles.
  static Result<Nvrtc> load(const std::vector<std::string>& libraries);

  CompilerInfo info() const;
  CompileOutput compile(const NvrtcCall& call) const;

 private:
  explicit Nvrtc(void* library) : library_(library) {}

  template <typename... Arguments>
  int invoke(const std::string& function, Arguments... arguments) const;
  std::string output(void* program, const std::string& what) const;

  void* library_;
};

}  // namespace kcache::core
