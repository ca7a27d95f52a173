
#include <algorithm>
#include <set>

#include "common/base/text.hpp"
#include "common/tools/nvrtc/input/nvrtc_input.hpp"
#include "common/tools/nvrtc/input/source_rules.hpp"

namespace kcache::core {
namespace {

// Returns the texts that the daemon has even for a hit. A large source comes by its digest.
std::vector<std::string_view> texts_at_hand(const Request& request) {
  std::vector<std::string_view> texts(request.options.begin(), request.options.end());
  texts.insert(texts.end(), request.name_expressions.begin(), request.name_expressions.end());
  if (const Content& source = nvrtc_input(request).source; source.is_small()) texts.emplace_back(source.text);
  return texts;
}

bool any_contains(const std::vector<std::string_view>& texts, std::string_view part) {
  return std::ranges::any_of(texts, [&](std::string_view text) { return contains(text, part); });
}

bool is_in_word(char letter) {
  return letter == '_' || is_letter_or_digit(letter);
}

// Returns whether the rest of a macro's name, from `start` on, can be pasted together from words of the
// texts. The macro that pastes may be in a header, so the words alone count.
bool can_be_pasted(std::string_view name, size_t start, const std::vector<std::string_view>& texts) {
  const std::string_view rest = name.substr(start);
  if (rest.empty()) return true;
  std::set<size_t> lengths;
  for (const std::string_view text : texts) {
    for (size_t at = text.find(rest[0]); at != std::string_view::npos; at = text.find(rest[0], at + 1)) {
      if (at > 0 && is_in_word(text[at - 1])) continue;
      const std::string_view from = text.substr(at, name.size() + 1);
      const std::string_view word(from.begin(), std::ranges::find_if_not(from, is_in_word));
      if (word != name && rest.starts_with(word)) lengths.insert(word.size());
    }
  }
  return std::ranges::any_of(lengths,
                             [&](size_t length) { return can_be_pasted(name, start + length, texts); });
}

// In `form`, a 9 stands for any digit, and a question mark for any letter.
bool starts_in_form(std::string_view text, std::string_view form) {
  return std::ranges::equal(form, text.substr(0, form.size()), [](char wanted, char letter) {
    return wanted == '9' ? letter >= '0' && letter <= '9' : wanted == '?' || wanted == letter;
  });
}

// Returns whether the text has a part like "12:34:56" or "Jan  2 2027".
bool has_time_or_date(std::string_view text) {
  constexpr std::string_view months[] = {"Jan", "Feb", "Mar", "Apr", "May", "Jun",
                                         "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"};
  for (size_t at = text.find(':', 2); at != std::string_view::npos; at = text.find(':', at + 1)) {
    if (starts_in_form(text.substr(at - 2), "99:99:99")) return true;
  }
  for (size_t at = text.find(" 20", 6); at != std::string_view::npos; at = text.find(" 20", at + 1)) {
    const std::string_view date = text.substr(at - 6);
    if (starts_in_form(date, "??? ?9 2099") && std::ranges::count(months, date.substr(0, 3)) > 0) return true;
  }
  return false;
}

}  // namespace

bool old_entry_may_be_faulty(const Request& request, const CompileOutput& output, HiddenFiles hidden) {
  const std::vector<std::string_view> texts = texts_at_hand(request);
  if (can_be_pasted("__TIME__", 0, texts) || can_be_pasted("__DATE__", 0, texts)) return true;
  if (has_time_or_date(data_in_ptx(output.ptx)) || has_time_or_date(output.log)) return true;
  if (hidden == HiddenFiles::none || !is_intermediate(output)) return false;
  const NvrtcInput& input = nvrtc_input(request);
  if (hidden == HiddenFiles::any || !input.source.is_small() || !input.header_sets.empty()) return true;
  constexpr std::string_view signs[] = {"assert", "FILE", "source_location", "include", "##"};
  return std::ranges::any_of(signs, [&](std::string_view sign) { return any_contains(texts, sign); });
}

}  // namespace kcache::core
