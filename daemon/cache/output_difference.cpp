#include "daemon/cache/output_difference.hpp"

#include <algorithm>
#include <functional>

#include "common/base/text.hpp"
#include "common/binary/elf_file.hpp"
#include "common/binary/fatbin_members.hpp"
#include "common/request/file_set.hpp"

namespace kcache::core {
namespace {

// What follows `before` varies by itself, up to a NUL or one of `ends`.
struct VaryingText {
  std::string_view before;
  std::string_view ends;
};

constexpr VaryingText varying_texts[] = {
    // nvcc names its temporary files for its process id, and an object has one of them as a symbol.
    {"tmpxft_", "-. \n"},
    // ptxas prints this under -v.
    {"Compile time = ", " \n"},
    // These say where a source lay, in MLIR, in LLVM's IR and in PTX. The debug sections come last in PTX.
    {" loc(\"", "\"\n"},
    {"!DIFile(", "\n"},
    {"\t.file\t", "\n"},
    {"\t.loc\t", "\n"},
    {".section\t.debug", ""},
};

std::string without(const VaryingText& varying, std::string_view text) {
  const std::string ends = std::string(varying.ends) + '\0';
  std::string kept;
  for (size_t at = 0; (at = position_of(text, varying.before)) != std::string_view::npos;) {
    at += varying.before.size();
    kept += text.substr(0, at);
    text.remove_prefix(std::min(text.find_first_of(ends, at), text.size()));
  }
  return kept.append(text);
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
  if (total > 4 * bytes.size()) return std::nullopt;
  return elf;
}

// Returns what stays the same in a text, a cubin or the host's part of an object. `is_renamed` says that the
// two runs have other internal names.
std::string steady_code(std::string_view text, bool is_renamed) {
  const auto elf = read_modest_elf(text);
  std::string kept = elf ? std::to_string(elf->flags) : std::string(text);
  for (const ElfFile::Section& section : elf ? elf->sections : std::vector<ElfFile::Section>()) {
    const auto is_named = [&](std::string_view part) { return contains(section.name, part); };
    // A name of another length moves all that follows it, so the sections that list names are left out.
    if (is_renamed && (is_named("strtab") || is_named("symtab"))) continue;
    // Debug information has the paths and times of sources, and the names of nvcc's temporary files.
    const bool is_debug = is_named("debug_") && !is_named(".text.");
    if (is_debug || is_named(".build-id")) continue;
    kept.append(section.name).append(1, '\0').append(section.bytes).append(1, '\0');
  }
  for (const VaryingText& varying : varying_texts) kept = without(varying, kept);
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
    // The supplier says by this name that equal compiles give other bytes.
    if (std::string_view((*one)[index].name).ends_with(".varying")) continue;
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
