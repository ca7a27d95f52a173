#include "client/compilers/commands/hidden_folders.hpp"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "client/compilers/commands/flags.hpp"
#include "client/process/temporary_paths.hpp"
#include "common/base/text.hpp"

namespace kcache::core {
namespace {

// Neither a shell nor a dependency file escapes these, so a folder that has no others is spelt one way only.
bool is_path_letter(char letter) {
  constexpr std::string_view marks = "/._+-@~";
  return is_letter_or_digit(letter) || marks.find(letter) != std::string_view::npos;
}

// Returns whether the text starts with the folder, and does not go on with a longer name.
bool starts_with_folder(std::string_view text, std::string_view folder) {
  if (!text.starts_with(folder)) return false;
  return text.size() == folder.size() || text[folder.size()] == '/' || !is_path_letter(text[folder.size()]);
}

// In an option file, a folder may follow its flag directly. In a message, it may follow the code of a colour.
bool may_precede_path(std::string_view before) {
  if (before.ends_with("-I") || before.ends_with("-L")) before.remove_suffix(2);
  if (before.ends_with("\033[K") || before.ends_with("\033[1m")) return true;
  return before.empty() || !is_path_letter(before.back());
}

std::string stand_in(size_t index) {
  return std::string(HiddenFolders::stand_in_start) + std::to_string(index) + ">";
}

std::string folder_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "." : path.substr(0, slash);
}

std::vector<std::string> folders_as_written(const Command& command) {
  std::vector<std::string> folders;
  for (const Word& word : command.words) {
    if (word.kind == Word::Kind::source || word.kind == Word::Kind::linked) {
      folders.push_back(command.ignores_source_name ? word.value : folder_of(word.value));
    } else if (word.kind == Word::Kind::folder || word.kind == Word::Kind::file) {
      for (const std::string& path : pieces_of(word.value, ","))
        folders.push_back(word.kind == Word::Kind::file ? folder_of(path) : path);
    }
  }
  const bool may_name_itself = command.output_is_executable;
  if ((command.shows_output_name() || may_name_itself) && command.output.starts_with('/'))
    folders.push_back(folder_of(command.output));
  return folders;
}

// The compilers find their own files in these places whatever the command says.
bool may_hide(const std::string& folder, const std::string& program) {
  if (!folder.starts_with('/') || !std::ranges::all_of(folder, is_path_letter)) return false;
  for (const std::string_view own :
       {"/usr/include", "/usr/local/include", "/usr/lib", "/usr/lib64", "/lib", "/etc"}) {
    if (starts_with_folder(own, folder) || starts_with_folder(folder, own)) return false;
  }
  return !starts_with_folder(program, folder);
}

// CuPy names a source in a new folder for a digest, which covers the folder that CuPy is installed in.
bool has_made_up_name(const std::string& source) {
  constexpr size_t shortest_digest = 32;
  return is_made_up_path(source) || (is_made_up_source(source) && file_name(source).size() > shortest_digest);
}

}  // namespace

HiddenFolders::HiddenFolders(const Command& command, const Rules& rules) {
  std::vector<std::string> folders;
  for (const std::string& written : folders_as_written(command)) {
    std::error_code ignored;
    for (std::string folder : {written, std::filesystem::weakly_canonical(written, ignored).string()}) {
      while (folder.ends_with('/')) folder.pop_back();
      if (may_hide(folder, rules.program) && (!rules.hides_only_made_up_paths || is_made_up_path(folder)))
        folders.push_back(std::move(folder));
    }
  }
  // hide() takes the first that matches, so these two kinds go before the folders that they may lie in.
  for (const std::string& source : command.values_of(Word::Kind::source)) {
    if (rules.hides_made_up_sources && has_made_up_name(source) && may_hide(source, rules.program))
      sources_.push_back(source);
  }
  real_ = sources_;
  if (may_hide(rules.program_folder, "")) real_.push_back(rules.program_folder);
  for (const std::string& folder : folders) {
    const auto is_around = [&](const std::string& other) {
      return other != folder && starts_with_folder(folder, other);
    };
    if (std::ranges::none_of(folders, is_around) && std::ranges::count(real_, folder) == 0)
      real_.push_back(folder);
  }
  for (const std::string& folder : folders) layout_.push_back(hide(folder));
  for (const std::string& source : sources_)
    layout_.push_back(hide(folder_of(source)) + "/*" + std::filesystem::path(source).extension().string());
}

std::string HiddenFolders::hide(std::string_view text) const {
  std::string hidden;
  for (size_t at = 0; at < text.size();) {
    const bool starts_path = text[at] == '/' && may_precede_path(text.substr(0, at));
    const auto is_here = [&](const std::string& folder) {
      return starts_with_folder(text.substr(at), folder);
    };
    const auto folder = starts_path ? std::ranges::find_if(real_, is_here) : real_.end();
    if (folder == real_.end()) {
      hidden += text[at++];
    } else {
      hidden += stand_in(static_cast<size_t>(folder - real_.begin()));
      at += folder->size();
    }
  }
  return hidden;
}

std::string HiddenFolders::restore(std::string_view text) const {
  std::string restored;
  for (size_t at = text.find(stand_in_start); at != std::string_view::npos; at = text.find(stand_in_start)) {
    restored += text.substr(0, at);
    text.remove_prefix(at + stand_in_start.size());
    size_t index = real_.size();
    const char* end = std::from_chars(text.begin(), text.end(), index).ptr;
    if (index < real_.size() && end != text.end() && *end == '>') {
      restored += real_[index];
      text = {end + 1, text.end()};
    } else {
      restored += stand_in_start;
    }
  }
  return restored.append(text);
}

std::vector<std::string> HiddenFolders::mentioned_in(std::string_view bytes) const {
  std::vector<std::string> stand_ins;
  for (size_t index = 0; index < real_.size(); ++index) {
    const std::string& folder = real_[index];
    for (std::string_view rest = bytes; !rest.empty(); rest.remove_prefix(1)) {
      const size_t at = position_of(rest, folder);
      if (at == std::string_view::npos) break;
      rest.remove_prefix(at);
      if (!starts_with_folder(rest, folder)) continue;
      stand_ins.push_back(stand_in(index));
      break;
    }
  }
  return stand_ins;
}

std::vector<std::string> HiddenFolders::pairs() const {
  std::vector<std::string> pairs;
  for (size_t index = 0; index < real_.size(); ++index)
    pairs.insert(pairs.end(), {stand_in(index), real_[index]});
  return pairs;
}

}  // namespace kcache::core
