#include "client/process/temporary_paths.hpp"

#include <sys/stat.h>

#include <algorithm>

#include "common/base/text.hpp"
#include "common/os/descriptor.hpp"

namespace kcache::core {
namespace {

bool holds_temporary_files(std::string_view folder) {
  std::string chosen = environment_value("TMPDIR");
  while (chosen.ends_with('/')) chosen.pop_back();
  return folder.ends_with("/tmp") || (!chosen.empty() && folder == chosen);
}

// Python's tempfile and the command mktemp make the first kind of name, and DeepGEMM the second.
bool has_made_up_form(std::string_view stem) {
  constexpr size_t python_bytes = 3 + 8;
  if (stem.starts_with("tmp")) return stem.size() == python_bytes || stem.starts_with("tmp.");
  return stem.size() > 24 && contains(stem, "-") &&
         stem.find_first_not_of("0123456789abcdef-") == std::string_view::npos;
}

// umask() would change the mask for the program's other threads.
bool are_new_files_private() {
  const auto status = read_file("/proc/self/status");
  return !status || contains(*status, "Umask:\t0077");
}

// Whatever the prefix, mkstemp() and mkdtemp() add six random letters, and let only the owner in. People
// close their own folders too, so the mode alone tells only for a file.
bool is_private_with_random_end(const std::string& path, std::string_view stem) {
  const auto is_unusual = [](char letter) { return is_letter_or_digit(letter) && letter < 'a'; };
  struct stat status {};
  if (stem.size() <= 6 || lstat(path.c_str(), &status) != 0 || (status.st_mode & (S_IRWXG | S_IRWXO)) != 0)
    return false;
  return std::ranges::any_of(last_bytes(stem, 6), is_unusual) ||
         (S_ISREG(status.st_mode) && !are_new_files_private());
}

}  // namespace

bool is_made_up_path(const std::string& path) {
  if (!path.starts_with('/') || !holds_temporary_files(path.substr(0, path.rfind('/')))) return false;
  const std::string name = file_name(path);
  const std::string stem = name.substr(0, name.find('.', sizeof "tmp." - 1));
  return has_made_up_form(stem) || is_private_with_random_end(path, stem);
}

bool is_made_up_source(const std::string& path) {
  return is_made_up_path(path) || is_made_up_path(path.substr(0, path.rfind('/')));
}

}  // namespace kcache::core
