#include <map>
#include <set>

#include "client/cachectl/manifest/manifest.hpp"
#include "common/base/text.hpp"
#include "common/toml/toml_document.hpp"
#include "common/tools/nvrtc/nvrtc_tool.hpp"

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

// Maps the name by which kernels refer to a set of in-memory headers to the set's TOML text.
using HeaderSetTexts = std::map<std::string, std::string>;

// A kernel's architecture is taken out of its options, so that it can be warmed for others.
void move_arch(Request& request) {
  const std::vector<ArchOption> named = request.tool->arch_options(request.options);
  if (named.size() != 1) return;
  request.arch = named[0].arch;
  const auto first = request.options.begin() + static_cast<ptrdiff_t>(named[0].first);
  request.options.erase(first, first + static_cast<ptrdiff_t>(named[0].count));
}

// Adds the set's text unless it is already there. Returns the set's name, which is the start of its digest.
std::string add_header_set(const HeaderSet& set, HeaderSetTexts& texts) {
  constexpr size_t name_digits = 16;
  std::string name = set.digest.hex().substr(0, name_digits);
  const auto [text, is_new] = texts.try_emplace(name);
  if (!is_new) return name;
  for (const Header& header : set.headers) {
    text->second +=
        "\n[[header_sets." + name + "]]\nname = " + value(header.name) + "\n" + line("text", header.text);
  }
  return name;
}

std::string shared_keys(const Request& request, const std::vector<std::string>& header_sets) {
  std::string text = line("name", request.name);
  if (!request.arch.empty()) text += list("archs", std::vector{request.arch});
  text += list("options", request.options) + list("name_expressions", request.name_expressions);
  return text + list("header_sets", header_sets) + line("toolkit", request.toolkit_place) +
         line("directory", request.working_directory);
}

std::string kernel_text(const RecordedRequest& recorded, HeaderSetTexts& header_sets) {
  Request request = recorded.request;
  move_arch(request);
  std::vector<std::string> names;
  for (const auto& set : nvrtc_input(request).header_sets) names.push_back(add_header_set(*set, header_sets));
  std::string text = "\n[[kernel]]\n" + shared_keys(request, names);
  if (request.paths != PathMode::automatic)
    text += line("paths", request.paths == PathMode::exact ? "exact" : "portable");
  if (recorded.fails) text += "fails = true\n";
  if (recorded.only_used_headers) text += "only_used_headers = true\n";
  return text + "source = " + value(nvrtc_input(request).source.text) + "\n";
}

std::string link_text(const RecordedRequest& recorded, HeaderSetTexts& /*header_sets*/) {
  std::string text = "\n[[link]]\n" + shared_keys(recorded.request, {});
  if (recorded.fails) text += "fails = true\n";
  for (const LinkInput& input : link_inputs(recorded.request)) {
    text += "[[link.inputs]]\n";
    text += input.name_is_empty ? "name = \"\"\n" : line("name", input.name);
    text += "type = " + std::to_string(static_cast<uint32_t>(input.type)) + "\n" +
            line("data", input.content.text);
  }
  return text;
}

}  // namespace

std::string manifest_text(const std::vector<RecordedRequest>& requests) {
  // A manifest has one kind of table for each of these tools. The requests of any other are left out.
  const std::map<const Tool*, decltype(&kernel_text)> writers{{&nvrtc_tool(), kernel_text},
                                                              {&nvjitlink_tool(), link_text}};
  std::set<std::string> drivers;
  HeaderSetTexts header_sets;
  std::set<std::string> items;
  for (const RecordedRequest& recorded : requests) {
    const auto writer = writers.find(recorded.request.tool);
    if (writer == writers.end()) continue;
    items.insert(writer->second(recorded, header_sets));
    // A run without a driver records none, so "cachectl warm" has to be told which drivers to compile for.
    if (!recorded.request.driver.empty()) drivers.insert(recorded.request.driver);
  }
  std::string text =
      "# For \"cachectl warm\". It holds the sources that a run compiled.\n" + list("drivers", drivers);
  for (const std::string& item : items) text += item;
  for (const auto& [name, set] : header_sets) text += set;
  return text;
}

}  // namespace kcache::core
