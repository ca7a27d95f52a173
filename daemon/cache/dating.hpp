#pragma once

#include <chrono>

#include "common/compile_output.hpp"

namespace kcache::core {

// A result that has the date or the time in it is good for now only, and is not stored.
bool mentions_time(std::string_view text);

// For a macro whose name was pasted together: whether the code has the time of its compile's start as a
// string.
bool shows_time(const CompileOutput& output, std::chrono::system_clock::time_point start);

// Whether `test` holds for any text that the request brings to the preprocessor.
bool any_text_of(const Request& request, bool (*test)(std::string_view));

}  // namespace kcache::core
