#pragma once

#include "common/tools/nvrtc/input/nvrtc_input.hpp"
#include "common/tools/tool.hpp"

namespace kcache::core {

// These variables change, or may change, what some release of NVRTC, nvJitLink or libNVVM does. The three
// share their back end, so they share this list. A test finds the variables that each release reads, and
// fails on one that is neither here nor known to be harmless.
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

// Returns the tool that compiles CUDA C++. The input of its requests is an NvrtcInput.
const Tool& nvrtc_tool();

// Returns a request to compile this source.
Request compile_request(std::string name, std::string source);

// These are parts of that tool.
const CompanionRules& nvrtc_builtins_rules();
const SnapshotRules& nvrtc_snapshot_rules();

// Deals with the options that would have NVRTC write files in the caller's process: --pch and
// --use-bundled-headers. It runs in the client. An error is a reason to compile in-process.
Result<> prepare_writing_options(Request& request, const WithCompiler& with_compiler);

}  // namespace kcache::core
