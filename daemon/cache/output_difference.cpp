#include "daemon/cache/output_difference.hpp"

#include <algorithm>
#include <functional>

#include "common/base/text.hpp"
#include "common/binary/elf_file.hpp"
#include "common/binary/fatbin_members.hpp"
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
struct WordsApart {
  std::string internal_names;
  std::string rest;
};

WordsApart set_internal_names_apart(std::string_view text) {
  WordsApart words;
  while (!text.empty()) {
    const auto* end =
        std::ranges::find_if(text, [](char letter) { return !is_letter_or_digit(letter) && letter != '_'; });
    const std::string_view word =
        text.substr(0, std::max<size_t>(static_cast<size_t>(end - text.begin()), 1));
    // The last of these is for relocatable code, and has the module id even if nothing else does.
    const bool is_internal = contains(word, "_INTERNAL_") || contains(word, "_GLOBAL__N_") ||
                             word.starts_with("__cudaRegisterLinkedBinary_");
    if (is_internal) words.internal_names += word;
    words.rest += is_internal ? "internal" : word;
    text.remove_prefix(word.size());
  }
  return words;
}

// Sections that overlap could otherwise add up to far more than the file.
std::optional<ElfFile> read_modest_elf(std::string_view bytes) {
  auto elf = ElfFile::read(bytes);
  if (!elf) return std::nullopt;
  size_t total = 0;
  for (const ElfFile::Section& section : elf->sections) total += section.name.size() + section.bytes.size();
  if (total > 4 * bytes.size()) elf.reset();
  return elf;
}

// Returns what stays the same in a text, a cubin or the host's part of an object. `is_renamed` says that the
// two runs have other internal names.
std::string steady_code(std::string_view text, bool is_renamed) {
  std::string kept;
  if (const auto elf = read_modest_elf(text)) {
    // The order of the strings in debug information follows the names of nvcc's temporary files.
    const bool debug_varies = is_renamed || std::ranges::any_of(elf->sections, [](const auto& section) {
                                return contains(section.name, "debug") && contains(section.bytes, "tmpxft_");
                              });
    kept = std::to_string(elf->flags);
    for (const ElfFile::Section& section : elf->sections) {
      const auto is_named = [&](std::string_view part) { return contains(section.name, part); };
      // A name of another length moves all that follows it, so the sections that list names are left out.
      if (is_renamed && (is_named("strtab") || is_named("symtab"))) continue;
      if (debug_varies && (is_named("debug") || is_named("build-id"))) continue;
      kept.append(section.name).append(1, '\0').append(section.bytes).append(1, '\0');
    }
  } else {
    // The debug sections at the end of PTX spell each name as a list of numbers.
    kept = text.substr(0, is_renamed ? position_of(text, ".section\t.debug") : text.size());
  }
  kept = without_varying_numbers(kept);
  return is_renamed ? set_internal_names_apart(kept).rest : kept;
}

// Returns what stays the same whenever a compiler is given the same input.
std::string steady_part(std::string_view text, bool is_renamed) {
  std::vector<FatbinMember> members = fatbin_members(text);
  const auto elf = read_modest_elf(text);
  std::string instructions;
  for (const ElfFile::Section& section : elf ? elf->sections : std::vector<ElfFile::Section>()) {
    std::ranges::copy(fatbin_members(section.bytes), std::back_inserter(members));
    if (!elf->is_linked && section.name.starts_with(".text")) instructions += section.bytes;
  }
  // Device code with debug information names nvcc's temporary files.
  const auto varies = [&](const FatbinMember& member) { return is_renamed || member.has_debug_information; };
  if (std::ranges::none_of(members, varies)) return steady_code(text, is_renamed);
  // The device code then varies in size, and moves all that the host's part has addresses of.
  std::string kept = std::move(instructions);
  for (const FatbinMember& member : members) {
    if (!member.is_compressed || !varies(member)) kept += steady_code(member.bytes, is_renamed);
  }
  return kept;
}

bool differ(std::string_view one, std::string_view other) {
  if (one == other) return false;
  const bool is_renamed =
      set_internal_names_apart(one).internal_names != set_internal_names_apart(other).internal_names;
  return steady_part(one, is_renamed) != steady_part(other, is_renamed);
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
