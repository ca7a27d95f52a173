#pragma once

#include <string>
#include <vector>

#include "common/base/text.hpp"

// S3 and STS answer in XML. All that kcache needs are a few elements without attributes, whose text is never
// escaped, so no parser is exposed to a server that is not trusted.
namespace kcache::core {

inline std::vector<std::string> elements_of(std::string_view xml, const std::string& name) {
  const std::string opening = "<" + name + ">";
  std::vector<std::string> texts;
  for (size_t at = xml.find(opening); at != std::string_view::npos; at = xml.find(opening)) {
    xml.remove_prefix(at + opening.size());
    texts.emplace_back(trimmed(xml.substr(0, xml.find('<'))));
  }
  return texts;
}

// Returns an empty string if there is no such element.
inline std::string element_of(std::string_view xml, const std::string& name) {
  const auto texts = elements_of(xml, name);
  return texts.empty() ? "" : texts.front();
}

// Returns a text such as "403 AccessDenied". The rest of an error is left out, as it may repeat credentials.
inline std::string status_text(long status, std::string_view xml) {
  constexpr size_t longest_code = 48;
  const std::string code = element_of(xml, "Code").substr(0, longest_code);
  return std::to_string(status) + (code.empty() ? "" : " " + code);
}

}  // namespace kcache::core
