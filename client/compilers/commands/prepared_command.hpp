#pragma once

#include "client/compilers/commands/hidden_folders.hpp"
#include "common/request/request.hpp"

namespace kcache::core {

// Holds the command of this process, with all that its key needs. It is a plain value.
struct PreparedCommand {
  // `arguments` starts with the program's name. An error is a reason to run the real program untouched.
  static Result<PreparedCommand> make(const std::string& tool, std::vector<std::string> arguments);

  // The key covers what is known before the compiler runs. All else is in the probes.
  std::string key() const;
  // Returns the words as the key has them.
  std::vector<std::string> hidden_words() const;
  // Returns the files to link, and the places where the compiler may look for the headers that the sources
  // themselves include.
  PathList likely_probes() const;
  // Returns what listings call the entry.
  std::string name() const;
  bool is_host_compiler() const { return tool == "gcc" || tool == "clang"; }

  std::string tool;
  std::vector<std::string> arguments;
  // These are the program's path as it was started, and as resolved.
  std::string started_as;
  std::string program;
  // If the first of those has a stand-in for its folder, this is that folder, and then where it leads.
  std::string program_folder;
  std::string resolved_program_folder;
  Command command;
  PathMode paths = PathMode::automatic;
  // A file's time only names a module or fills line information. It counts if exact paths were asked for.
  bool keeps_file_times = false;
  HiddenFolders folders;
  // These tell different sources of one name apart, so that their compiles do not wait for each other.
  std::vector<Digest> source_digests;
  // For each source, these are the first headers that it names.
  std::vector<std::vector<std::string>> included;
  // This is what -arch=native stands for here.
  std::string native_archs;
};

// nvcc starts this program to resolve -arch=native.
inline constexpr const char* device_query_program = "__nvcc_device_query";

// Returns the entries of $LD_PRELOAD, with `replacement` for the file name of kcache's preload library.
// Without a replacement, it leaves out kcache's libraries.
std::string preloaded_libraries(const std::string& replacement = "");

}  // namespace kcache::core
