#pragma once

#include <kcache/program.hpp>

#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

// These types are for Client::get_or_build(), get() and put(). kcache.h explains them under "Supplied
// results".
namespace kcache {

// Maps the name of each file to its bytes.
using Files = std::map<std::string, std::string>;

// Maps the name of each part of a key to its value. "cachectl explain" names the parts that differ.
using KeyParts = std::map<std::string, std::string>;

// A key is made from any text, or from KeyParts.
struct Key {
  template <typename Text, typename = std::enable_if_t<std::is_convertible_v<const Text&, std::string_view>>>
  Key(const Text& whole) : bytes(std::string_view(whole)) {}
  Key(const char* data, size_t size) : bytes(data, size) {}
  Key(KeyParts named) : parts(std::move(named)) {}

  std::string bytes;
  KeyParts parts;
};

struct PutOptions {
  std::string name;
  std::string label;
  bool replaces = false;
  std::chrono::milliseconds build_time{0};
};

struct BuildOptions {
  std::string name;
  bool never_waits = false;
};

// A function that builds may take this as its argument. It is valid during that call, on that thread.
class Dependencies {
 public:
  explicit Dependencies(kcache_build* build) : build_(build) {}

  // Later callers get the result only if they have the same at this path.
  void add(const std::string& path) const {
    detail::check(kcache_build_depend_on(build_, detail::c_string(path)));
  }

 private:
  kcache_build* build_;
};

// This is a plain value.
struct Built {
  Files files;
  Served served = Served::local;
  std::string key;
  std::string bypass_reason;
};

namespace detail {

inline std::vector<kcache_named_bytes> named_bytes_of(const std::map<std::string, std::string>& values) {
  std::vector<kcache_named_bytes> all;
  all.reserve(values.size());
  for (const auto& [name, value] : values) all.push_back({c_string(name), value.data(), value.size()});
  return all;
}

// Holds a request for the C interface. It points into its arguments, and stays valid when it is moved.
struct SuppliedRequest {
  SuppliedRequest(const std::string& tool, const Key& key, const std::string& name, bool never_waits = false)
      : parts(named_bytes_of(key.parts)), value{sizeof value,     c_string(tool), key.bytes.data(),
                                                key.bytes.size(), c_string(name), never_waits ? 1 : 0,
                                                parts.data(),     parts.size()} {}
  SuppliedRequest(SuppliedRequest&&) = default;

  std::vector<kcache_named_bytes> parts;
  kcache_build_request value;
};

inline Files files_of(const kcache_build* build) {
  Files files;
  for (size_t index = 0; index < kcache_build_file_count(build); ++index) {
    const char* name = nullptr;
    const char* data = nullptr;
    size_t size = 0;
    check(kcache_build_file(build, index, &name, &data, &size));
    files[name].assign(data, size);
  }
  return files;
}

// Calls `get` for a list, and passes each of its places to `take`.
template <typename Get, typename Take>
void for_each_build(Get get, Take take) {
  kcache_build_list* list = nullptr;
  check(get(&list));
  const std::unique_ptr<kcache_build_list, void (*)(kcache_build_list*)> owner(list,
                                                                               kcache_build_list_release);
  for (size_t index = 0; index < kcache_build_list_size(list); ++index)
    take(kcache_build_list_at(list, index));
}

template <typename Build>
Built get_or_build(kcache_client* client, const kcache_build_request& request, Build& build) {
  kcache_build* begun = nullptr;
  check(kcache_build_begin(client, &request, &begun));
  const std::unique_ptr<kcache_build, void (*)(kcache_build*)> owner(begun, kcache_build_release);
  Files files;
  if (kcache_build_is_done(begun) == 0) {
    if constexpr (std::is_invocable_v<Build&>) {
      files = build();
    } else {
      const Dependencies dependencies(begun);
      files = build(dependencies);
    }
    for (const auto& [name, content] : files)
      check(kcache_build_add_file(begun, c_string(name), content.data(), content.size()));
    check(kcache_build_finish(client, begun));
  } else {
    files = files_of(begun);
  }
  return {std::move(files), static_cast<Served>(kcache_build_served(begun)), kcache_build_key(begun),
          kcache_build_bypass_reason(begun)};
}

}  // namespace detail

}  // namespace kcache
