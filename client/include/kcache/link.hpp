#pragma once

#include <kcache/program.hpp>

#include <string>
#include <string_view>

namespace kcache {

enum class Input {
  cubin = KCACHE_INPUT_CUBIN,
  ptx = KCACHE_INPUT_PTX,
  ltoir = KCACHE_INPUT_LTOIR,
  fatbin = KCACHE_INPUT_FATBIN,
  any = KCACHE_INPUT_ANY
};

// Describes a link: its inputs and its options. kcache.h explains each setting. The caller owns it, and a
// copy is independent. Any thread may use it, but not while it is being changed.
class Link {
 public:
  Link() { detail::check(kcache_link_create(link_.out())); }

  Link& add(const Source& source) { return with(kcache_link_add_source(handle(), source.handle())); }
  Link& add(const Program& program) { return with(kcache_link_add_program(handle(), program.handle())); }
  Link& add(const std::string& name, std::string_view code, Input type = Input::any) {
    return with(kcache_link_add_data(handle(), static_cast<kcache_input>(type), detail::c_string(name),
                                     code.data(), code.size()));
  }

  Link& option(const std::string& option) {
    return with(kcache_link_add_option(handle(), detail::c_string(option)));
  }
  Link& arch(const std::string& arch) { return with(kcache_link_set_arch(handle(), detail::c_string(arch))); }
  Link& driver(const std::string& version) {
    return with(kcache_link_set_driver(handle(), detail::c_string(version)));
  }
  Link& toolkit(const std::string& directory) {
    return with(kcache_link_set_toolkit(handle(), detail::c_string(directory)));
  }
  Link& emit(Output output) { return with(kcache_link_emit(handle(), static_cast<kcache_output>(output))); }
  Link& bypass_cache() { return with(kcache_link_bypass_cache(handle())); }

  kcache_link* handle() const noexcept { return link_.get(); }

 private:
  friend class Client;
  Link& with(kcache_status status) {
    detail::check(status);
    return *this;
  }

  detail::Handle<kcache_link, kcache_link_release, detail::clone<kcache_link, kcache_link_copy>> link_;
};

}  // namespace kcache
