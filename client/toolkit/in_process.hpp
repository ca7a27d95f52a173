#pragma once

#include "client/toolkit/own_toolkit.hpp"
#include "common/request/compiled.hpp"

namespace kcache::core {

// Compiles or links a valid request in this process, as a daemon would have. `bypass` is the reason why no
// daemon did.
Result<Compiled> compile_in_process(Request request, const Error& bypass);

// Loads the toolkit and calls `use` with its compiler. Returns false if the toolkit cannot be loaded, and
// otherwise what `use` returns, as WithCompiler requires.
bool with_own_compiler(const OwnToolkit& toolkit, const std::function<bool(const Compiler&)>& use);

}  // namespace kcache::core
