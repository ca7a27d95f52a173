#pragma once

#include <span>

#include "client/compilers/commands/command.hpp"
#include "common/os/separated_list.hpp"

// nvcc and ptxas share one syntax: --name=value, --name value, -name=value, -name value, and -Xvalue for a
// name of one letter. GCC's is read in gcc_command.cpp, with some of these functions.
namespace kcache::core {

// Describes flags that are alike. All instances are constants.
struct Flags {
  enum class Value { none, needed };

  // The names have their dashes, and a space between them.
  std::string_view names;
  Value value = Value::none;
  Word::Kind kind = Word::Kind::other;
};

// In these four, the names are written as in Flags.
bool is_among(std::string_view name, std::string_view names);
bool starts_with_any(std::string_view text, std::string_view starts);
bool is_flag(const Word& word, std::string_view names);
// Returns null if the command has none of them.
const Word* last_flag(const Command& command, std::string_view names);

// Sets the dependency file of a command whose output is known. `named` is the flag that names it, or null.
void name_dependency_file(const Word* named, Command& command);

// Splits the arguments into words, reads the option files among them, and fills in those two members of the
// command. An unknown flag is passed to `accept_unknown`, and is an error unless that returns true.
Result<> read_words(const std::vector<std::string>& arguments, std::span<const Flags> known,
                    bool (*accept_unknown)(std::string_view argument), Command& command);

// Returns the arguments in an option file, and adds its text to the command.
Result<std::vector<std::string>> read_option_file(const std::string& path, Command& command);

// Splits the text of an option file or a variable. It refuses escapes, and all quotes but plain double ones.
Result<std::vector<std::string>> split_options(std::string_view text, const std::string& origin);

}  // namespace kcache::core
