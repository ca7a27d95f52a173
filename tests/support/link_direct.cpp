// link-direct LIBRARY OUT INPUT... -- [OPTION]...
//
// One plain nvJitLink link, which shares no code with kcache. Writes the cubin to OUT and the error log to
// standard error. Inputs are named without their folders. The exit status is nvJitLink's.
//
// An INPUT that ends in .cu is first compiled to LTO-IR for sm_90 by the NVRTC in $NVRTC.

#include <dlfcn.h>

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <list>
#include <sstream>
#include <string>

namespace {

template <typename... Arguments>
int call(const char* library, const std::string& function, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(dlopen(library, RTLD_LAZY), function.c_str()))(
      arguments...);
}

std::string get(const char* library, const std::string& function, void* handle) {
  size_t size = 0;
  call(library, function + "Size", handle, &size);
  std::string bytes(size, '\0');
  if (size > 0) call(library, function, handle, bytes.data());
  return bytes;
}

std::string read_input(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  if (!path.ends_with(".cu")) return text.str();
  const char* nvrtc = std::getenv("NVRTC");
  const char* options[] = {"--gpu-architecture=sm_90", "-dlto"};
  void* program = nullptr;
  call(nvrtc, "nvrtcCreateProgram", &program, text.str().c_str(), path.c_str(), 0, nullptr, nullptr);
  call(nvrtc, "nvrtcCompileProgram", program, 2, options);
  return get(nvrtc, "nvrtcGetLTOIR", program);
}

}  // namespace

int main(int argc, char** argv) {
  char** dashes = argv + 3;
  while (std::string(*dashes) != "--") ++dashes;
  void* link = nullptr;
  int status =
      call(argv[1], "nvJitLinkCreate", &link, static_cast<unsigned>(argv + argc - dashes - 1), dashes + 1);
  std::list<std::string> inputs;
  for (char** path = argv + 3; path != dashes && status == 0; ++path) {
    constexpr int any_input = 10;
    const std::string& bytes = inputs.emplace_back(read_input(*path));
    status = call(argv[1], "nvJitLinkAddData", link, any_input, bytes.c_str(), bytes.size(),
                  *path + (std::string(*path).rfind('/') + 1));
  }
  if (status == 0) status = call(argv[1], "nvJitLinkComplete", link);
  std::cerr << get(argv[1], "nvJitLinkGetErrorLog", link).c_str();
  std::ofstream(argv[2], std::ios::binary) << get(argv[1], "nvJitLinkGetLinkedCubin", link);
  return status;
}
