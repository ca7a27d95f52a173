#pragma once

#include <span>

#include "client/compilers/command.hpp"
#include "common/os/separated_list.hpp"

// nvcc and ptxas share one syntax: --name=value, --name value, -name=value, -name value, and -Xvalue for a
// name of one letter.
namespace kcache::core {

// Describes flags that are alike. All instances are constants.
struct Flags {
  enum class Value { none, needed };

  // The names have their dashes, and a space between them.
  std::string_view names;
  Value value = Value::none;
  Word::Kind kind = Word::Kind::other;
};

// Returns whether the word's flag is one of the names, which are written as in Flags.
bool is_flag(const Word& word, std::string_view names);

// Splits the arguments into words, reads the option files among them, and fills in those two members of the
// command. An unknown flag is passed to `accept_unknown`, and is an error unless that returns true.
Result<> read_words(const std::vector<std::string>& arguments, std::span<const Flags> known,
                    bool (*accept_unknown)(std::string_view argument), Command& command);

// Splits the text of an option file or a variable. It refuses escapes, and all quotes but plain double ones.
Result<std::vector<std::string>> split_options(std::string_view text, const std::string& origin);

}  // namespace kcache::core
