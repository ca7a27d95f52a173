#include <climits>

#include "client/pool/boundary.hpp"
#include "client/programs/program.hpp"

using namespace kcache::core;

namespace {

// These numbers are those of cuda.h.
enum FunctionAttribute {
  max_threads_per_block = 0,
  shared_size_bytes = 1,
  const_size_bytes = 2,
  local_size_bytes = 3,
  register_count = 4,
  max_dynamic_shared_size_bytes = 8,
  required_cluster_width = 11,
  non_portable_cluster_size_allowed = 14,
};
constexpr int device_shared_bytes_with_opt_in = 97;
constexpr int launch_cooperative = 2;
constexpr int launch_cluster_dimension = 4;

constexpr int shared_bytes_without_opt_in = 48 * 1024;
constexpr unsigned portable_cluster_size = 8;

// Sets the attribute unless `devices` shows that it has been set for this device, and returns the driver's
// status. The attribute belongs to the device and not to a context, so it outlasts a reset.
int opt_in(kcache_kernel& kernel, std::atomic<uint64_t>& devices, int device, FunctionAttribute attribute,
           int value) {
  // A device that has no bit gets the attribute set every time.
  constexpr int device_bits = 64;
  const uint64_t bit = device < device_bits ? uint64_t{1} << device : 0;
  if ((devices.load(std::memory_order_acquire) & bit) != 0) return Driver::success;
  const int status = kernel.driver->kernel_set_attribute(attribute, value, kernel.native, device);
  if (status == Driver::success) devices |= bit;
  return status;
}

int launch_with_attributes(kcache_kernel& kernel, int device, const kcache_launch_config& config,
                           CUstream_st* stream, void** arguments) {
  Driver::LaunchAttribute attributes[2];
  unsigned count = 0;
  if ((config.flags & KCACHE_LAUNCH_COOPERATIVE) != 0) attributes[count++] = {launch_cooperative, {1}};
  const unsigned* cluster = config.cluster;
  if (cluster[0] != 0) attributes[count++] = {launch_cluster_dimension, {cluster[0], cluster[1], cluster[2]}};

  int status = Driver::success;
  const kcache_kernel_attributes& figures = kernel.attributes;
  if (config.shared_bytes > 0 &&
      static_cast<int>(config.shared_bytes) + figures.shared_bytes > shared_bytes_without_opt_in) {
    status = opt_in(kernel, kernel.large_shared_devices, device, max_dynamic_shared_size_bytes,
                    figures.max_dynamic_shared_bytes);
    if (status == Driver::success && device == kernel.device)
      kernel.plain_shared_bytes = static_cast<unsigned>(figures.max_dynamic_shared_bytes);
  }
  if (status == Driver::success && cluster[0] * cluster[1] * cluster[2] > portable_cluster_size) {
    status = opt_in(kernel, kernel.large_cluster_devices, device, non_portable_cluster_size_allowed, 1);
  }
  if (status != Driver::success) return status;
  const Driver::LaunchConfig launch{std::to_array(config.grid),
                                    std::to_array(config.block),
                                    config.shared_bytes,
                                    stream,
                                    attributes,
                                    count};
  return kernel.driver->launch_kernel_ex(&launch, kernel.native, arguments, nullptr);
}

std::string shape(const unsigned (&sizes)[3]) {
  return std::to_string(sizes[0]) + "x" + std::to_string(sizes[1]) + "x" + std::to_string(sizes[2]);
}

// Returns whether the launch has flags or a cluster. The two fields are adjacent, so one comparison covers
// both.
bool has_attributes(const kcache_launch_config& config) {
  constexpr size_t place = offsetof(kcache_launch_config, flags);
  static_assert(offsetof(kcache_launch_config, cluster) == place + sizeof config.flags);
  uint64_t both = 0;
  std::memcpy(&both, reinterpret_cast<const char*>(&config) + place, sizeof both);
  return both != 0;
}

Result<> check_shared_bytes(const kcache_kernel& kernel, unsigned shared_bytes) {
  const int max_bytes = kernel.attributes.max_dynamic_shared_bytes;
  if (shared_bytes <= static_cast<unsigned>(max_bytes)) return {};
  return Error::invalid(kernel.name + " can have " + std::to_string(max_bytes) +
                        " bytes of dynamic shared memory on this device, not " +
                        std::to_string(shared_bytes));
}

constexpr int untried = -1;

// This struct holds the arguments of kcache_kernel_launch().
struct LaunchCall {
  kcache_kernel* kernel;
  const kcache_launch_config* config;
  CUstream_st* stream;
  void** arguments;
};

// This is the slow path of kcache_kernel_launch(). `status` is the result of the plain launch, or `untried`
// if there was none. The arguments come through one reference, so that the fast path need not save registers.
[[gnu::cold, gnu::noinline]] kcache_status launch_carefully(const LaunchCall& call, int status) {
  kcache_kernel* kernel = call.kernel;
  const kcache_launch_config* config = call.config;
  return guarded({kernel, config}, [&]() -> Result<> {
    if (config->size < sizeof *config) return unsized_struct();
    if ((config->flags & ~KCACHE_LAUNCH_COOPERATIVE) != 0) return Error::invalid("unknown launch flags");
    if (auto fits = check_shared_bytes(*kernel, config->shared_bytes); !fits) return fits;
    const auto launch = [&](int device) {
      return launch_with_attributes(*kernel, device, *config, call.stream, call.arguments);
    };
    // The stream decides where the kernel runs, which is usually on the kernel's own device.
    if (status == untried) status = launch(kernel->device);
    if (kernel->driver->restore_context(status, kernel->device)) status = launch(kernel->device);
    if (status != Driver::success && kernel->driver->current_device() != kernel->device)
      status = launch(kernel->driver->current_device());
    if (status == Driver::success) return {};
    return kernel->driver->failure("cannot launch " + kernel->name + " of device " +
                                       std::to_string(kernel->device) + " as " + shape(config->grid) +
                                       " blocks of " + shape(config->block) + " threads",
                                   status);
  });
}

std::string list_of(const size_t* sizes, size_t count) {
  std::string text;
  for (size_t index = 0; index < count; ++index)
    text += (index > 0 ? ", " : "") + std::to_string(sizes[index]);
  return "(" + text + ")";
}

// Finds the kernel's function in the current context. Returns the driver's status.
int find_function(const kcache_kernel& kernel, void*& function) {
  const int status = kernel.driver->kernel_get_function(&function, kernel.native);
  if (!kernel.driver->restore_context(status, kernel.device)) return status;
  return kernel.driver->kernel_get_function(&function, kernel.native);
}

// Sets the best block size and the full grid, for blocks with this much dynamic shared memory. Returns the
// driver's status.
int find_occupancy(const kcache_kernel& kernel, unsigned shared_bytes, kcache_kernel_attributes& figures) {
  void* function = nullptr;
  int status = find_function(kernel, function);
  if (status != Driver::success) return status;
  status = kernel.driver->occupancy_block_size(&figures.full_grid_size, &figures.best_block_size, function,
                                               nullptr, shared_bytes, 0);
  if (const int width = kernel.required_cluster[0]; width > 1)
    figures.full_grid_size = std::max(figures.full_grid_size / width, 1) * width;
  return status;
}

Result<kcache_kernel_attributes> attributes_for(kcache_kernel& kernel, unsigned shared_bytes) {
  kcache_kernel_attributes figures = kernel.attributes;
  if (shared_bytes == 0) return figures;
  if (auto fits = check_shared_bytes(kernel, shared_bytes); !fits) return fits.error();
  int status = Driver::success;
  if (shared_bytes > kernel.plain_shared_bytes) {
    status = opt_in(kernel, kernel.large_shared_devices, kernel.device, max_dynamic_shared_size_bytes,
                    figures.max_dynamic_shared_bytes);
  }
  if (status == Driver::success) status = find_occupancy(kernel, shared_bytes, figures);
  if (status != Driver::success)
    return kernel.driver->failure("cannot find the occupancy of " + kernel.name, status);
  return figures;
}

Result<> fill_config(const kcache_kernel& kernel, int best_block_size, uint64_t threads,
                     kcache_launch_config& config) {
  if (config.size < sizeof config) return unsized_struct();
  const auto [width, height, depth] = kernel.required_cluster;
  if (height > 1 || depth > 1) {
    return Error::invalid(kernel.name +
                          " has __cluster_dims__ of more than one dimension, so give its grid yourself");
  }
  const auto block = static_cast<unsigned>(std::max(best_block_size, 1));
  const auto cluster = static_cast<uint64_t>(std::max(width, 1));
  const uint64_t clusters = threads == 0 ? 1 : (threads - 1) / (block * cluster) + 1;
  if (clusters > INT_MAX / cluster)
    return Error::invalid(std::to_string(threads) + " threads do not fit into one grid");
  config.grid[0] = static_cast<unsigned>(clusters * cluster);
  config.block[0] = block;
  config.grid[1] = config.grid[2] = config.block[1] = config.block[2] = 1;
  return {};
}

// Devices without clusters may refuse the query, which counts as no requirement.
int find_required_cluster(kcache_kernel& kernel) {
  // The attributes for the width, the height and the depth have consecutive numbers.
  int attribute = required_cluster_width;
  for (int& extent : kernel.required_cluster) {
    const int status = kernel.driver->kernel_get_attribute(&extent, attribute, kernel.native, kernel.device);
    if (status != Driver::success) extent = 0;
    ++attribute;
  }
  const auto [width, height, depth] = kernel.required_cluster;
  if (width * height * depth <= static_cast<int>(portable_cluster_size)) return Driver::success;
  return opt_in(kernel, kernel.large_cluster_devices, kernel.device, non_portable_cluster_size_allowed, 1);
}

// A driver before CUDA 13.2 reveals the number of parameters only by refusing the first index past the last.
std::optional<std::vector<size_t>> find_parameter_sizes(const kcache_kernel& kernel) {
  const Driver& driver = *kernel.driver;
  if (driver.kernel_get_param_info == nullptr) return std::nullopt;
  size_t count = SIZE_MAX;
  if (driver.kernel_get_param_count != nullptr &&
      driver.kernel_get_param_count(kernel.native, &count) != Driver::success)
    return std::nullopt;
  std::vector<size_t> sizes;
  while (sizes.size() < count) {
    size_t offset = 0;
    size_t size = 0;
    const int status = driver.kernel_get_param_info(kernel.native, sizes.size(), &offset, &size);
    if (status == Driver::invalid_value && count == SIZE_MAX) break;
    if (status != Driver::success) return std::nullopt;
    sizes.push_back(size);
  }
  return sizes;
}

}  // namespace

Result<> kcache::core::describe(kcache_kernel& kernel) {
  const Driver& driver = *kernel.driver;
  kernel.launch = driver.launch_kernel;
  kcache_kernel_attributes& figures = kernel.attributes;
  // This is where a driver that loads lazily finds that the code does not suit the device.
  void* function = nullptr;
  int status = find_function(kernel, function);
  for (const auto& [figure, attribute] : {std::pair(&figures.registers, register_count),
                                          {&figures.shared_bytes, shared_size_bytes},
                                          {&figures.local_bytes, local_size_bytes},
                                          {&figures.constant_bytes, const_size_bytes},
                                          {&figures.max_block_size, max_threads_per_block}}) {
    if (status == Driver::success)
      status = driver.kernel_get_attribute(figure, attribute, kernel.native, kernel.device);
  }
  int max_shared = 0;
  if (status == Driver::success)
    status = driver.device_get_attribute(&max_shared, device_shared_bytes_with_opt_in, kernel.device);
  if (status == Driver::success) status = find_required_cluster(kernel);
  if (status == Driver::success) status = find_occupancy(kernel, 0, figures);
  if (status != Driver::success) return driver.failure("cannot load the kernel " + kernel.name, status);
  kernel.plain_shared_bytes =
      static_cast<unsigned>(std::max(shared_bytes_without_opt_in - figures.shared_bytes, 0));
  figures.max_dynamic_shared_bytes = std::max(max_shared, shared_bytes_without_opt_in) - figures.shared_bytes;

  kernel.parameter_sizes = find_parameter_sizes(kernel);
  return {};
}

kcache_kernel* kcache_kernel_retain(kcache_kernel* kernel) {
  if (kernel != nullptr) kernel->program->references.fetch_add(1, std::memory_order_relaxed);
  return kernel;
}

void kcache_kernel_release(kcache_kernel* kernel) {
  if (kernel != nullptr) kcache_program_release(kernel->program);
}

kcache_status kcache_kernel_get_attributes(const kcache_kernel* kernel,
                                           kcache_kernel_attributes* attributes) {
  return guarded({kernel, attributes}, [&] { return fill_struct(attributes, kernel->attributes); });
}

kcache_status kcache_kernel_get_attributes_shared(kcache_kernel* kernel, unsigned shared_bytes,
                                                  kcache_kernel_attributes* attributes) {
  return guarded({kernel, attributes}, [&]() -> Result<> {
    const auto figures = attributes_for(*kernel, shared_bytes);
    if (!figures) return figures.error();
    return fill_struct(attributes, *figures);
  });
}

CUkern_st* kcache_kernel_native(const kcache_kernel* kernel) {
  return kernel != nullptr ? static_cast<CUkern_st*>(kernel->native) : nullptr;
}

kcache_status kcache_kernel_function(const kcache_kernel* kernel, CUfunc_st** function) {
  return guarded({kernel, function}, [&]() -> Result<> {
    if (auto current = kernel->driver->need_context(kernel->device); !current) return current;
    void* found = nullptr;
    const int status = find_function(*kernel, found);
    *function = static_cast<CUfunc_st*>(found);
    if (status == Driver::success) return {};
    return kernel->driver->failure("cannot load the kernel " + kernel->name, status);
  });
}

kcache_status kcache_kernel_config_for(const kcache_kernel* kernel, uint64_t threads,
                                       kcache_launch_config* config) {
  return guarded({kernel, config},
                 [&] { return fill_config(*kernel, kernel->attributes.best_block_size, threads, *config); });
}

kcache_status kcache_kernel_config_for_shared(kcache_kernel* kernel, uint64_t threads, unsigned shared_bytes,
                                              kcache_launch_config* config) {
  return guarded({kernel, config}, [&]() -> Result<> {
    const auto figures = attributes_for(*kernel, shared_bytes);
    if (!figures) return figures.error();
    Result<> filled = fill_config(*kernel, figures->best_block_size, threads, *config);
    if (filled) config->shared_bytes = shared_bytes;
    return filled;
  });
}

kcache_status kcache_kernel_check_arguments(const kcache_kernel* kernel, size_t count, const size_t* sizes) {
  return guarded({kernel}, [&]() -> Result<> {
    const auto& wanted = kernel->parameter_sizes;
    if (count > 0 && sizes == nullptr) return Error::invalid("the sizes are null");
    if (!wanted || std::equal(sizes, sizes + count, wanted->begin(), wanted->end())) return {};
    return Error::invalid(kernel->name + " takes arguments of " + list_of(wanted->data(), wanted->size()) +
                          " bytes, and was given " + list_of(sizes, count));
  });
}

kcache_status kcache_kernel_launch(kcache_kernel* kernel, const kcache_launch_config* config,
                                   CUstream_st* stream, void** arguments) {
  LaunchCall call{kernel, config, stream, arguments};
  // This makes the compiler reload `stream` and `arguments` from memory, which leaves it enough free
  // registers that it saves none.
  asm("" : "+m"(call));
  int status = untried;
  if (kernel != nullptr && config != nullptr && config->size >= sizeof *config && !has_attributes(*config) &&
      config->shared_bytes <= kernel->plain_shared_bytes) [[likely]] {
    status = kernel->launch(kernel->native, config->grid[0], config->grid[1], config->grid[2],
                            config->block[0], config->block[1], config->block[2], config->shared_bytes,
                            call.stream, call.arguments, nullptr);
  }
  return status == Driver::success ? KCACHE_OK : launch_carefully(call, status);
}
