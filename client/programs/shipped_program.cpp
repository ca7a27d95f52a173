#include "client/pool/boundary.hpp"
#include "client/programs/program.hpp"
#include "common/base/text.hpp"
#include "common/os/shared_library.hpp"
#include "common/tools/nvjitlink/link_inputs.hpp"

using namespace kcache::core;

namespace {

// The driver takes code without its size, so a cubin or a fatbin that is cut short must be refused here.
Result<> take_shipped_code(std::string bytes, kcache_program& program) {
  const InputType type = binary_type_of(bytes);
  LinkInput input{type, program.name, {std::move(bytes), {}, 0}};
  std::string& code = input.content.text;
  input.content.size = code.size();
  if (auto whole = check_whole(input); !whole) return whole;
  if (type == InputType::cubin) {
    program.output.cubin = std::move(code);
  } else if (type == InputType::ltoir) {
    program.output.ltoir = std::move(code);
  } else if (type == InputType::fatbin) {
    program.fatbin = std::move(code);
  } else {
    program.output.ptx = without_final_nul(std::move(code));
    if (!contains(program.output.ptx, ".version") || has_nul(program.output.ptx))
      return Error::invalid(in_quotes(program.name) + " is not a cubin, a fatbin, PTX or LTO-IR");
  }
  return {};
}

}  // namespace

kcache_status kcache_program_create(const char* name, const void* data, size_t size, size_t name_count,
                                    const char* const* expressions, const char* const* lowered_names,
                                    kcache_program** program) {
  if (program != nullptr) *program = nullptr;
  return guarded({program}, [&]() -> Result<> {
    auto bytes = bytes_from(data, size);
    if (!bytes) return bytes.error();
    ProgramHandle made(new kcache_program);
    made->name = name != nullptr ? name : "the program";
    if (auto taken = take_shipped_code(std::move(*bytes), *made); !taken) return taken;
    for (size_t index = 0; index < name_count; ++index) {
      if (expressions == nullptr || lowered_names == nullptr || expressions[index] == nullptr ||
          lowered_names[index] == nullptr)
        return Error::invalid("a name expression or a lowered name is null");
      made->lowered_names.emplace(expressions[index], lowered_names[index]);
    }
    return hand_over(std::move(made), program);
  });
}
