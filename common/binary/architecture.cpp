#include "common/binary/architecture.hpp"

#include <algorithm>

#include "common/base/text.hpp"

namespace kcache::core {
namespace {

bool remove_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

// Returns the known architectures with their suffixes: "90", "90a" and so on. NVRTC lists only the plain
// numbers. The suffix "a" exists from sm_90 on, and "f" from sm_100 and CUDA 12.9 on.
std::vector<std::string> variants(const CompilerInfo& info) {
  const bool has_families = std::pair(info.major, info.minor) >= std::pair(12, 9);
  std::vector<std::string> names;
  for (const int number : info.architectures) {
    names.push_back(std::to_string(number));
    if (number >= 90) names.push_back(std::to_string(number) + "a");
    if (number >= 100 && has_families) names.push_back(std::to_string(number) + "f");
  }
  return names;
}

}  // namespace

std::optional<std::string> canonical_arch(std::string_view text) {
  const std::string lower = lower_case(trimmed(text));
  std::string_view rest = lower;
  const bool is_virtual = remove_prefix(rest, "compute");
  const bool is_real = !is_virtual && remove_prefix(rest, "sm");
  if (is_virtual || is_real) remove_prefix(rest, "_");
  std::string number(rest);
  std::string suffix;
  if (number.ends_with('a') || number.ends_with('f')) {
    suffix = number.back();
    number.pop_back();
  }
  // A compute capability such as "9.0" loses its dot.
  if (number.size() >= 3 && number[number.size() - 2] == '.') number.erase(number.size() - 2, 1);
  if (!all_digits(number) || number.size() < 2 || number.size() > 4) return std::nullopt;
  return (is_virtual ? "compute_" : "sm_") + number + suffix;
}

std::string CompilerInfo::version() const {
  return std::to_string(major) + "." + std::to_string(minor);
}

Result<> CompilerInfo::check_arch(std::string_view arch) const {
  // Every hit runs this check, and most requests have the plain form "sm_90", so that is tried first.
  const bool is_plain = arch.starts_with("sm_") && all_digits(arch.substr(3)) && arch[3] != '0';
  if (is_plain && std::count(architectures.begin(), architectures.end(), arch_number(arch)) > 0) return {};

  const std::vector<std::string> known = variants(*this);
  const auto canonical = canonical_arch(arch);
  if (canonical && std::count(known.begin(), known.end(), canonical->substr(canonical->find('_') + 1)) > 0) {
    return {};
  }
  std::string message = "unknown architecture " + in_quotes(arch) + ". NVRTC " + version() + " knows ";
  for (const std::string& name : known) message += "sm_" + name + ", ";
  return Error::invalid(message + "and each of them as compute_ in place of sm_");
}

Result<std::string> canonical_driver(std::string_view text) {
  if (text.empty() || text == "none") return std::string("none");
  if (text == any_driver) return std::string(any_driver);
  const size_t dot = text.find('.');
  const std::string_view major = text.substr(0, dot);
  const std::string_view minor = dot == std::string_view::npos ? "0" : text.substr(dot + 1);
  if (all_digits(major) && all_digits(minor) && major.size() <= 2 && minor.size() <= 2) {
    return std::string(major).append(".").append(minor);
  }
  return Error::invalid(
      in_quotes(text) +
      " is not a driver version. Give the CUDA version that it supports, such as 13.0, or any");
}

int arch_number(std::string_view text) {
  const auto arch = canonical_arch(text);
  return arch ? std::stoi(arch->substr(arch->find('_') + 1)) : 0;
}

std::optional<std::string> CompilerInfo::ptx_arch_for(std::string_view arch) const {
  const int wanted = arch_number(arch);
  int newest = 0;
  for (const int known : architectures) {
    if (known <= wanted) newest = std::max(newest, known);
  }
  if (newest == 0 || newest == wanted) return std::nullopt;
  return "compute_" + std::to_string(newest);
}

std::string CompilerInfo::ptx_note(std::string_view arch) const {
  return "kcache: NVRTC " + version() + " does not know " + std::string(arch) + ", so this is PTX for " +
         ptx_arch_for(arch).value_or("") + ", which the driver compiles when it is loaded\n";
}

int version_number(std::string_view text) {
  const auto version = canonical_driver(text);
  if (!version || *version == "none" || *version == any_driver) return 0;
  const int major = std::stoi(*version);
  const int minor = std::stoi(version->substr(version->find('.') + 1));
  return 1000 * major + 10 * minor;
}

}  // namespace kcache::core
