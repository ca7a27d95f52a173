#include "common/tools/nvrtc/memory/file_macros.hpp"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "common/base/text.hpp"
#include "common/files/name_probes.hpp"
#include "common/os/heap.hpp"
#include "common/tools/daemon_link.hpp"
#include "common/tools/nvrtc/input/source_rules.hpp"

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
static_assert(__builtin_FILE()[0] != 0, "");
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

// NVRTC's buffer of expanded macros has these two bytes after each token.
constexpr std::string_view token_end("\0\4", 2);

// Returns whether the text starts with a call of an assert's function, and has a __FILE__ as a whole argument
// of that call.
bool passes_file_to_assert(std::string_view text) {
  std::vector<std::string_view> tokens;
  for (size_t end = text.find(token_end); end != std::string_view::npos; end = text.find(token_end)) {
    tokens.push_back(trimmed(text.substr(0, end)));
    text.remove_prefix(end + token_end.size());
  }
  if (tokens.empty() || (tokens[0] != "__assertfail" && tokens[0] != "__assert_fail")) return false;
  int depth = 0;
  for (size_t index = 1; index + 1 < tokens.size(); ++index) {
    if (tokens[index] == "(") ++depth;
    if (tokens[index] == ")") --depth;
    if (depth == 0) return false;
    if (tokens[index] == "__FILE__")
      return depth == 1 && tokens[index - 1] == "," && tokens[index + 1] == ",";
  }
  return false;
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
  // Any other such macro that is still to be expanded, or that came after the call, could be the one.
  const std::string_view earlier = before.substr(0, call);
  if (contains(earlier, "__FILE__") || contains(earlier, "__BASE_FILE__")) return false;
  before.remove_prefix(call);
  return before.find("_FILE__") == before.rfind("_FILE__") && passes_file_to_assert(before);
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
  const std::string data = folders_.empty() ? "" : data_in_ptx(output.ptx);
  for (const auto& [stand_in, folder] : folders_) {
    const bool is_unused = can_be_searched && folder.is_only_in_asserts &&
                           !contains(output.log, folder.name) && !contains(data, folder.name);
    if (!is_unused) read_through_daemon(std::string(name_used_prefix).append(stand_in));
  }
}

}  // namespace kcache::core
