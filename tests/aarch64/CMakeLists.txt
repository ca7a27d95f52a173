# The project of compile.sh. It needs no library for AArch64 but those that come with the cross compiler.
cmake_minimum_required(VERSION 3.22)
project(kcache_aarch64 LANGUAGES C CXX)
get_filename_component(PROJECT_SOURCE_DIR ../.. ABSOLUTE)
set(CMAKE_CXX_STANDARD 20)
set(KCACHE_WERROR ON)

# The preloaded libraries open this one only when they run.
add_custom_target(kcache)
add_subdirectory("${PROJECT_SOURCE_DIR}/client/preload" preload)

# These name a processor, its registers or the number of a system call. The headers of other libraries are this machine's.
execute_process(
  COMMAND grep -rlE "__(x86_64|aarch64)__|\\b(SYS|__NR)_[a-z]|uc_mcontext|__asm__" --include=*.cpp client common daemon
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" OUTPUT_VARIABLE sources OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
string(REPLACE "\n" ";" sources "${sources}")
list(TRANSFORM sources PREPEND "${PROJECT_SOURCE_DIR}/")
add_library(dependent OBJECT ${sources})
target_include_directories(dependent PRIVATE "${PROJECT_SOURCE_DIR}")
target_compile_options(dependent PRIVATE -Wall -Wextra -Wno-restrict -Werror)
