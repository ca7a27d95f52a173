#include "client/programs/program.hpp"

#include "client/gpu/driver_version.hpp"
#include "client/pool/boundary.hpp"
#include "client/process/fork_safety.hpp"
#include "common/base/text.hpp"
#include "common/binary/architecture.hpp"
#include "common/binary/cubin.hpp"
#include "common/request/kernel_symbols.hpp"
#include "common/tools/tool.hpp"

using namespace kcache::core;

namespace {

const std::string* lowered(const kcache_program& program, std::string_view expression) {
  const auto found = program.lowered_names.find(expression);
  return found != program.lowered_names.end() ? &found->second : nullptr;
}

// Adds the likely cause to an error of the driver, whose own message names neither the architectures nor the
// versions.
Error explain(const kcache_program& program, Error error) {
  const std::string& made_by = program.output.toolkit_version;
  if (version_number(made_by) > version_number(driver_version())) {
    error.message += ". It was compiled with CUDA " + made_by + ", and the driver supports only CUDA " +
                     driver_version() + ": upgrade the driver, or use an older toolkit";
  }
  const auto cubin = read_cubin(program.output.cubin);
  const auto arch = current_arch();
  if (cubin && arch && cubin->arch != arch_number(*arch)) {
    error.message += ". It was compiled for sm_" + std::to_string(cubin->arch) +
                     ", and the current device is " + *arch + ": compile it with that device current";
  }
  return error;
}

// Returns the symbol of the C++ kernel that has this plain name.
Result<std::string> find_symbol(const kcache_program& program, const std::string& name) {
  constexpr size_t max_listing_bytes = 1024;
  std::vector<std::string> matches;
  std::string listing;
  for (const std::string& symbol :
       program.fatbin.empty() ? kernel_symbols(program.output) : program.fatbin_kernels) {
    const std::string full = demangled(symbol);
    const bool has_name =
        full.starts_with(name + '(') || full.starts_with("(anonymous namespace)::" + name + '(');
    if (!name.empty() && has_name) matches.push_back(symbol);
    if (listing.size() < max_listing_bytes) listing += (listing.empty() ? ". It has " : ", ") + full;
  }
  if (matches.size() == 1) return matches.front();
  const char* problem = matches.empty() ? " has no kernel " : " has several kernels ";
  return Error{ErrorCode::not_found, program.name + problem + in_quotes(name) + listing +
                                         ". A template or an overload needs a name expression"};
}

}  // namespace

ProgramHandle kcache::core::make_program(const Request& request, Result<Compiled> result) {
  ProgramHandle program(new kcache_program);
  program->name = request.name.empty() ? request.tool->info().unnamed_request : request.name;
  if (!result) {
    program->error = result.error();
    return program;
  }
  program->served = result->served;
  if (result->key) program->key = result->key->hex();
  program->output = std::move(result->output);
  CompileOutput& output = program->output;
  if (output.status != status_success) {
    program->error = {ErrorCode::compile_failed, printable(program->name) + " failed with status " +
                                                     std::to_string(output.status) + ":\n" +
                                                     describe_failure(request, output)};
  }
  for (size_t index = 0; index < output.lowered_names.size(); ++index) {
    program->lowered_names.emplace(request.name_expressions[index], std::move(output.lowered_names[index]));
  }
  // A compile in this process has every output. Those that were not requested are dropped, so that a program
  // offers the same outputs wherever it was compiled.
  const Output finished = output.most_finished();
  for (const auto& [kind, code] : {std::pair(Output::cubin, &output.cubin),
                                   {Output::ptx, &output.ptx},
                                   {Output::ltoir, &output.ltoir}}) {
    if (kind != finished && std::count(request.outputs.begin(), request.outputs.end(), kind) == 0)
      std::string().swap(*code);
  }
  return program;
}

ProgramHandle kcache::core::failed_program(Error error) {
  ProgramHandle program(new kcache_program);
  program->error = std::move(error);
  return program;
}

Result<> kcache::core::hand_over(ProgramHandle program, kcache_program** out) {
  *out = program.release();
  if ((*out)->error) return *(*out)->error;
  return {};
}

Result<Output> kcache::core::output_of(kcache_output output) {
  if (output < KCACHE_OUTPUT_CUBIN || output > KCACHE_OUTPUT_OPTIXIR) return Error::invalid("no such output");
  return static_cast<Output>(output);
}

// A driver that has shut down refuses to unload, which does no harm. A forked child must not call the driver
// at all.
kcache_program::~kcache_program() {
  if (library != nullptr && loaded_in_generation == fork_generation()) Driver::get()->unload(library);
}

Result<void*> kcache_program::load() {
  if (error) return *error;
  const std::string& plain_code = output.cubin.empty() ? output.ptx : output.cubin;
  const std::string& code = fatbin.empty() ? plain_code : fatbin;
  if (code.empty())
    return Error::invalid(name + " has neither a cubin nor PTX to load. LTO-IR must be linked first");
  if (const auto arch = current_arch(); !arch) return arch.error();
  const Driver& driver = *Driver::get();
  if (driver.library_load_data == nullptr)
    return explain(*this,
                   {ErrorCode::driver_failed, "cannot load " + name + " with a driver before CUDA 12.0"});
  if (const auto current = driver.need_context(0); !current) return current.error();
  if (const Lock lock(mutex); library != nullptr) return library;

  void* loaded = nullptr;
  const int status =
      driver.library_load_data(&loaded, code.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0);
  if (status != Driver::success) return explain(*this, driver.failure("cannot load " + name, status));
  // If another thread has loaded the program meanwhile, its library is kept and this one is unloaded.
  void* kept = nullptr;
  {
    const Lock lock(mutex);
    if (library == nullptr) {
      library = std::exchange(loaded, nullptr);
      loaded_in_generation = fork_generation();
    }
    kept = library;
  }
  if (loaded != nullptr) driver.unload(loaded);
  return kept;
}

Result<kcache_kernel*> kcache_program::kernel(const char* wanted) {
  const Driver* driver = Driver::get();
  if (driver != nullptr) {
    if (kcache_kernel* known = known_kernel(driver->current_device(), wanted)) return known;
  }
  const auto loaded = load();
  if (!loaded || driver == nullptr) return loaded.error();

  std::list<kcache_kernel> made(1);
  kcache_kernel& kernel = made.front();
  kernel.program = this;
  kernel.driver = driver;
  kernel.device = driver->current_device();
  kernel.name = wanted;
  const std::string* symbol = lowered(*this, wanted);
  int status =
      driver->library_get_kernel(&kernel.native, *loaded, symbol != nullptr ? symbol->c_str() : wanted);
  if (status == Driver::not_found) {
    const auto found = find_symbol(*this, wanted);
    if (!found) return found.error();
    status = driver->library_get_kernel(&kernel.native, *loaded, found->c_str());
  }
  if (status != Driver::success)
    return explain(*this, driver->failure("cannot load the kernel " + kernel.name, status));
  if (const auto described = describe(kernel); !described) return explain(*this, described.error());

  const Lock lock(mutex);
  if (kcache_kernel* known = known_kernel(kernel.device, wanted)) return known;
  kernels.splice(kernels.end(), made);
  kernel.earlier = newest_kernel;
  newest_kernel = &kernel;
  return &kernel;
}

kcache_program* kcache_program_retain(kcache_program* program) {
  if (program != nullptr) program->references.fetch_add(1, std::memory_order_relaxed);
  return program;
}

void kcache_program_release(kcache_program* program) {
  if (program != nullptr && program->references.fetch_sub(1, std::memory_order_acq_rel) == 1) delete program;
}

kcache_status kcache_program_status(const kcache_program* program) {
  return guarded({program}, [&] { return program->error ? *program->error : Result<>(); });
}

const char* kcache_program_log(const kcache_program* program) {
  return program != nullptr ? program->output.log.c_str() : "";
}

kcache_served kcache_program_served(const kcache_program* program) {
  return program != nullptr ? static_cast<kcache_served>(program->served) : KCACHE_SERVED_LOCAL;
}

const char* kcache_program_key(const kcache_program* program) {
  return program != nullptr ? program->key.c_str() : "";
}

kcache_status kcache_program_output(const kcache_program* program, kcache_output output, const char** data,
                                    size_t* size) {
  return guarded({program, data, size}, [&]() -> Result<> {
    if (program->error) return *program->error;
    const auto kind = output_of(output);
    if (!kind) return kind.error();
    *data = program->output.code(*kind).c_str();
    *size = program->output.code(*kind).size();
    return {};
  });
}

kcache_status kcache_program_fatbin(const kcache_program* program, const char** data, size_t* size) {
  return guarded({program, data, size}, [&]() -> Result<> {
    if (program->error) return *program->error;
    *data = program->fatbin.c_str();
    *size = program->fatbin.size();
    return {};
  });
}

const char* kcache_program_toolkit_version(const kcache_program* program) {
  return program != nullptr ? program->output.toolkit_version.c_str() : "";
}

kcache_status kcache_program_lowered_name(const kcache_program* program, const char* expression,
                                          const char** name) {
  return guarded({program, expression, name}, [&]() -> Result<> {
    if (program->error) return *program->error;
    const std::string* found = lowered(*program, expression);
    if (found == nullptr)
      return Error{ErrorCode::not_found,
                   in_quotes(expression) + " is not a name expression of " + program->name};
    *name = found->c_str();
    return {};
  });
}

kcache_status kcache_program_kernel(kcache_program* program, const char* name, kcache_kernel** kernel) {
  return guarded({program, name, kernel}, [&]() -> Result<> {
    const auto found = program->kernel(name);
    if (!found) return found.error();
    *kernel = kcache_kernel_retain(*found);
    return {};
  });
}

kcache_status kcache_program_global(kcache_program* program, const char* name, unsigned long long* address,
                                    size_t* size) {
  return guarded({program, name, address}, [&]() -> Result<> {
    const auto library = program->load();
    if (!library) return library.error();
    const std::string* symbol = lowered(*program, name);
    if (symbol == nullptr) symbol = lowered(*program, '&' + std::string(name));
    const Driver& driver = *Driver::get();
    const auto find = [&] {
      return driver.library_get_global(address, size, *library, symbol != nullptr ? symbol->c_str() : name);
    };
    int status = find();
    if (driver.restore_context(status, driver.current_device())) status = find();
    if (status == Driver::success) return {};
    if (status != Driver::not_found)
      return explain(*program, driver.failure("cannot load the global " + in_quotes(name), status));
    return Error{ErrorCode::not_found,
                 program->name + " has no global " + in_quotes(name) +
                     ". One in a namespace needs a name expression, such as \"&space::name\""};
  });
}

kcache_status kcache_program_native(kcache_program* program, CUlib_st** library) {
  return guarded({program, library}, [&]() -> Result<> {
    const auto loaded = program->load();
    if (!loaded) return loaded.error();
    *library = static_cast<CUlib_st*>(*loaded);
    return {};
  });
}
