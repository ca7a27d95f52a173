#include "daemon/cache/output_difference.hpp"

#include <algorithm>
#include <functional>

#include "common/base/text.hpp"
#include "common/binary/elf_file.hpp"
#include "common/request/file_set.hpp"

namespace kcache::core {
namespace {

// In every run, a compiler puts another number after one of these texts.
struct VaryingNumber {
  std::string_view before;
  std::string_view digits;
};

constexpr VaryingNumber varying_numbers[] = {
    // nvcc names its temporary files for its process id, and an object has one of them as a symbol.
    {"tmpxft_", "0123456789abcdef_"},
    // ptxas prints this under -v.
    {"Compile time = ", "0123456789."},
};

std::string without(const VaryingNumber& number, std::string_view text) {
  std::string kept;
  for (size_t at = 0; (at = position_of(text, number.before)) != std::string_view::npos;) {
    at += number.before.size();
    kept += text.substr(0, at);
    text.remove_prefix(std::min(text.find_first_not_of(number.digits, at), text.size()));
  }
  return kept.append(text);
}

std::string without_varying_numbers(std::string_view text) {
  std::string kept(text);
  for (const VaryingNumber& number : varying_numbers) kept = without(number, kept);
  return kept;
}

// If a source defines nothing that has external linkage, its internal symbols are named for the compiler's
// process id. That also changes the lengths in their mangled names.
bool has_internal_name(std::string_view text) {
  return contains(text, "_INTERNAL_") || contains(text, "_GLOBAL__N_");
}

std::string without_internal_names(std::string_view text) {
  std::string kept;
  while (!text.empty()) {
    const auto* end =
        std::ranges::find_if(text, [](char letter) { return !is_letter_or_digit(letter) && letter != '_'; });
    const std::string_view word =
        text.substr(0, std::max<size_t>(static_cast<size_t>(end - text.begin()), 1));
    kept += has_internal_name(word) ? "internal" : word;
    text.remove_prefix(word.size());
  }
  return kept;
}

// Returns what stays the same whenever a compiler is given the same input.
std::string steady_part(std::string_view text) {
  if (!has_internal_name(text)) return without_varying_numbers(text);
  const auto elf = ElfFile::read(text);
  // The debug sections at the end of PTX spell each name as a list of numbers.
  if (!elf)
    return without_internal_names(
        without_varying_numbers(text.substr(0, position_of(text, ".section\t.debug"))));
  // A name of another length moves all that follows it, so the sections that list names are left out.
  std::string kept;
  for (const ElfFile::Section& section : elf->sections) {
    const auto is_named = [&](std::string_view part) { return contains(section.name, part); };
    if (is_named("strtab") || is_named("symtab") || is_named("debug")) continue;
    kept.append(section.name).append(1, '\0').append(section.bytes).append(1, '\0');
  }
  return without_internal_names(without_varying_numbers(kept));
}

bool differ(std::string_view one, std::string_view other) {
  return one != other && steady_part(one) != steady_part(other);
}

std::string file_difference(std::string_view one_set, std::string_view other_set) {
  auto one = read_file_set(one_set);
  auto other = read_file_set(other_set);
  if (!one || !other) return "the list of files";
  std::ranges::sort(*one, {}, &NamedFile::name);
  std::ranges::sort(*other, {}, &NamedFile::name);
  if (!std::ranges::equal(*one, *other, {}, &NamedFile::name, &NamedFile::name)) return "the list of files";
  for (size_t index = 0; index < one->size(); ++index) {
    if (differ((*one)[index].content, (*other)[index].content))
      return "the file " + in_quotes((*one)[index].name);
  }
  return "";
}

}  // namespace

std::string output_difference(const CompileOutput& one, const CompileOutput& other) {
  if (one.status != other.status) return "the status";
  // LTO-IR, OptiX-IR and Tile IR may have internal names too, but in a form that cannot be read.
  if (differ(one.cubin, other.cubin)) return "the cubin";
  if (differ(one.ptx, other.ptx)) return "the PTX";
  if (differ(one.log, other.log)) return "the log";
  if (!std::ranges::equal(one.lowered_names, other.lowered_names, std::not_fn(differ)))
    return "the lowered names";
  return file_difference(one.files, other.files);
}

}  // namespace kcache::core
