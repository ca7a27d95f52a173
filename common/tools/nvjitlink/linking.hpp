#pragma once

#include <functional>
#include <variant>

#include "common/request/compiled.hpp"
#include "common/tools/nvjitlink/nvjitlink_tool.hpp"

namespace kcache::core {

// A part of a link is either a source, which is compiled to LTO-IR first, or code that is linked as it is.
using LinkPart = std::variant<Request, LinkInput>;

// Runs the requests, and returns their results in the same order.
using CompileAll = std::function<std::vector<Result<Compiled>>(std::vector<Request>&)>;

// Compiles the sources and links all parts. A source uses the link's architecture and toolkit unless it names
// its own. Adds -lto if there is LTO-IR. If a source does not compile, its result is returned.
//
// The sources' name expressions are added to `link`, and their lowered names and logs to the result.
Result<Compiled> link_parts(Request& link, std::vector<LinkPart> parts, const CompileAll& compile_all);

struct LinkJob {
  Request link;
  std::vector<LinkPart> parts;
};

// Does what link_parts() does for each job, in two calls of `compile_all`: one for the sources of all jobs,
// and one for the links.
std::vector<Result<Compiled>> link_all(std::vector<LinkJob>& jobs, const CompileAll& compile_all);

}  // namespace kcache::core
