#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <span>

#include "common/base/text.hpp"
#include "common/request/compile_output.hpp"
#include "common/request/invocation.hpp"
#include "common/request/protobuf_fields.hpp"

namespace kcache::core {

class Compiler;
class SnapshotRules;

inline constexpr const char* cuda_majors[] = {"14", "13", "12"};

// Holds the facts about a tool that need no code.
struct ToolInfo {
  // This is the name by which people know the tool, such as "NVRTC".
  std::string_view name;
  // This is its library without a version, such as "libnvrtc.so".
  std::string_view library;
  // This is what it does, such as "compile". The word is part of every key.
  std::string_view operation;
  // The store keeps this number with each of the tool's toolkits, so it never changes.
  uint32_t number = 0;
  // This is the tag of the tool's message in the `operation` of cache.proto's Request.
  uint32_t request_tag = 0;
  // Messages use this name for a request that has none.
  std::string_view unnamed_request = {};
  // This C header names the tool's statuses.
  std::string_view status_header = {};
  // This is the error for a worker that has died of SIGSEGV.
  std::string_view crash_message = "the compiler crashed with SIGSEGV";
  // These environment variables change what the tool does. Workers have none of them, so a process that has
  // one compiles by itself.
  std::span<const char* const> variables = {};
  // The library's file name ends in one of these numbers, which are tried in order. An empty one adds no dot.
  std::span<const char* const> majors = cuda_majors;
};

// Locates an option that names an architecture. It takes up `count` elements of the list, from `first` on.
struct ArchOption {
  size_t first = 0;
  size_t count = 1;
  // This is a view into the list.
  std::string_view arch;
};

// Holds what an entry remembers of its request's input, so that a miss can be explained.
struct InputSummary {
  // Entries with the same value here count as variants of one source.
  Digest source;
  // These are the named parts, such as in-memory headers, with their digests.
  std::vector<std::pair<std::string, Digest>> parts;
};

// Loads the caller's own toolkit and lends it to the function. Returns false if it cannot be loaded, and
// otherwise what the function returns.
using WithCompiler = std::function<bool(const std::function<bool(const Compiler&)>&)>;

// The rules of a tool whose library loads further libraries, its companions. They are part of its toolkit.
class CompanionRules {
 public:
  // Returns the paths of the companions beside a library of this major version, in the order of their names.
  virtual Result<std::vector<std::string>> in_folder(const std::string& folder,
                                                     const std::string& major) const = 0;
  // Returns the companions of a library that this process has loaded. An error is a reason to compile
  // in-process.
  virtual Result<std::vector<std::string>> of_loaded(const std::string& library,
                                                     const std::string& folder) const = 0;
  // Refuses a file name that a client has sent, unless it is the name of a companion.
  virtual Result<> check_name(const std::string& name) const = 0;

 protected:
  ~CompanionRules() = default;
};

// Says which of a compile's files may have had a stand-in in their names, where the code must have real ones.
enum class HiddenFiles { none, program, any };

// The rules of a tool that compiles source text. It knows files by their names, and some symbols are named
// for the program's file. A tool must have them if its plans hide such names: see PathMap::hide_program().
class SourceRules {
 public:
  // Returns whether the compiler will see real paths, and so may need the working directory.
  virtual bool has_exact_paths(const Request& request) const = 0;
  // Declines a request whose contents a worker could interpret differently from the caller's process.
  virtual Result<> check_contents(const Request& request, const CompilePlan& plan) const = 0;
  // Returns the folders in which includes are searched, in order. They serve only to guess files ahead.
  virtual std::vector<std::string> include_folders(const Invocation& invocation) const = 0;
  // Guesses the name of a kernel, for showing to people before it is compiled. It is empty if there is no
  // guess.
  virtual std::string_view guess_kernel_name(const Request& request) const = 0;

  // These two return whether an output has, or may have, symbols that are named for the program's file.
  virtual bool shows_hidden_name(const CompileOutput& output) const = 0;
  virtual bool shows_real_name(const CompileOutput& output) const = 0;
  // Guesses the same from the request's contents, which saves compiling twice.
  virtual bool likely_shows_name(const Request& request) const = 0;
  // Returns whether a stand-in for a folder can be seen in the code.
  virtual bool shows_stand_in(const CompileOutput& output) const = 0;
  // Returns whether an earlier release could have stored a wrong output for this request, with no sign of
  // that in the output. The answer must be the same with and without the contents that can come by digest.
  virtual bool may_be_faulty(const Request& request, const CompileOutput& output,
                             HiddenFiles hidden) const = 0;

 protected:
  ~SourceRules() = default;
};

// Holds all that is particular to one compiler or linker. The client, the cache, the pool, the store and the
// worker know tools only through this class. docs/architecture.md says how to add one.
//
// Each tool, like its rules, is one static constant, and any thread may call it. A request that is passed to
// a tool must be one of that tool's own.
class Tool {
 public:
  const ToolInfo& info() const { return info_; }
  std::string name() const { return std::string(info_.name); }
  std::string library() const { return std::string(info_.library); }

  // --- Rules that only some tools need. The others return null. ---

  virtual const CompanionRules* companion_rules() const { return nullptr; }
  virtual const SourceRules* source_rules() const { return nullptr; }
  virtual const SnapshotRules* snapshot_rules() const { return nullptr; }

  bool has_exact_paths(const Request& request) const {
    return source_rules() != nullptr && source_rules()->has_exact_paths(request);
  }
  std::string_view guess_kernel_name(const Request& request) const {
    return source_rules() != nullptr ? source_rules()->guess_kernel_name(request) : "";
  }

  // --- Toolkits ---

  // Returns further places below `top` where the library may lie, such as "/nvjitlink/lib".
  virtual std::vector<std::string> further_places(std::string_view /*top*/) const { return {}; }
  virtual Result<std::unique_ptr<Compiler>> load(const std::vector<std::string>& libraries) const = 0;

  // --- Input. This is the part of a request that only the tool understands. ---

  // Returns a request for this tool whose input is empty.
  virtual Request make_request() const = 0;
  // These two convert to and from the tool's message in cache.proto. Large contents are written by their
  // digest unless `with_contents` is set.
  virtual void write_input(const Request& request, bool with_contents, FieldWriter& out) const = 0;
  virtual Result<> read_input(const FieldReader& in, Request& request) const = 0;
  // Counts the input's bytes, also those that are known by their digest alone.
  virtual uint64_t input_size(const Request& request) const = 0;
  // Returns false if any part is known by its digest alone.
  virtual bool has_contents(const Request& request) const = 0;
  // Refuses an input that the tool could not be given.
  virtual Result<> check_input(const Request& /*request*/) const { return {}; }
  // Adds all of the input to the request's key.
  virtual void hash_input(const Request& request, Hasher& hasher) const = 0;
  // Encodes the input for Compiler::make_task().
  virtual std::string input_for_worker(const Request& request) const = 0;

  // --- Options and paths ---

  virtual std::vector<ArchOption> arch_options(const std::vector<std::string>& /*options*/) const {
    return {};
  }
  // Makes the request ask for this output too, and adds any option that it takes.
  virtual Result<> ask_for(Output output, Request& request) const {
    if (std::ranges::count(request.outputs, output) == 0) request.outputs.push_back(output);
    return {};
  }
  // Runs in the client before a request is sent, for options whose effect is in the caller's process. An
  // error is a reason to compile in-process.
  virtual Result<> prepare(Request& /*request*/, const WithCompiler& /*with*/) const { return {}; }
  // Decides what a worker's compiler is told for a valid request. An error declines the request.
  virtual Result<CompilePlan> plan(const Request& request, const PlanRules& rules) const = 0;

  // --- Results ---

  // Runs in the daemon on a worker's output. `printed` is what the worker wrote to standard error.
  virtual Result<> finish_output(const Request& /*request*/, const std::string& /*printed*/,
                                 CompileOutput& /*output*/) const {
    return {};
  }
  // Makes what a worker has printed fit for a message.
  virtual std::string readable(std::string printed) const { return printed; }
  // Returns whether the same request would give this output again, so that it may be stored.
  virtual bool is_repeatable(const CompileOutput& output) const { return output.status == status_success; }
  virtual InputSummary summarize(const Request& request) const = 0;
  // These two name the request in the list of entries, and in a line of a log.
  virtual std::string entry_name(const Request& request) const { return request.name; }
  virtual std::string log_name(const Request& request) const { return entry_name(request); }
  // Explains a failed run that has left no log.
  virtual std::string explain_status(const Request& /*request*/, int status) const {
    return name() + " left no log. " + std::string(info_.status_header) + " names its status " +
           std::to_string(status);
  }

 protected:
  constexpr explicit Tool(const ToolInfo& info) : info_(info) {}
  // The destructor is trivial, so a tool still works for calls that a program makes while it exits.
  ~Tool() = default;

 private:
  const ToolInfo info_;
};

// The first tool of a list is the one that every CUDA toolkit is expected to have.
using ToolList = std::span<const Tool* const>;

// Returns the tool whose `field` has this value, or null.
template <typename Field, typename Value>
const Tool* find_tool(ToolList tools, Field ToolInfo::*field, const Value& value) {
  for (const Tool* tool : tools) {
    if (tool->info().*field == value) return tool;
  }
  return nullptr;
}

// Returns what to tell a person about a run that failed: its log, or else the cause.
inline std::string describe_failure(const Request& request, const CompileOutput& output) {
  if (!trimmed(output.log.c_str()).empty()) return output.log;
  return request.tool->explain_status(request, output.status);
}

}  // namespace kcache::core
