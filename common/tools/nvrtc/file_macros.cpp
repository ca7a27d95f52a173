#include "common/tools/nvrtc/file_macros.hpp"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "common/base/text.hpp"
#include "common/files/name_probes.hpp"
#include "common/os/heap.hpp"
#include "common/tools/daemon_link.hpp"
#include "common/tools/nvrtc/program_names.hpp"

namespace kcache::core {
namespace {

// NVRTC calls strlen() from these addresses for the macros, and for the built-in functions.
const void* macro_caller = nullptr;
const void* builtin_caller = nullptr;

// The first name is never used, so its calls are those that NVRTC makes for any name.
constexpr std::string_view trial_text = R"(
#line 1 "/.kcache/0"
static_assert(true, "");
#line 1 "/.kcache/1"
static_assert(sizeof(__FILE__) > 0, "");
#line 1 "/.kcache/2"
#ifdef __has_builtin
#if __has_builtin(__builtin_FILE)
static_assert(__builtin_FILE()[0] != 0, "");
#endif
#endif
)";

// Notes from where each text is measured.
class CallRecorder final : public StringWatcher {
 public:
  size_t length_of(const char* text, size_t length, const void* caller) override {
    callers_[std::string(text, length)].insert(caller);
    return length;
  }
  const char* replacement(const char* /*destination*/) override { return nullptr; }

  // Returns null unless exactly one address has measured the first text and not the second.
  const void* only_caller(const std::string& used, const std::string& unused) {
    std::vector<const void*> found;
    std::ranges::set_difference(callers_[used], callers_[unused], std::back_inserter(found));
    return found.size() == 1 ? found.front() : nullptr;
  }

 private:
  std::map<std::string, std::set<const void*>> callers_;
};

std::string as_in_literal(std::string_view name) {
  std::string text;
  for (const char letter : name) {
    if (letter == '\\' || letter == '"' || letter == '\n') text += '\\';
    text += letter == '\n' ? 'n' : letter;
  }
  return text;
}

// PTX lists data as decimal numbers. `separator` has the zero bytes of a wide letter.
std::string as_in_ptx(std::string_view text, std::string_view separator = ", ") {
  std::string numbers;
  for (const unsigned char letter : text)
    numbers.append(numbers.empty() ? "" : separator).append(std::to_string(letter));
  return numbers;
}

// NVRTC appends the expansions of one line's macros to a buffer, and overwrites the first letter of each
// macro in it that it has expanded in turn. So the text before a __FILE__'s destination shows where it comes
// from.
bool is_argument_of_assert(const char* destination) {
  if (destination <= heap_start() || destination >= sbrk(0)) return false;
  constexpr size_t max_bytes_before = 4096;
  std::string_view before = last_bytes({heap_start(), destination}, max_bytes_before);
  // The buffer never has two NULs in a row, and the header of its block does.
  if (const size_t start = before.rfind(std::string_view("\0\0", 2)); start != std::string_view::npos)
    before.remove_prefix(start);
  const size_t call = before.rfind("__assert");
  if (call == std::string_view::npos) return false;
  before.remove_prefix(call);
  if (!before.starts_with("__assertfail") && !before.starts_with("__assert_fail")) return false;
  const size_t macro = before.find("_FILE__");
  return macro != std::string_view::npos && macro == before.rfind("_FILE__") && before[macro - 1] == '_';
}

void check_last_copy() {
  if (StringWatcher::replaced != nullptr) decline("NVRTC has copied the name of a file in an unknown way");
}

}  // namespace

void FileMacros::find_callers(const std::function<void(std::string_view)>& compile) {
  CallRecorder recorder;
  current = &recorder;
  compile(trial_text);
  current = nullptr;
  macro_caller = recorder.only_caller(R"("/.kcache/1")", R"("/.kcache/0")");
  builtin_caller = recorder.only_caller("/.kcache/2", "/.kcache/0");
}

size_t FileMacros::length_of(const char* text, size_t length, const void* caller) {
  const bool is_literal = text[0] == '"';
  if (caller != (is_literal ? macro_caller : builtin_caller)) return length;
  check_last_copy();
  const std::string_view name = std::string_view(text, length).substr(is_literal ? 1 : 0);
  const std::string_view stand_in = PathMap::stand_in_of(name);
  copied_folder_ = folder_for(stand_in);
  if (copied_folder_ == nullptr) return length;
  if (!is_literal) copied_folder_->is_only_in_asserts = false;
  replacement_ = is_literal ? '"' + as_in_literal(copied_folder_->name) : copied_folder_->name;
  replacement_ += name.substr(stand_in.size());
  replaced = text;
  return replacement_.size();
}

const char* FileMacros::replacement(const char* destination) {
  if (copied_folder_->is_only_in_asserts && !is_argument_of_assert(destination))
    copied_folder_->is_only_in_asserts = false;
  return replacement_.c_str();
}

FileMacros::Folder* FileMacros::folder_for(std::string_view stand_in) {
  if (stand_in.empty()) return nullptr;
  if (const auto known = folders_.find(stand_in); known != folders_.end()) return &known->second;
  auto name = read_through_daemon(std::string(name_given_prefix).append(stand_in));
  if (!name) return nullptr;
  return &folders_.emplace(stand_in, Folder{std::move(*name)}).first->second;
}

void FileMacros::finish(const CompileOutput& output) const {
  check_last_copy();
  const bool can_be_searched = output.status == status_success && !is_intermediate(output);
  for (const auto& [stand_in, folder] : folders_) {
    const bool is_unused = can_be_searched && folder.is_only_in_asserts &&
                           !contains(output.log, folder.name) &&
                           !contains(output.ptx, as_in_ptx(folder.name));
    if (!is_unused) read_through_daemon(std::string(name_used_prefix).append(stand_in));
  }
}

bool has_stand_in(std::string_view ptx) {
  constexpr std::string_view separators[] = {", ", ", 0, ", ", 0, 0, 0, "};
  return std::ranges::any_of(separators, [&](std::string_view separator) {
    return contains(ptx, as_in_ptx("/_/_/_/_/", separator));
  });
}

}  // namespace kcache::core
