#include "daemon/store/entry_label.hpp"

#include <charconv>
#include <set>

#include "common/base/units.hpp"
#include "common/request/kernel_symbols.hpp"

namespace kcache::core {
namespace {

constexpr size_t max_kernel_name_bytes = 256;
constexpr size_t max_label_bytes = 16 * kibibyte;

}  // namespace

// In the Itanium ABI, "_Z" is followed by one name, or by "N" and several. Each name has its length in front,
// and an "L" before that if it is static.
std::string short_kernel_name(std::string_view symbol) {
  if (!symbol.starts_with("_Z")) return std::string(symbol);
  const bool is_nested = symbol.starts_with("_ZN");
  std::string_view rest = symbol.substr(is_nested ? 3 : 2);
  std::string name;
  do {
    if (rest.starts_with('L')) rest.remove_prefix(1);
    size_t length = 0;
    const char* const start = std::from_chars(rest.data(), rest.data() + rest.size(), length).ptr;
    rest.remove_prefix(static_cast<size_t>(start - rest.data()));
    if (length == 0 || length > rest.size()) break;
    const std::string_view part = rest.substr(0, length);
    rest.remove_prefix(length);
    // The compiler makes up these namespaces, and puts the program's file name into them.
    if (part.starts_with("_GLOBAL__N") || part.starts_with("_INTERNAL_")) continue;
    name.append(name.empty() ? "" : "::").append(part);
  } while (is_nested);
  return name.empty() ? std::string(symbol) : name;
}

EntryLabel label_of(const CompileOutput& output, std::string_view guessed_kernel) {
  std::set<std::string> names;
  size_t bytes = 0;
  for (const std::string& symbol : symbols_to_show(output)) {
    const auto [name, is_new] = names.insert(short_kernel_name(symbol).substr(0, max_kernel_name_bytes));
    if (is_new) bytes += name->size() + sizeof(uint64_t);
    if (bytes > max_label_bytes) break;
  }
  if (names.empty() && !guessed_kernel.empty())
    names.emplace(guessed_kernel.substr(0, max_kernel_name_bytes));
  return {{names.begin(), names.end()}, output.toolkit_version};
}

}  // namespace kcache::core
