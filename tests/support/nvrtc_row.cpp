// nvrtc-row LIBRARY warm|cold NAMES FILE... -- [OPTION]...
//
// Compiles the files one after another with plain calls of NVRTC, and prints the seconds that they took
// together. With `warm` it first compiles another kernel, which is not timed. Each compile has NAMES name
// expressions, and then only the time of asking for their lowered names is printed.

#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>
#include <sstream>
#include <string>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;
void* library = nullptr;
Clock::duration time_for_names{};

template <typename... Arguments>
void nvrtc(const std::string& function, Arguments... arguments) {
  auto* call = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, ("nvrtc" + function).c_str()));
  if (call(arguments...) == 0) return;
  std::cerr << "nvrtc" << function << " has failed\n";
  std::exit(1);
}

void compile(const char* name, const std::string& source, std::vector<char*> options, int names) {
  void* program = nullptr;
  nvrtc("CreateProgram", &program, source.c_str(), name, 0, nullptr, nullptr);
  const auto expression = [](int number) { return "&variable<" + std::to_string(number) + ">"; };
  for (int number = 0; number < names; ++number)
    nvrtc("AddNameExpression", program, expression(number).c_str());
  nvrtc("CompileProgram", program, static_cast<int>(options.size()), options.data());
  size_t size = 0;
  nvrtc("GetCUBINSize", program, &size);
  std::string cubin(size, '\0');
  nvrtc("GetCUBIN", program, cubin.data());
  const auto start = Clock::now();
  const char* lowered = nullptr;
  for (int number = 0; number < names; ++number)
    nvrtc("GetLoweredName", program, expression(number).c_str(), &lowered);
  time_for_names += Clock::now() - start;
  nvrtc("DestroyProgram", &program);
}

}  // namespace

int main(int argc, char** argv) {
  library = argc > 5 ? dlopen(argv[1], RTLD_LAZY) : nullptr;
  if (library == nullptr) return 100;
  const int names = std::atoi(argv[3]);
  char** const dashes = std::find(argv + 4, argv + argc, std::string("--"));
  const std::vector<char*> options(dashes + 1, argv + argc);
  if (argv[2] == std::string("warm"))
    compile("warm.cu", "__global__ void warm(float* x) { x[threadIdx.x] *= 2; }", {options.front()}, 0);

  const auto start = Clock::now();
  for (char** file = argv + 4; file != dashes; ++file) {
    std::ostringstream source;
    source << std::ifstream(*file).rdbuf();
    compile(*file, source.str(), options, names);
  }
  std::cout << std::chrono::duration<double>(names > 0 ? time_for_names : Clock::now() - start).count()
            << '\n';
}
