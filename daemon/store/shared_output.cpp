#include "daemon/store/shared_output.hpp"

#include <thread>

#include "common/base/units.hpp"

namespace kcache::core {

std::shared_ptr<const CompileOutput> share_output(CompileOutput output) {
  if (output.size() < 8 * mebibyte) return std::make_shared<const CompileOutput>(std::move(output));
  const auto free_elsewhere = [](const CompileOutput* large) {
    try {
      std::thread([large] { delete large; }).detach();
    } catch (const std::system_error&) {
      delete large;
    }
  };
  return {new CompileOutput(std::move(output)), free_elsewhere};
}

}  // namespace kcache::core
