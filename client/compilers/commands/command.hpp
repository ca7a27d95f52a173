#pragma once

#include <string>
#include <vector>

#include "common/base/result.hpp"

namespace kcache::core {

// One source, or one flag with its value. The two texts together are what the user wrote.
struct Word {
  // A `linked` word is an object or a library. A `scheduling` word only says how many stages run at once.
  enum class Kind {
    other,
    source,
    linked,
    folder,
    file,
    output,
    dependency_target,
    options_file,
    scheduling
  };

  // This is empty for an input, and for a flag that nvcc is to forward to the host compiler. It ends in a
  // space if the value was an argument of its own.
  std::string flag;
  std::string value;
  Kind kind = Kind::other;
};

// Holds what kcache understands of a run of a compiler. It is a plain value.
struct Command {
  std::vector<std::string> values_of(Word::Kind kind) const {
    std::vector<std::string> values;
    for (const Word& word : words) {
      if (word.kind == kind) values.push_back(word.value);
    }
    return values;
  }

  // A dependency file names the output unless it is given another target, and an object names the
  // intermediate file that it was made from.
  bool shows_output_name() const {
    const bool has_other_target = !output_is_executable && !values_of(Word::Kind::dependency_target).empty();
    return (!dependency_file.empty() && !has_other_target) || has_intermediates_beside_output;
  }

  // These are in the order in which the compiler takes them, with those of option files and variables.
  std::vector<Word> words;
  // The compiler's own reading of an option file could differ from kcache's, so the text is in the key too.
  std::vector<std::string> option_texts;
  std::string output;
  // This is empty if none is written.
  std::string dependency_file;
  // This is the name or the folder that nvcc is told to take it from. It is empty for other compilers.
  std::string host_compiler;
  // The host's assembler or linker writes the output.
  bool output_is_for_host = false;
  bool output_is_executable = false;
  // The output records its folders, as debug information does.
  bool records_paths = false;
  // Only the device code's line information records them.
  bool has_line_information = false;
  // The output has symbols that are named for its source's path, and that other objects can see.
  bool exports_module_id = false;
  // Nothing in the output comes from the source's file name, unless the whole path is in it.
  bool ignores_source_name = false;
  bool is_for_native_arch = false;
  bool is_for_this_processor = false;
  bool is_precompiled_header = false;
  // Their names are the output's, with a further extension.
  bool has_intermediates_beside_output = false;
};

// These take the arguments after the program's name. An error is a reason to run the real program untouched.
Result<Command> parse_nvcc_command(const std::vector<std::string>& arguments);
Result<Command> parse_ptxas_command(const std::vector<std::string>& arguments);
Result<Command> parse_gcc_command(const std::vector<std::string>& arguments);

// Returns the arguments with which GCC or Clang only prints the preprocessed sources of its command.
std::vector<std::string> preprocessing_arguments(const Command& command);

// Returns whether an option of a host compiler stands for the processor that it runs on.
bool means_this_processor(std::string_view option);

inline Error not_cacheable(std::string reason) {
  return {ErrorCode::unsupported, std::move(reason)};
}

// nvcc starts its stages through a shell, which reads variables without getenv() and could run any command.
inline Result<> check_shell_leaves_alone(std::string_view text, const std::string& origin) {
  if (text.find_first_of("$`") == std::string_view::npos) return {};
  return not_cacheable(origin + " has a dollar sign or a backtick, which nvcc's shell expands");
}

}  // namespace kcache::core
