#include "common/tools/nvrtc/input/ptx_data.hpp"

namespace kcache::core {

// The data is a list of decimal numbers, which goes from an equals sign to a semicolon.
std::string data_in_ptx(std::string_view ptx) {
  std::string data;
  for (size_t at = ptx.find('='); at != std::string_view::npos; at = ptx.find('=', at)) {
    unsigned number = 0;
    while (++at < ptx.size() && ptx[at] != ';') {
      if (ptx[at] >= '0' && ptx[at] <= '9') {
        number = 10 * number + static_cast<unsigned>(ptx[at] - '0');
      } else if (number != 0) {
        data += static_cast<char>(number);
        number = 0;
      }
    }
  }
  return data;
}

}  // namespace kcache::core
