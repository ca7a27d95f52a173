#pragma once

#include <functional>
#include <variant>

#include "client/compiled.hpp"

namespace kcache::core {

// A source, which is compiled to LTO-IR first, or code as it is.
using LinkPart = std::variant<Request, LinkInput>;

using CompileAll = std::function<std::vector<Result<Compiled>>(std::vector<Request>&)>;

// Makes the request ask for this output too, and adds the option that it takes.
void ask_for(Output output, Request& request);

// Compiles the sources, for the link's architecture and with its toolkit unless they name their
// own, and links. Adds -lto if there is LTO-IR. If a source does not compile, that is the result.
// `link` gains the sources' name expressions, and the result their lowered names and logs.
Result<Compiled> link_parts(Request& link, std::vector<LinkPart> parts, const CompileAll& compile_all);

}  // namespace kcache::core
