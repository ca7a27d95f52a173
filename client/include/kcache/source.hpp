#pragma once

#include <kcache/error.hpp>

#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace kcache {

enum class Paths {
  automatic = KCACHE_PATHS_AUTO,
  portable = KCACHE_PATHS_PORTABLE,
  exact = KCACHE_PATHS_EXACT
};
enum class Output {
  cubin = KCACHE_OUTPUT_CUBIN,
  ptx = KCACHE_OUTPUT_PTX,
  ltoir = KCACHE_OUTPUT_LTOIR,
  optixir = KCACHE_OUTPUT_OPTIXIR
};

// Holds in-memory headers, which are hashed once however many sources use them. The caller owns it, and
// copies share the headers. They never change, so any thread may use them.
class HeaderSet {
 public:
  using Header = std::pair<std::string_view, std::string_view>;

  // Takes pairs of a name and a text, such as a std::map holds.
  template <typename Pairs, typename = decltype(std::declval<const Pairs&>().begin())>
  explicit HeaderSet(const Pairs& headers) {
    std::vector<std::string> names;
    std::vector<const char*> texts;
    std::vector<size_t> sizes;
    for (const auto& [name, text] : headers) {
      names.emplace_back(name);
      texts.push_back(std::string_view(text).data());
      sizes.push_back(std::string_view(text).size());
    }
    std::vector<const char*> c_names;
    for (const std::string& name : names) c_names.push_back(detail::c_string(name));
    kcache_header_set* set = nullptr;
    detail::check(kcache_header_set_create(names.size(), c_names.data(), texts.data(), sizes.data(), &set));
    set_.reset(set, kcache_header_set_release);
  }
  HeaderSet(std::initializer_list<Header> headers) : HeaderSet(std::vector<Header>(headers)) {}

  const kcache_header_set* handle() const noexcept { return set_.get(); }

 private:
  std::shared_ptr<kcache_header_set> set_;
};

// Describes a compile: the source, its options and its headers. kcache.h gives the defaults. The caller owns
// it, and a copy is independent. Any thread may use it, but not while it is being changed.
class Source {
 public:
  Source(const std::string& name, std::string_view text) {
    detail::check(kcache_source_create(detail::c_string(name), text.data(), text.size(), source_.out()));
  }

  Source& option(const std::string& option) {
    return with(kcache_source_add_option(handle(), detail::c_string(option)));
  }
  Source& options(const std::vector<std::string>& options) {
    for (const std::string& one : options) option(one);
    return *this;
  }
  Source& name_expression(const std::string& expression) {
    return with(kcache_source_add_name_expression(handle(), detail::c_string(expression)));
  }
  Source& header(const std::string& name, std::string_view text) {
    return with(kcache_source_add_header(handle(), detail::c_string(name), text.data(), text.size()));
  }
  Source& headers(const HeaderSet& set) { return with(kcache_source_add_headers(handle(), set.handle())); }
  Source& arch(const std::string& arch) {
    return with(kcache_source_set_arch(handle(), detail::c_string(arch)));
  }
  // Makes the program a fatbin for all of these architectures.
  Source& archs(const std::vector<std::string>& archs) {
    if (archs.empty()) throw Error(KCACHE_INVALID_ARGUMENT, "the list of architectures is empty");
    for (const std::string& one : archs) with(kcache_source_add_fatbin_arch(handle(), detail::c_string(one)));
    return *this;
  }
  Source& toolkit_includes() { return with(kcache_source_add_toolkit_includes(handle())); }
  Source& standard_headers() { return with(kcache_source_add_standard_headers(handle())); }
  Source& driver(const std::string& version) {
    return with(kcache_source_set_driver(handle(), detail::c_string(version)));
  }
  Source& toolkit(const std::string& directory) {
    return with(kcache_source_set_toolkit(handle(), detail::c_string(directory)));
  }
  Source& paths(Paths mode) {
    return with(kcache_source_set_paths(handle(), static_cast<kcache_paths>(mode)));
  }
  Source& emit(Output output) {
    return with(kcache_source_emit(handle(), static_cast<kcache_output>(output)));
  }
  Source& bypass_cache() { return with(kcache_source_bypass_cache(handle())); }

  kcache_source* handle() const noexcept { return source_.get(); }

 private:
  friend class Client;

  Source& with(kcache_status status) {
    detail::check(status);
    return *this;
  }

  detail::Handle<kcache_source, kcache_source_release, detail::clone<kcache_source, kcache_source_copy>>
      source_;
};

}  // namespace kcache
