#pragma once

#include <string>
#include <vector>

#include "common/tools/compiler.hpp"
#include "common/tools/nvrtc/input/nvrtc_input.hpp"

namespace kcache::core {

// These are the values of nvrtcResult that kcache tells apart.
inline constexpr int nvrtc_out_of_memory = 1;
inline constexpr int nvrtc_invalid_input = 3;
inline constexpr int nvrtc_invalid_option = 5;
inline constexpr int nvrtc_compilation_error = 6;
inline constexpr int nvrtc_internal_error = 11;
inline constexpr int nvrtc_no_pch_create_attempted = 13;

// Holds the arguments of one compile, as C strings that the caller keeps alive.
struct NvrtcCall {
  void add_headers(const std::vector<Header>& headers);

  const char* name = nullptr;
  const char* source = nullptr;
  std::vector<const char*> header_names;
  std::vector<const char*> header_texts;
  std::vector<const char*> options;
  std::vector<const char*> name_expressions;
  // A worker exits after its one compile, and so need not destroy the program.
  bool destroys_program = true;
};

// Calls an NVRTC that was opened at run time.
class Nvrtc final : public NvidiaCompiler {
 public:
  // `libraries` are those of a ToolkitFiles.
  static Result<std::unique_ptr<Compiler>> load(const std::vector<std::string>& libraries);
  explicit Nvrtc(SharedLibrary library) : NvidiaCompiler(library, nvrtc_internal_error) {}

  CompilerInfo info() const override;
  CompileOutput run(const Request& request) const override;
  CompileOutput warm_up() const override;
  std::unique_ptr<WorkerTask> make_task(const WorkerInput& input) const override;

  CompileOutput compile(const NvrtcCall& call) const;
  // Writes NVRTC's bundled headers unless they are there already. Returns false if that fails, or if this
  // release has none.
  bool install_bundled_headers(const std::string& folder) const;

 private:
  std::string symbol_of(const std::string& function) const override { return "nvrtc" + function; }
};

// Encodes a source and an input's headers for Nvrtc::make_task().
std::string encode_nvrtc_task(const std::string& source, const NvrtcInput& headers);

}  // namespace kcache::core
