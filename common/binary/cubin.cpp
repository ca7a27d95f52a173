#include "common/binary/cubin.hpp"

#include <cxxabi.h>
#include <elf.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <set>

#include "common/binary/elf_file.hpp"

namespace kcache::core {
namespace {

// NVIDIA does not document this format. The tests compare what is read here with ptxas's own report.

// This bit of a symbol's st_other marks a kernel.
constexpr uint8_t entry_point = 0x10;
// From sm_90 on, the shared memory section of a linked kernel includes this much that is not its own.
constexpr uint64_t reserved_shared_bytes = 1024;

enum Attribute : uint8_t {
  max_threads = 0x05,
  frame_size = 0x11,
  stack_size = 0x12,
  parameter_size = 0x19,
  register_count = 0x2f,
  annotations = 0x55,
};

// Returns the 32-bit word with this index, or zero past the end.
uint32_t word(std::string_view bytes, uint64_t index) {
  uint32_t value = 0;
  if (index < bytes.size() / sizeof value)
    std::memcpy(&value, bytes.data() + index * sizeof value, sizeof value);
  return value;
}

// An attribute is a format byte, its kind, and 16 bits that are its value or, in format 4, its length.
template <typename Visit>
void for_each_attribute(std::string_view section, Visit visit) {
  constexpr size_t head_bytes = 4;
  constexpr uint32_t format_with_payload = 4;
  while (section.size() >= head_bytes) {
    const uint32_t head = word(section, 0);
    const uint32_t format = head & 0xff;
    const auto kind = static_cast<uint8_t>(head >> 8);
    const uint32_t value = head >> 16;
    const std::string_view payload = section.substr(head_bytes, format == format_with_payload ? value : 0);
    visit(kind, value, payload);
    section.remove_prefix(head_bytes + payload.size());
  }
}

// An annotation is two words: its kind and the offset of an instruction. Kind 1 marks an instruction that
// spills. The opcode is the low 12 bits of that instruction, and bits 9 to 11 of its third word select the
// width.
void count_spills(std::string_view marks, std::string_view code, KernelFigures& kernel) {
  constexpr uint32_t spill_annotation = 1;
  constexpr uint32_t store_local = 0x387;
  constexpr uint32_t load_local = 0x983;
  constexpr uint64_t widths[] = {1, 1, 2, 2, 4, 8, 16, 16};
  for (uint64_t mark = 0; word(marks, mark) == spill_annotation; mark += 2) {
    const uint64_t instruction = word(marks, mark + 1) / sizeof(uint32_t);
    const uint32_t opcode = word(code, instruction) & 0xfff;
    const uint64_t width = widths[(word(code, instruction + 2) >> 9) & 7];
    if (opcode == store_local) kernel.spill_store_bytes += width;
    if (opcode == load_local) kernel.spill_load_bytes += width;
  }
}

// Returns the separately compiled functions that `caller` calls, at any depth. `calls` maps the symbol of a
// caller to those of its callees. Each call that is followed takes one from `budget`, which bounds the work
// on a malformed file.
std::set<uint32_t> callees_of(uint32_t caller, const std::multimap<uint32_t, uint32_t>& calls,
                              uint64_t& budget) {
  std::set<uint32_t> reached{caller};
  std::vector<uint32_t> next{caller};
  while (!next.empty()) {
    const auto [first, last] = calls.equal_range(next.back());
    next.pop_back();
    for (auto call = first; call != last && budget > 0; ++call) {
      --budget;
      const bool is_new = reached.insert(call->second).second;
      if (is_new) next.push_back(call->second);
    }
  }
  reached.erase(caller);
  return reached;
}

// Reads the call graph, which is pairs of symbols: a caller and a callee. Each table of the section begins
// with a pair of zero and the table's negative number. The calls are the first table.
std::multimap<uint32_t, uint32_t> read_calls(std::string_view graph) {
  std::multimap<uint32_t, uint32_t> calls;
  for (uint64_t at = 2; word(graph, at) != 0; at += 2) calls.emplace(word(graph, at), word(graph, at + 1));
  return calls;
}

// Reads the attributes of the whole file. The payload of each is a kernel's symbol and a value.
void read_registers_and_stacks(std::string_view attributes, std::map<uint64_t, KernelFigures>& by_symbol) {
  constexpr uint32_t stack_size_if_recursive = UINT32_MAX;
  for_each_attribute(attributes, [&](uint8_t kind, uint32_t /*value*/, std::string_view payload) {
    const auto found = by_symbol.find(word(payload, 0));
    const uint32_t value = word(payload, 1);
    if (found == by_symbol.end() || value == stack_size_if_recursive) return;
    KernelFigures& kernel = found->second;
    if (kind == register_count) kernel.registers = value;
    if (kind == frame_size || kind == stack_size)
      kernel.local_bytes = std::max<uint64_t>(kernel.local_bytes, value);
  });
}

// The architecture is the low byte of the ELF flags. From ABI version 8 on, it is the second byte.
int arch_of_cubin(const ElfFile& file) {
  const uint32_t shifted = file.abi_version >= 8 ? file.flags >> 8 : file.flags;
  return static_cast<int>(shifted & 0xff);
}

}  // namespace

std::optional<CubinFigures> read_cubin(std::string_view bytes) {
  const auto file = ElfFile::read(bytes);
  if (!file || !file->is_for_gpu) return std::nullopt;
  std::map<std::string_view, ElfFile::Section> sections;
  for (const ElfFile::Section& section : file->sections) sections[section.name] = section;
  const auto section = [&](const std::string& name) {
    const auto found = sections.find(name);
    return found != sections.end() ? found->second : ElfFile::Section();
  };

  CubinFigures cubin{arch_of_cubin(*file), {}};
  std::map<uint64_t, KernelFigures> by_symbol;
  // The bytes that are read are counted, because names that overlap in a malformed file could add up to far
  // more than its size.
  uint64_t work = 0;
  for (uint64_t index = 0; index < file->symbols.size(); ++index) {
    const ElfFile::Symbol& symbol = file->symbols[index];
    if (symbol.type != STT_FUNC || (symbol.other & entry_point) == 0) continue;
    KernelFigures& kernel = by_symbol[index];
    kernel.name = symbol.name;
    kernel.constant_bytes = section(".nv.constant3").size;
    kernel.shared_bytes = section(".nv.shared." + kernel.name).size;
    if (cubin.arch >= 90 && file->is_linked)
      kernel.shared_bytes -= std::min(kernel.shared_bytes, reserved_shared_bytes);
    const std::string_view attributes = section(".nv.info." + kernel.name).bytes;
    const std::string_view code = section(".text." + kernel.name).bytes;
    work += kernel.name.size() + attributes.size();
    if (work > bytes.size()) return std::nullopt;
    for_each_attribute(attributes, [&](uint8_t kind, uint32_t value, std::string_view payload) {
      if (kind == parameter_size) kernel.parameter_bytes = value;
      if (kind == max_threads) kernel.max_block_size = word(payload, 0) * word(payload, 1) * word(payload, 2);
      if (kind == annotations) count_spills(payload, code, kernel);
    });
  }
  read_registers_and_stacks(section(".nv.info").bytes, by_symbol);

  // A kernel's spills include those of the functions that it calls.
  const std::multimap<uint32_t, uint32_t> calls = read_calls(section(".nv.callgraph").bytes);
  uint64_t budget = bytes.size();
  for (auto& [symbol, figures] : by_symbol) {
    KernelFigures& kernel = figures;
    for (const uint32_t callee : callees_of(static_cast<uint32_t>(symbol), calls, budget)) {
      if (callee >= file->symbols.size() || budget == 0) continue;
      const std::string name(file->symbols[callee].name);
      const std::string_view attributes = section(".nv.info." + name).bytes;
      budget -= std::min<uint64_t>(budget, name.size() + attributes.size());
      for_each_attribute(attributes, [&](uint8_t kind, uint32_t /*value*/, std::string_view payload) {
        if (kind == annotations) count_spills(payload, section(".text." + name).bytes, kernel);
      });
    }
  }
  for (auto& [symbol, kernel] : by_symbol) cubin.kernels.push_back(std::move(kernel));
  std::sort(cubin.kernels.begin(), cubin.kernels.end(),
            [](const auto& one, const auto& other) { return one.name < other.name; });
  return cubin;
}

std::string demangled(const std::string& symbol) {
  if (!symbol.starts_with("_Z")) return symbol;
  const std::unique_ptr<char, decltype(&std::free)> text(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
  const std::string name = text ? text.get() : symbol;
  constexpr std::string_view returns = "void ";
  return name.starts_with(returns) ? name.substr(returns.size()) : name;
}

}  // namespace kcache::core
