#pragma once

#include <optional>

#include "client/compilers/commands/prepared_command.hpp"
#include "client/compilers/watching/run_record.hpp"

namespace kcache::core {

// Only the preprocessed source shows that __FILE__ has put no folder's name into the code. nvcc passes that
// text from stage to stage, but GCC and Clang never write it. So after a miss, the preprocessor runs a second
// time. It is not watched, and cannot run beside the compiler, as it might take a header from a pipe. The
// caller must then check that the recorded files are unchanged.
//
// Returns nothing if that fails, or if the text is not needed to let another folder share the entry.
std::optional<std::string> preprocess_again(const PreparedCommand& prepared, const RunRecord& record);

}  // namespace kcache::core
