#pragma once

#include "common/request/compile_output.hpp"

namespace kcache::core {

// Holds what lets a person recognise an entry. A store that lacks an entry's label makes it from the
// entry's output when it is first asked for.
struct EntryLabel {
  // These are sorted. They have their namespaces, but no template arguments and no parameters.
  std::vector<std::string> kernels;
  std::string toolkit_version;

  void fields(auto& archive) { archive(kernels, toolkit_version); }
};

// The guess, if there is one, stands in for the kernels of an output that has none.
EntryLabel label_of(const CompileOutput& output, std::string_view guessed_kernel = {});

// Returns "cub::Reduce" for the symbol of cub::Reduce<float>(float*). Any symbol that it cannot read stays as
// it is. A full demangler is not used, because a short symbol of a user's choice can make one write
// gigabytes.
std::string short_kernel_name(std::string_view symbol);

}  // namespace kcache::core
