#include "common/tools/validation.hpp"

#include <algorithm>

#include "common/base/text.hpp"

namespace kcache::core {
namespace {

Result<> check_texts(const Request& request) {
  const Tool& tool = *request.tool;
  if (has_nul(request.name)) return nul_byte_in("the program name", tool);
  if (std::ranges::any_of(request.options, has_nul)) return nul_byte_in("an option", tool);
  if (std::ranges::any_of(request.name_expressions, has_nul)) return nul_byte_in("a name expression", tool);
  if (has_nul(request.working_directory) || has_nul(request.pwd))
    return nul_byte_in("the working directory", tool);
  if (const auto driver = canonical_driver(request.driver); !driver) return driver.error();
  return {};
}

Result<> check_one_arch_is_given(const Request& request) {
  const std::vector<ArchOption> options = request.tool->arch_options(request.options);
  if (request.arch.empty() && options.empty()) return Error::invalid("no architecture is given");
  for (const ArchOption& option : options) {
    if (request.arch.empty() || canonical_arch(request.arch) == option.arch) continue;
    return Error::invalid("the architecture is given as " + in_quotes(request.arch) + ", and as " +
                          in_quotes(option.arch) + " in an option");
  }
  return {};
}

}  // namespace

Result<> validate(const Request& request) {
  if (auto texts = check_texts(request); !texts) return texts;
  if (request.adds_toolkit) return {};
  if (auto input = request.tool->check_input(request); !input) return input;
  return check_one_arch_is_given(request);
}

Result<> validate_without_input(const Request& request) {
  if (auto texts = check_texts(request); !texts) return texts;
  return check_one_arch_is_given(request);
}

Error nul_byte_in(std::string_view part, const Tool& tool) {
  return Error::invalid(std::string(part) + " has a NUL byte, where " + tool.name() + " would stop reading");
}

bool has_arch_option(const Request& request) {
  return !request.tool->arch_options(request.options).empty();
}

Result<> check_known_arch(const Request& request, const CompilerInfo& compiler) {
  if (request.arch.empty() || request.arch == default_arch || compiler.architectures.empty()) return {};
  return compiler.check_arch(request.arch);
}

}  // namespace kcache::core
