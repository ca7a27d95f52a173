#include <algorithm>
#include <filesystem>
#include <map>
#include <span>

#include "client/cachectl/manifest/manifest.hpp"
#include "client/cachectl/manifest/source_file.hpp"
#include "client/unused_headers/unused_headers.hpp"
#include "common/base/text.hpp"
#include "common/binary/architecture.hpp"
#include "common/toml/toml_document.hpp"
#include "common/tools/nvrtc/nvrtc_tool.hpp"

namespace kcache::core {
namespace {

using Kind = TomlValue::Kind;
using Strings = std::vector<std::string>;

// Turns a parsed TOML document into a Manifest. After an error it carries on with empty values, so that its
// methods need not check each step, and read() returns the first error.
class Reader {
 public:
  explicit Reader(std::string path)
      : path_(std::move(path)), folder_(std::filesystem::absolute(path_).parent_path()) {}

  Result<Manifest> read(const TomlValue& document) {
    const Table top = table(document, {"archs", "drivers", "header_sets", "kernel", "link"});
    Manifest manifest{archs(top), texts(top, "drivers"), {}};
    if (top.contains("drivers")) {
      for (const TomlValue& driver : top.at("drivers")->items) {
        if (driver.kind == Kind::number) fail(driver, R"(write a driver version in quotes, as in "12.10")");
      }
    }
    for (const std::string& driver : manifest.drivers) take(canonical_driver(driver), *top.at("drivers"));
    for (const TomlValue& set : items(top, "header_sets", Kind::table)) sets_[set.key] = headers(set);
    for (const TomlValue& value : items(top, "kernel", Kind::array)) manifest.items.push_back(kernel(value));
    for (const TomlValue& value : items(top, "link", Kind::array)) manifest.items.push_back(link(value));
    if (error_) return *error_;
    return manifest;
  }

 private:
  using Table = std::map<std::string, const TomlValue*>;

  void fail(const TomlValue& value, const std::string& message) {
    if (!error_) error_ = toml_error(path_, value, message);
  }

  template <typename T>
  T take(Result<T> result, const TomlValue& value) {
    if (result) return std::move(*result);
    fail(value, result.error().message);
    return T();
  }

  Table table(const TomlValue& value, const Strings& keys) {
    if (value.kind != Kind::table) fail(value, "a table is expected here");
    Table found;
    for (const TomlValue& item : value.items) {
      if (!error_ && std::count(keys.begin(), keys.end(), item.key) == 0)
        error_ = unknown_key(path_, item, keys);
      found[item.key] = &item;
    }
    return found;
  }

  std::span<const TomlValue> items(const Table& table, const std::string& key, Kind kind) {
    if (!table.contains(key)) return {};
    if (table.at(key)->kind != kind)
      fail(*table.at(key), kind == Kind::array ? key + " takes a list of tables, as after [[" + key + "]]"
                                               : key + " takes a table");
    return table.at(key)->items;
  }

  std::string text(const TomlValue& value) {
    if (value.kind == Kind::text || value.kind == Kind::number) return value.text;
    const bool is_hex = value.kind == Kind::table && value.items.size() == 1 && value.items[0].key == "hex";
    const auto bytes = is_hex ? from_hex(value.items[0].text) : std::nullopt;
    if (!bytes) fail(value, "a string is expected here");
    return bytes.value_or("");
  }

  std::string text(const Table& table, const std::string& key) {
    return table.contains(key) ? text(*table.at(key)) : "";
  }

  Strings texts(const Table& table, const std::string& key) {
    if (!table.contains(key)) return {};
    if (table.at(key)->kind != Kind::array) return {text(*table.at(key))};
    Strings all;
    for (const TomlValue& item : table.at(key)->items) all.push_back(text(item));
    return all;
  }

  Strings archs(const Table& table) {
    Strings all = texts(table, "archs");
    for (const std::string& arch : all) {
      if (!canonical_arch(arch) && arch != default_arch)
        fail(*table.at("archs"), in_quotes(arch) + " is not an architecture. Write it like sm_90");
    }
    return all;
  }

  std::shared_ptr<const HeaderSet> headers(const TomlValue& set) {
    if (set.kind != Kind::array) fail(set, "a header set is a list of tables");
    std::vector<Header> all;
    for (const TomlValue& value : set.items) {
      const Table header = table(value, {"name", "text", "file"});
      if (!header.contains("name")) fail(value, "a header needs a name");
      std::string name = text(header, "name");
      std::string content = header.contains("file") ? take(read_source(folder_ / text(header, "file")), value)
                                                    : text(header, "text");
      all.push_back({std::move(name), std::move(content)});
    }
    return HeaderSet::of(std::move(all));
  }

  bool flag(const Table& fields, const std::string& key) {
    if (!fields.contains(key)) return false;
    if (fields.at(key)->kind != Kind::boolean) fail(*fields.at(key), key + " takes true or false");
    return fields.at(key)->text == "true";
  }

  Manifest::Item item(const Tool& tool, const TomlValue& value, const Table& fields) {
    Manifest::Item item;
    item.request = tool.make_request();
    item.title = path_ + ":" + std::to_string(value.line);
    item.directory = folder_ / text(fields, "directory");
    item.archs = archs(fields);
    item.fails = flag(fields, "fails");
    item.request.options = texts(fields, "options");
    if (fields.contains("toolkit")) item.request.toolkit_place = folder_ / text(fields, "toolkit");
    return item;
  }

  Manifest::Item kernel(const TomlValue& value) {
    const Table fields =
        table(value, {"file", "source", "name", "options", "name_expressions", "header_sets", "archs",
                      "paths", "toolkit", "directory", "fails", "only_used_headers"});
    Manifest::Item kernel = item(nvrtc_tool(), value, fields);
    Request& request = kernel.request;
    if (fields.contains("file") == fields.contains("source"))
      fail(value, "a kernel needs either a file or a source");
    request.name = text(fields, fields.contains("name") ? "name" : "file");
    const auto file = std::filesystem::path(kernel.directory) / text(fields, "file");
    nvrtc_input(request).source = Content::of(
        fields.contains("file") ? take(read_source(file), *fields.at("file")) : text(fields, "source"));
    request.name_expressions = texts(fields, "name_expressions");
    if (fields.contains("paths"))
      request.paths = take(parse_path_mode(text(fields, "paths")), *fields.at("paths"));
    for (const std::string& name : texts(fields, "header_sets")) {
      if (sets_.contains(name)) {
        nvrtc_input(request).header_sets.push_back(sets_[name]);
      } else {
        fail(*fields.at("header_sets"), "there is no header set " + in_quotes(name));
      }
    }
    if (flag(fields, "only_used_headers")) leave_out_unused_headers(request);
    kernel.title += " (" + file_name(request.name) + ")";
    return kernel;
  }

  Manifest::Item link(const TomlValue& value) {
    const Table fields =
        table(value, {"inputs", "options", "nvrtc_options", "archs", "toolkit", "directory", "fails"});
    Manifest::Item link = item(nvjitlink_tool(), value, fields);
    if (!fields.contains("inputs") || fields.at("inputs")->kind != Kind::array) {
      fail(value, "a link needs a list of inputs");
      return link;
    }
    for (const TomlValue& input : fields.at("inputs")->items) {
      if (input.kind == Kind::text) {
        LinkPart part = take(read_link_part(std::filesystem::path(link.directory) / input.text,
                                            texts(fields, "nvrtc_options")),
                             input);
        if (auto* source = std::get_if<Request>(&part)) source->name = input.text;
        link.parts.push_back(std::move(part));
        continue;
      }
      const Table given = table(input, {"name", "type", "data"});
      const auto type = static_cast<InputType>(std::atoi(text(given, "type").c_str()));
      const std::string name = text(given, "name");
      link.parts.emplace_back(LinkInput{given.contains("type") ? type : InputType::any, name,
                                        Content::of(text(given, "data")),
                                        given.contains("name") && name.empty()});
    }
    return link;
  }

  const std::string path_;
  const std::filesystem::path folder_;
  std::map<std::string, std::shared_ptr<const HeaderSet>> sets_;
  std::optional<Error> error_;
};

}  // namespace

Result<Manifest> parse_manifest(std::string_view text, const std::string& path) {
  const auto document = parse_toml(text, path);
  if (!document) return document.error();
  return Reader(path).read(*document);
}

}  // namespace kcache::core
