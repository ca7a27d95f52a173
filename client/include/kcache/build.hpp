#pragma once

#include <kcache/program.hpp>

#include <map>
#include <memory>
#include <string>
#include <type_traits>

// These types are for Client::get_or_build(). kcache.h explains them under "Supplied results".
namespace kcache {

// Maps the name of each file to its bytes.
using Files = std::map<std::string, std::string>;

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
    for (size_t index = 0; index < kcache_build_file_count(begun); ++index) {
      const char* name = nullptr;
      const char* data = nullptr;
      size_t size = 0;
      check(kcache_build_file(begun, index, &name, &data, &size));
      files[name].assign(data, size);
    }
  }
  return {std::move(files), static_cast<Served>(kcache_build_served(begun)), kcache_build_key(begun),
          kcache_build_bypass_reason(begun)};
}

}  // namespace detail

}  // namespace kcache
