#pragma once

#include <string>
#include <vector>

#include "common/architecture.hpp"
#include "common/compile_output.hpp"
#include "common/request.hpp"
#include "common/result.hpp"
#include "common/shared_library.hpp"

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
  // The compile counts as failed unless it has made its precompiled header.
  bool creates_pch = false;
};

// NVRTC, opened at run time. It stays loaded until the process ends, and may be used from any thread.
class Nvrtc {
 public:
  // `libraries` are those of a ToolkitFiles.
  static Result<Nvrtc> load(const std::vector<std::string>& libraries);

  CompilerInfo info() const;
  CompileOutput compile(const NvrtcCall& call) const;
  void set_pch_heap_size(size_t bytes) const;
  // Unless they are there already. False if that fails, or if this release has none.
  bool install_bundled_headers(const std::string& folder) const;

 private:
  explicit Nvrtc(SharedLibrary library) : library_(library) {}

  template <typename... Arguments>
  int invoke(const std::string& function, Arguments... arguments) const;
  std::string output(void* program, const std::string& what) const;

  SharedLibrary library_;
};

}  // namespace kcache::core
