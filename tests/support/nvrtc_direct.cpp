// nvrtc-direct LIBRARY SOURCE NAME OUT [-e EXPRESSION]... [-H NAME FILE]... -- [OPTION]...
//
// One plain NVRTC compile: what tests expect of kcache, and the benchmark's baseline. It shares no
// code with kcache. Writes OUT.cubin, OUT.ptx and OUT.ltoir, the log to standard error and the
// lowered names to standard output. The exit status is NVRTC's.

#include <dlfcn.h>

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <list>
#include <sstream>
#include <string>
#include <vector>

namespace {

void* library = nullptr;

template <typename... Arguments>
int nvrtc(const std::string& function, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(library, ("nvrtc" + function).c_str()))(arguments...);
}

std::string get(void* program, const std::string& what) {
  size_t size = 0;
  nvrtc("Get" + what + "Size", program, &size);
  std::string bytes(size, '\0');
  if (size > 0) nvrtc("Get" + what, program, bytes.data());
  return bytes;
}

std::string slurp(const char* path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

}  // namespace

int main(int argc, char** argv) {
  library = argc > 5 ? dlopen(argv[1], RTLD_LAZY) : nullptr;
  if (library == nullptr) return 100;
  std::vector<const char*> expressions;
  std::vector<const char*> names;
  std::vector<const char*> texts;
  std::list<std::string> headers;
  char** next = argv + 5;
  while (std::string(*next) != "--") {
    const bool is_expression = std::string(*next++) == "-e";
    (is_expression ? expressions : names).push_back(*next++);
    if (!is_expression) texts.push_back(headers.emplace_back(slurp(*next++)).c_str());
  }
  ++next;

  void* program = nullptr;
  nvrtc("CreateProgram", &program, slurp(argv[2]).c_str(), argv[3], static_cast<int>(names.size()),
        texts.data(), names.data());
  for (const char* expression : expressions) nvrtc("AddNameExpression", program, expression);
  const int status = nvrtc("CompileProgram", program, static_cast<int>(argv + argc - next), next);
  std::cerr << get(program, "ProgramLog").c_str();
  const std::string out = argv[4];
  std::ofstream(out + ".cubin", std::ios::binary) << get(program, "CUBIN");
  std::ofstream(out + ".ptx", std::ios::binary) << get(program, "PTX").c_str();
  std::ofstream(out + ".ltoir", std::ios::binary) << get(program, "LTOIR");
  for (const char* expression : expressions) {
    const char* lowered = nullptr;
    if (status == 0 && nvrtc("GetLoweredName", program, expression, &lowered) == 0)
      std::cout << lowered << '\n';
  }
  return status;
}
