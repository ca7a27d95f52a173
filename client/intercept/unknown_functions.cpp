#include "client/intercept/unknown_functions.hpp"

#include <algorithm>
#include <set>

#include "client/preload/functions.h"
#include "client/process/fork_safety.hpp"
#include "client/toolkit/mapped_library.hpp"

namespace kcache::core {
namespace {

struct UnseenFunctions {
  std::set<std::string> symbols;
  // This is the process's count of loaded libraries when their imports were last read.
  uint64_t loads = 0;
};

ProcessWide<UnseenFunctions> unseen;

bool is_linked_to_a_compiler(const MappedLibrary& library) {
  return std::ranges::any_of(library.needed(), [](std::string_view name) {
    return name.starts_with("libnvrtc") || name.starts_with("libnvJitLink") || name.starts_with("libnvvm");
  });
}

// The preload library can export only the names that it knows, so an import of another goes straight to the
// real one.
void note_unknown_imports() {
  const uint64_t known_loads = unseen.lock()->loads;
  uint64_t loads = 0;
  std::set<std::string> symbols;
  visit_mapped_libraries([&](const MappedLibrary& library) {
    loads = library.loads;
    if (loads == known_loads) return true;
    if (!is_linked_to_a_compiler(library)) return false;
    replace_imports(library, [&](std::string_view name, void* now) {
      if (std::string symbol(name); function_kind(symbol.c_str()) == function_unknown)
        symbols.insert(std::move(symbol));
      return now;
    });
    return false;
  });
  const auto record = unseen.lock();
  record->symbols.merge(symbols);
  record->loads = loads;
}

}  // namespace

void note_private_function(std::string_view symbol) {
  unseen.lock()->symbols.emplace(symbol);
}

std::optional<std::string> unseen_function_of(std::string_view prefix) {
  note_unknown_imports();
  const auto bare = [](std::string_view name) { return name.substr(name.find_first_not_of('_')); };
  const auto record = unseen.lock();
  for (const std::string& symbol : record->symbols) {
    if (bare(symbol).starts_with(bare(prefix))) return symbol;
  }
  return std::nullopt;
}

}  // namespace kcache::core
