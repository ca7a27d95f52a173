// library-user MODE ARGUMENT...: a program that links libkcache, for the tests and the benchmark.

#include <dlfcn.h>
#include <fcntl.h>
#include <kcache/kcache.hpp>
#include <nettle/sha2.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <future>
#include <locale>
#include <map>
#include <random>
#include <thread>

namespace {

using Arguments = std::vector<std::string>;

// It is destroyed after the driver has shut down.
kcache::Kernel kept_kernel;

std::string numbered_text(int number) {
  return "extern \"C\" __global__ void saxpy(float a, const float* x, float* y, int n) {\n"
         "  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x) {\n"
         "    y[i] += a * x[i] + " +
         std::to_string(number) + ";\n  }\n}\n";
}

kcache::Source numbered(int number) {
  return kcache::Source("saxpy.cu", numbered_text(number)).arch("sm_90");
}

std::string read_whole(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  std::string bytes(static_cast<size_t>(std::max<off_t>(lseek(file, 0, SEEK_END), 0)), '\0');
  if (pread(file, bytes.data(), bytes.size(), 0) <= 0) throw std::runtime_error("cannot read " + path);
  close(file);
  return bytes;
}

void require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

std::vector<kcache::Program> compile_first(const kcache::Client& client, int count) {
  if (count == 1) return {client.compile(numbered(0))};
  std::vector<kcache::Source> sources;
  for (int number = 0; number < count; ++number) sources.push_back(numbered(number));
  return client.compile_all(sources);
}

// COUNT: writes 0.cubin and so on.
void save(const Arguments& arguments) {
  int number = 0;
  for (const auto& program : compile_first({}, std::stoi(arguments[0])))
    std::ofstream(std::to_string(number++) + ".cubin") << program.cubin();
}

// As save() does for one, in the locale that the environment names. Prints a half as that locale writes it.
void localised(const Arguments& /*arguments*/) {
  std::locale::global(std::locale(""));
  save({"1"});
  std::printf("%.1f\n", 0.5);
}

// Compiles, prints to standard output, which may be closed, and compiles again.
void printing(const Arguments& /*arguments*/) {
  const kcache::Client client;
  for (int turn = 0; turn < 2; ++turn) {
    require(client.compile(numbered(0)).served() != kcache::Served::local, "no daemon answered");
    require(write(STDOUT_FILENO, "printed\n", 8) < 0, "standard output leads somewhere");
  }
}

// COUNT: this many threads ask for one kernel, and none may fail or compile it in-process.
void threads(const Arguments& arguments) {
  const kcache::Client client;
  const auto source = kcache::Source("held.cu", "#include \"value.h\"\n").arch("sm_90").option("-I.");
  std::vector<std::future<kcache::Served>> running;
  for (int count = std::stoi(arguments[0]); count > 0; --count)
    running.push_back(std::async(std::launch::async, [&] { return client.compile(source).served(); }));
  for (auto& thread : running) require(thread.get() != kcache::Served::local, "it was compiled in-process");
}

// LIBRARY: prints the PTX of a compile before that NVRTC is loaded, and of one after.
void loading(const Arguments& arguments) {
  const kcache::Client client;
  const auto source = kcache::Source("k.cu", "").arch("compute_90");
  std::puts(std::string(client.compile(source).ptx()).c_str());
  require(dlopen(arguments[0].c_str(), RTLD_NOW) != nullptr, "cannot load the library");
  std::puts(std::string(client.compile(source).ptx()).c_str());
}

// FILE: cancels a long compile in-process when it is well under way, and exits.
void leave(const Arguments& arguments) {
  kcache::Options options;
  options.should_cancel = [turns = 0]() mutable { return ++turns > 15; };
  try {
    kcache::Client(options).compile(
        kcache::Source("long.cu", read_whole(arguments[0])).arch("sm_90").toolkit_includes());
  } catch (const kcache::Error& error) {
    std::puts(error.what());
  }
}

// TOOLKIT OPTION: compiles on the library's threads, and exits as soon as that has succeeded or failed.
void started(const Arguments& arguments) {
  const auto source = kcache::Source("k.cu", "").toolkit(arguments[0]).option(arguments[1]).arch("sm_90");
  require(kcache::Client().start(source).wait_for(std::chrono::minutes(1)), "the compile did not end");
}

// TOOLKIT FILE DEED: starts to make a fatbin, and does the deed as soon as the file exists. The deeds are
// "return" from main(), "exit" on another thread, and "fork" a child that compiles.
void interrupt(const Arguments& arguments) {
  auto source = kcache::Source("k.cu", "").toolkit(arguments[0]);
  const kcache::Client client;
  const kcache::Pending pending = client.start(source.archs({"sm_90"}));
  while (access(arguments[1].c_str(), F_OK) != 0)
    require(!pending.wait_for(std::chrono::milliseconds(1)) || access(arguments[1].c_str(), F_OK) == 0,
            "no file");
  if (arguments[2] == "exit") std::thread([] { std::exit(0); }).join();
  if (arguments[2] != "fork") return;
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    client.compile(kcache::Source("k.cu", "").toolkit(arguments[0]).arch("sm_90"));
    _exit(0);
  }
  int status = 0;
  require(waitpid(child, &status, 0) == child && status == 0, "the child did not compile");
  dprintf(STDOUT_FILENO, "the child has compiled\n");
}

// Prints the key of a compile, and whether it has loaded the driver.
void driver(const Arguments& /*arguments*/) {
  const kcache::Program program = kcache::Client().compile(numbered(0));
  const bool is_loaded = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD) != nullptr;
  std::printf("%s %s\n", std::string(program.key()).c_str(), is_loaded ? "loaded" : "not loaded");
}

// COUNT
void hits(const Arguments& arguments) {
  for (const auto& program : compile_first({}, std::stoi(arguments[0])))
    require(program.served() == kcache::Served::hit && !program.cubin().empty(), "not a hit");
}

// COUNT
void files(const Arguments& arguments) {
  std::vector<std::string> cubins;
  for (int number = 0, count = std::stoi(arguments[0]); number < count; ++number) {
    const std::string& cubin = cubins.emplace_back(read_whole(std::to_string(number) + ".cubin"));
    sha256_ctx hash{};
    uint8_t digest[SHA256_DIGEST_SIZE];
    sha256_init(&hash);
    sha256_update(&hash, cubin.size(), reinterpret_cast<const uint8_t*>(cubin.data()));
    sha256_digest(&hash, sizeof digest, digest);
  }
}

// LIBRARY
void nvrtc(const Arguments& arguments) {
  void* library = dlopen(arguments[0].c_str(), RTLD_LAZY);
  const auto call = [&](const char* name, auto... values) {
    require(reinterpret_cast<int (*)(decltype(values)...)>(dlsym(library, name))(values...) == 0, name);
  };
  void* program = nullptr;
  size_t size = 0;
  const char* option = "--gpu-architecture=sm_90";
  call("nvrtcCreateProgram", &program, numbered_text(0).c_str(), "saxpy.cu", 0, nullptr, nullptr);
  call("nvrtcCompileProgram", program, 1, &option);
  call("nvrtcGetCUBINSize", program, &size);
  call("nvrtcGetCUBIN", program, std::string(size, '\0').data());
}

// In kB: the mapped files whose names have one of the words, and all anonymous memory.
long resident(std::initializer_list<const char*> words) {
  std::ifstream maps("/proc/self/smaps");
  long total = 0;
  bool is_named = false;
  for (std::string line; std::getline(maps, line);) {
    if (line.find('-') < line.find(' '))
      is_named = std::any_of(words.begin(), words.end(),
                             [&](const char* word) { return line.find(word) != std::string::npos; });
    if (line.rfind(is_named ? "Rss:" : "Anonymous:", 0) == 0)
      total += std::stol(line.substr(line.find(':') + 1));
  }
  return total;
}

// Prints the kB that the library has added after a thousand hits.
void memory(const Arguments& /*arguments*/) {
  const long before = resident({});
  const kcache::Client client;
  for (int turn = 0; turn < 1000; ++turn) client.compile(numbered(0));
  std::printf("%ld\n", resident({"libkcache", "libnghttp2", "libnettle"}) - before);
}

// Prints the seconds that each of three compiles takes.
void timed(const Arguments& /*arguments*/) {
  const kcache::Client client;
  for (int number = 0; number < 3; ++number) {
    const auto start = std::chrono::steady_clock::now();
    client.compile(numbered(number));
    std::printf("%f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
}

// For the current device, with the daemon's choice of toolkit unless the environment names one.
void launch(const Arguments& /*arguments*/) {
  kcache::Options options;
  options.start_daemon = true;
  const kcache::Program program = kcache::Client(options).compile({"saxpy.cu", numbered_text(0)});
  kept_kernel = program.kernel("saxpy");
  kept_kernel.launch(kept_kernel.config_for(1), nullptr, 2.0F, nullptr, nullptr, 0);
  std::printf("%d\n", static_cast<int>(program.served()));
}

[[gnu::noinline]] void measured_launch(const kcache::Kernel& kernel, const kcache::Config& config,
                                       float* data, int count) {
  kernel.launch(config, nullptr, 2.0F, data, data, count);
}

// The same arguments, packed for no launch.
[[gnu::noinline]] void measured_packing(float* data, int count) {
  const float factor = 2.0F;
  const void* pointers[] = {&factor, &data, &data, &count};
  asm volatile("" : : "r"(pointers) : "memory");
}

[[gnu::noinline]] kcache::Kernel measured_memo_hit(const kcache::Client& client, std::string_view signature) {
  return client.kernel(signature, "saxpy", [] { return kcache::Source("saxpy.cu", numbered_text(0)); });
}

// COUNT: calls the three functions above this often, after one call each that is not theirs.
void repeat(const Arguments& arguments) {
  const kcache::Client client;
  const auto signature = [](int number) { return "saxpy<float, 256>/" + std::to_string(100 + number % 100); };
  kcache::Kernel kernel;
  for (int number = 0; number < 100; ++number)
    kernel = client.kernel(signature(number), "saxpy",
                           [] { return kcache::Source("saxpy.cu", numbered_text(0)); });
  const kcache::Config config = kernel.config_for(1);
  float* data = nullptr;
  kernel.launch(config, nullptr, 2.0F, data, data, 0);
  for (int turn = 0, count = std::stoi(arguments[0]); turn < count; ++turn) {
    measured_launch(kernel, config, data, turn);
    measured_packing(data, turn);
    measured_memo_hit(client, signature(turn));
  }
}

// A kernel that has likely not been seen, and takes a number from value.h.
void expect_own_number(const kcache::Client& client, unsigned number) {
  const auto source =
      kcache::Source("new.cu", "#include \"value.h\"\n__global__ void k(int* x) { *x = FROM_HEADER + " +
                                   std::to_string(number) + "; }");
  const kcache::Program program = client.compile(kcache::Source(source).arch("compute_90").option("-I."));
  require(program.ptx().find(' ' + std::to_string(1'000'000 + number) + ';') != std::string::npos,
          "wrong PTX");
}

// COUNT SEED: once the file "gate" is not locked, asks for kernels at random, some of which do not compile,
// and compares them with the files of save(). With a third argument, some are misses.
void churn(const Arguments& arguments) {
  flock(open("gate", O_RDONLY | O_CLOEXEC), LOCK_SH);
  const kcache::Client client;
  std::minstd_rand random(std::stoul(arguments[1]));
  for (int turn = 0, count = std::stoi(arguments[0]); turn < count; ++turn) {
    const int number = static_cast<int>(random() % 8);
    if (random() % 8 == 0) {
      const auto failed = client.compile_all({kcache::Source("bad.cu", "nonsense").arch("sm_90")});
      require(!failed[0].ok() && failed[0].log().find("bad.cu(1)") != std::string::npos,
              "bad source did not fail with its log");
      continue;
    }
    if (arguments.size() > 2 && random() % 12 == 0) expect_own_number(client, random() % 1000);
    const auto source = numbered(number);
    const kcache::Program program = random() % 4 == 0 ? client.start(source).get() : client.compile(source);
    require(program.cubin() == read_whole(std::to_string(number) + ".cubin"), "a wrong cubin");
  }
}

}  // namespace

// The C library frees a thread's state for dlerror() only after the leak checker has forgotten the thread. So
// that state looks lost if a thread of libkcache is ending just when this program exits.
extern "C" [[gnu::visibility("default")]] const char* ignored_leaks() __asm__("__lsan_default_suppressions");
const char* ignored_leaks() {
  return "leak:_dlerror_run\nleak:_dl_exception_create\n";
}

extern "C" [[gnu::visibility("default")]] const char* leak_options() __asm__("__lsan_default_options");
const char* leak_options() {
  return "print_suppressions=0";
}

int main(int argc, char** argv) {
  const std::map<std::string, void (*)(const Arguments&)> modes{
      {"save", save},          {"hits", hits},           {"files", files},       {"nvrtc", nvrtc},
      {"timed", timed},        {"memory", memory},       {"launch", launch},     {"repeat", repeat},
      {"churn", churn},        {"localised", localised}, {"printing", printing}, {"threads", threads},
      {"loading", loading},    {"driver", driver},       {"leave", leave},       {"started", started},
      {"interrupt", interrupt}};
  try {
    modes.at(argc > 1 ? argv[1] : "")({argv + 2, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
