#pragma once

#include <optional>
#include <string>

#include "common/request.hpp"
#include "common/toolkit_files.hpp"

// What the calling process adds to a request.
namespace kcache::core {

void set_working_directory(Request& request);

// From $KCACHE_PATHS.
Result<PathMode> default_path_mode();

// Variables that change what some release of NVRTC or nvJitLink does, or may. A test lists those that each
// release reads, and fails on one that is neither here nor known to be harmless.
inline constexpr const char* compiler_variables[] = {"AS_SECURE_LOG_FILE",
                                                     "CAN_FINALIZE_DEBUG",
                                                     "DUMP_KNOBS_TO_FILE",
                                                     "EDG_BASE",
                                                     "EDG_MODULES_PATH",
                                                     "FINALIZER_CUBIE",
                                                     "FINALIZER_USE_LEGACY_ELF_BUILDER",
                                                     "LIBNVVM_NVVM_VERSION",
                                                     "LLVM_OVERRIDE_PRODUCER",
                                                     "NVJITLINK_TRACE_MESSAGES",
                                                     "NVRTCWIZ",
                                                     "NVRTC_APPEND_FLAGS",
                                                     "NVVM_IR_VER_CHK",
                                                     "NV_NVVM_VERSION"};

// A reason to compile in-process, if one of those is set or kcache is switched off. Workers have none set.
std::optional<Error> environment_bypass();

// Whether the last part of a program's name looks made up for this run, as by mkstemp().
bool is_temporary_name(const std::string& name);

// Whether the variable is set to anything but nothing, 0, false, no or off.
bool is_switched_on(const char* variable);

}  // namespace kcache::core
