#include "common/compile_output.hpp"

namespace kcache::core {

const std::string& CompileOutput::code(Output output) const {
  switch (output) {
    case Output::ptx: return ptx;
    case Output::ltoir: return ltoir;
    case Output::optixir: return optixir;
    case Output::cubin: break;
  }
  return cubin;
}

Output CompileOutput::most_finished() const {
  for (const Output output : {Output::cubin, Output::ltoir, Output::optixir, Output::ptx}) {
    if (!code(output).empty()) return output;
  }
  return Output::cubin;
}

uint64_t CompileOutput::size() const {
  uint64_t total = log.size() + info_log.size() + cubin.size() + ptx.size() + ltoir.size() + optixir.size() +
                   tileir.size();
  for (const std::string& name : lowered_names) total += name.size();
  return total;
}

}  // namespace kcache::core
