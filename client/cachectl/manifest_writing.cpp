#include <map>
#include <set>

#include "client/cachectl/manifest.hpp"
#include "common/nvrtc_options.hpp"
#include "common/text.hpp"
#include "common/toml_document.hpp"

namespace kcache::core {
namespace {

std::string value(std::string_view bytes) {
  const bool is_text = printable(bytes, "\n\r\t\f\v") == bytes;
  return is_text ? toml_string(bytes) : "{hex = \"" + to_hex(bytes) + "\"}";
}

std::string line(const std::string& key, const std::string& text) {
  return text.empty() ? "" : key + " = " + value(text) + "\n";
}

template <typename Strings>
std::string list(const std::string& key, const Strings& texts) {
  std::string joined;
  for (const std::string& text : texts) joined += (joined.empty() ? "" : ", ") + value(text);
  return texts.empty() ? "" : key + " = [" + joined + "]\n";
}

// A kernel's architecture is taken out of its options, so that it can be warmed for others.
void move_arch(RecordedRequest& request) {
  std::vector<NvrtcOption> named = scan_options(request.options);
  std::erase_if(named, [](const NvrtcOption& option) { return option.kind != OptionKind::architecture; });
  if (request.is_link || named.size() != 1) return;
  request.arch = named[0].value;
  const auto first = request.options.begin() + static_cast<ptrdiff_t>(named[0].first);
  request.options.erase(first, first + static_cast<ptrdiff_t>(named[0].count));
}

std::string item_text(RecordedRequest request, const std::vector<std::string>& sets) {
  move_arch(request);
  std::string text = request.is_link ? "\n[[link]]\n" : "\n[[kernel]]\n";
  text += line("name", request.name) +
          list("archs", std::vector(request.arch.empty() ? 0 : 1, request.arch)) +
          list("options", request.options) + list("name_expressions", request.name_expressions) +
          list("header_sets", sets) + line("toolkit", request.toolkit) + line("directory", request.directory);
  if (!request.is_link && request.paths != PathMode::automatic)
    text += line("paths", request.paths == PathMode::exact ? "exact" : "portable");
  if (request.fails) text += "fails = true\n";
  if (!request.is_link) return text + "source = " + value(request.source) + "\n";
  for (const LinkInput& input : request.inputs) {
    text += "[[link.inputs]]\n" + (input.name_is_empty ? "name = \"\"\n" : line("name", input.name)) +
            "type = " + std::to_string(static_cast<uint32_t>(input.type)) + "\n" +
            line("data", input.content.text);
  }
  return text;
}

}  // namespace

std::string manifest_text(const std::vector<RecordedRequest>& requests) {
  std::set<std::string> drivers;
  std::map<std::string, std::string> sets;
  std::set<std::string> items;
  for (const RecordedRequest& request : requests) {
    // With no driver here, warming has to be told which ones to compile for.
    if (!request.driver.empty()) drivers.insert(request.driver);
    std::vector<std::string> names;
    for (const std::vector<Header>& headers : request.header_sets) {
      const std::string& name = names.emplace_back(HeaderSet::of(headers)->digest.hex().substr(0, 16));
      const auto [set, is_new] = sets.try_emplace(name);
      for (const Header& header : is_new ? headers : std::vector<Header>()) {
        set->second +=
            "\n[[header_sets." + name + "]]\nname = " + value(header.name) + "\n" + line("text", header.text);
      }
    }
    items.insert(item_text(request, names));
  }
  std::string text =
      "# For \"cachectl warm\". It holds the sources that a run compiled.\n" + list("drivers", drivers);
  for (const std::string& item : items) text += item;
  for (const auto& [name, set] : sets) text += set;
  return text;
}

}  // namespace kcache::core
