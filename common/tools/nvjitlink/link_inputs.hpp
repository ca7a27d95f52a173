#pragma once

#include <string>
#include <string_view>

#include "common/request/content.hpp"
#include "common/request/request.hpp"

namespace kcache::core {

// The numbers are nvJitLink's.
enum class InputType : uint32_t {
  cubin = 1,
  ptx = 2,
  ltoir = 3,
  fatbin = 4,
  object = 5,
  library = 6,
  any = 10
};

// Holds one input of a link. A list of them is the `input` of nvJitLink's requests.
struct LinkInput {
  // Returns the name as nvJitLinkAddData() takes it.
  const char* c_name() const {
    const bool has_name = !name.empty() || name_is_empty;
    return has_name ? name.c_str() : nullptr;
  }

  InputType type = InputType::any;
  std::string name;
  Content content;
  // This is set if the caller gave an empty name rather than none, as nvJitLink's logs tell the two apart.
  bool name_is_empty = false;

  void fields(auto& archive) { archive(type, name, content.text, content.size, name_is_empty); }
};

inline std::vector<LinkInput>& link_inputs(Request& request) {
  return std::any_cast<std::vector<LinkInput>&>(request.input);
}

inline const std::vector<LinkInput>& link_inputs(const Request& request) {
  return std::any_cast<const std::vector<LinkInput>&>(request.input);
}

// Judges the type by the first bytes. Returns `any` if they are not those of a cubin, LTO-IR or a fatbin.
InputType binary_type_of(std::string_view bytes);

// Refuses a cubin or a fatbin that is cut short, on which nvJitLink would crash.
Result<> check_whole(const LinkInput& input);

// Names the NVRTC that made this LTO-IR, as in "NVRTC 12.9". Returns an empty string for other bytes.
std::string maker_of_ltoir(std::string_view bytes);

}  // namespace kcache::core
