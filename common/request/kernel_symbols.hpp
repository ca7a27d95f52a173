#pragma once

#include "common/request/compile_output.hpp"

namespace kcache::core {

// Returns the symbols of the kernels in the output's first cubin, or else in its PTX.
std::vector<std::string> kernel_symbols(const CompileOutput& output);

// Returns the symbols by which a person can recognise the output. They are those of its kernels. An output in
// which none can be read, such as LTO-IR, has its lowered names instead.
std::vector<std::string> symbols_to_show(const CompileOutput& output);

}  // namespace kcache::core
