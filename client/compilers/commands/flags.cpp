#include "client/compilers/commands/flags.hpp"

#include <algorithm>
#include <filesystem>
#include <optional>

#include "common/base/text.hpp"
#include "common/base/units.hpp"
#include "common/files/file_observer.hpp"

namespace kcache::core {
namespace {

constexpr size_t max_option_files = 64;
constexpr std::string_view white_space = " \t\r\n";

const Flags* find_flag(std::span<const Flags> known, std::string_view name) {
  const auto found =
      std::ranges::find_if(known, [&](const Flags& flags) { return is_among(name, flags.names); });
  return found != known.end() ? &*found : nullptr;
}

// Longer flags start with -l, -m, -O and -t too, and must not be taken for one of those with a value.
bool has_attached_value(std::string_view argument) {
  if (argument.size() <= 2) return false;
  if (contains("IDUL", argument.substr(1, 1))) return true;
  if (argument[1] == 'l')
    return !is_among(argument.substr(0, argument.find('=')), "-ldir -lib -link -lto -ltoir");
  return contains("mOt", argument.substr(1, 1)) && all_digits(argument.substr(2));
}

// Reads the flag at `index`, and moves on if its value is the next argument. Returns nothing if it is
// unknown.
std::optional<Word> read_flag(const std::vector<std::string>& arguments, size_t& index,
                              std::span<const Flags> known) {
  const std::string& argument = arguments[index];
  const size_t equals = argument.find('=');
  if (const Flags* flag = find_flag(known, argument.substr(0, equals))) {
    const bool needs_value = flag->value == Flags::Value::needed;
    if (equals != std::string::npos) {
      if (!needs_value) return std::nullopt;
      return Word{argument.substr(0, equals + 1), argument.substr(equals + 1), flag->kind};
    }
    if (!needs_value) return Word{argument, "", flag->kind};
    if (index + 1 == arguments.size()) return std::nullopt;
    return Word{argument + " ", arguments[++index], flag->kind};
  }
  const Flags* flag = has_attached_value(argument) ? find_flag(known, argument.substr(0, 2)) : nullptr;
  if (flag == nullptr) return std::nullopt;
  return Word{argument.substr(0, 2), argument.substr(2), flag->kind};
}

}  // namespace

bool is_among(std::string_view name, std::string_view names) {
  if (name.empty() || name.find(' ') != std::string_view::npos) return false;
  for (size_t at = names.find(name); at != std::string_view::npos; at = names.find(name, at + 1)) {
    const size_t end = at + name.size();
    if ((at == 0 || names[at - 1] == ' ') && (end == names.size() || names[end] == ' ')) return true;
  }
  return false;
}

bool starts_with_any(std::string_view text, std::string_view starts) {
  for (size_t at = 0; at < starts.size();) {
    const size_t end = std::min(starts.find(' ', at), starts.size());
    if (text.starts_with(starts.substr(at, end - at))) return true;
    at = end + 1;
  }
  return false;
}

bool is_flag(const Word& word, std::string_view names) {
  return is_among(std::string_view(word.flag).substr(0, word.flag.find_first_of("= ")), names);
}

const Word* last_flag(const Command& command, std::string_view names) {
  const auto found = std::find_if(command.words.rbegin(), command.words.rend(),
                                  [&](const Word& word) { return is_flag(word, names); });
  return found != command.words.rend() ? &*found : nullptr;
}

void name_dependency_file(const Word* named, Command& command) {
  command.dependency_file = named != nullptr
                                ? named->value
                                : std::filesystem::path(command.output).replace_extension(".d").string();
}

Result<std::vector<std::string>> read_option_file(const std::string& path, Command& command) {
  if (command.option_texts.size() == max_option_files)
    return not_cacheable("there are more than " + std::to_string(max_option_files) + " option files");
  // This opens nothing but a regular file, so it takes nothing from a pipe that the compiler is to read.
  FileAnswer file = FileObserver(mebibyte).read(path);
  if (!is_regular(file.kind))
    return not_cacheable("the option file " + in_quotes(path) + " is not a readable file of at most 1 MiB");
  return split_options(command.option_texts.emplace_back(std::move(file.content)), in_quotes(path));
}

Result<> read_words(const std::vector<std::string>& arguments, std::span<const Flags> known,
                    bool (*accept_unknown)(std::string_view argument), Command& command) {
  for (size_t index = 0; index < arguments.size(); ++index) {
    const std::string& argument = arguments[index];
    if (argument == "-") return not_cacheable("the source comes from standard input");
    if (!argument.starts_with('-')) {
      command.words.push_back({"", argument, Word::Kind::source});
      continue;
    }
    std::optional<Word> word = read_flag(arguments, index, known);
    if (!word && accept_unknown(argument)) word = Word{"", argument};
    if (!word) return not_cacheable("kcache does not cache the flag " + in_quotes(argument));
    command.words.push_back(*word);
    if (word->kind != Word::Kind::options_file) continue;
    for (const std::string& path : pieces_of(word->value, ",")) {
      const auto more = read_option_file(path, command);
      if (!more) return more.error();
      if (auto read = read_words(*more, known, accept_unknown, command); !read) return read;
    }
  }
  return {};
}

Result<std::vector<std::string>> split_options(std::string_view text, const std::string& origin) {
  if (text.find_first_of("\\'") != std::string_view::npos || has_nul(text) ||
      std::ranges::count(text, '"') % 2 != 0)
    return not_cacheable(origin + " has a backslash, a single quote or an open double quote");
  std::vector<std::string> options(1);
  bool is_quoted = false;
  for (const char letter : text) {
    if (letter == '"') {
      is_quoted = !is_quoted;
    } else if (is_quoted || white_space.find(letter) == std::string_view::npos) {
      options.back() += letter;
    } else {
      options.emplace_back();
    }
  }
  std::erase(options, "");
  return options;
}

}  // namespace kcache::core
