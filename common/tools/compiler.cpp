#include "common/tools/compiler.hpp"

#include "common/tools/daemon_link.hpp"

namespace kcache::core {

char* WorkerTask::text_of_time(const std::time_t& /*time*/) {
  decline("the compiler wants the time");
}

}  // namespace kcache::core
