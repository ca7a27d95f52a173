#pragma once

#include <kcache/error.hpp>

#include <atomic>
#include <memory>
#include <type_traits>

namespace kcache {

// Gives the size of a grid, a block or a cluster. It converts from one to three numbers, or from a dim3. It
// is a plain value that any thread may copy.
struct Dim {
  constexpr Dim() = default;
  template <typename X, typename Y = int, typename Z = int,
            typename = std::enable_if_t<std::is_integral_v<X>>>
  constexpr Dim(X width, Y height = 1, Z depth = 1) : x(extent(width)), y(extent(height)), z(extent(depth)) {}
  template <typename T, typename = decltype(std::declval<T>().z)>
  constexpr Dim(const T& other) : x(other.x), y(other.y), z(other.z) {}

  unsigned x = 1;
  unsigned y = 1;
  unsigned z = 1;

 private:
  // A number that is negative or too large makes the launch fail, and does not wrap around.
  template <typename Number>
  static constexpr unsigned extent(Number number) {
    return static_cast<uint64_t>(number) > ~0U ? ~0U : static_cast<unsigned>(number);
  }
};

// Describes the shape of a launch. Its modifiers return a changed copy. It is a plain value that any thread
// may copy.
class Config {
 public:
  Config(Dim grid, Dim block)
      : config_{sizeof config_, {grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, 0, 0, {}, 0} {}

  [[nodiscard]] Config shared_bytes(unsigned bytes) const {
    Config changed = *this;
    changed.config_.shared_bytes = bytes;
    return changed;
  }
  [[nodiscard]] Config cooperative() const {
    Config changed = *this;
    changed.config_.flags |= KCACHE_LAUNCH_COOPERATIVE;
    return changed;
  }
  [[nodiscard]] Config cluster(Dim blocks) const {
    Config changed = *this;
    changed.config_.cluster[0] = blocks.x;
    changed.config_.cluster[1] = blocks.y;
    changed.config_.cluster[2] = blocks.z;
    return changed;
  }

  Dim grid() const { return {config_.grid[0], config_.grid[1], config_.grid[2]}; }
  Dim block() const { return {config_.block[0], config_.block[1], config_.block[2]}; }

 private:
  friend class Kernel;
  kcache_launch_config config_;
};

// Launches a loaded kernel. The caller owns it, and any thread may use it. It keeps its code loaded for as
// long as it lives, and copies share that code.
class Kernel {
 public:
  Kernel() = default;
  // Takes ownership of the handle.
  explicit Kernel(kcache_kernel* kernel) noexcept : kernel_(kernel) {}
  Kernel(const Kernel& other) : kernel_(other.kernel_) {}
  Kernel(Kernel&& other) noexcept : kernel_(std::move(other.kernel_)) {}
  Kernel& operator=(Kernel other) noexcept {
    kernel_ = std::move(other.kernel_);
    checked_.store(nullptr, std::memory_order_relaxed);
    return *this;
  }

  explicit operator bool() const noexcept { return handle() != nullptr; }

  // Returns a launch of at least this many threads in one dimension, in blocks of the size with the best
  // occupancy.
  Config config_for(uint64_t threads) const {
    Config config(1, 1);
    detail::check(kcache_kernel_config_for(handle(), threads, &config.config_));
    return config;
  }

  // Does the same for blocks that each have this much dynamic shared memory.
  Config config_for(uint64_t threads, unsigned shared_bytes) const {
    Config config(1, 1);
    detail::check(kcache_kernel_config_for_shared(handle(), threads, shared_bytes, &config.config_));
    return config;
  }

  // `stream` is a CUstream or a cudaStream_t. The arguments are not converted: their number and sizes
  // must be the kernel's, which is checked once for each list of types.
  template <typename... Arguments>
  void launch(const Config& config, CUstream_st* stream, const Arguments&... arguments) const {
    static_assert((std::is_trivially_copy_constructible_v<Arguments> && ...),
                  "a kernel's arguments are copied as bytes, and cannot be arrays");
    // NOLINTNEXTLINE(bugprone-sizeof-expression): the size of a pointer is meant.
    static constexpr size_t sizes[] = {sizeof(Arguments)..., 0};
    void* pointers[sizeof...(Arguments) + (sizeof...(Arguments) == 0)] = {
        const_cast<void*>(static_cast<const void*>(std::addressof(arguments)))...};
    detail::check(checked_.load(std::memory_order_relaxed) == sizes
                      ? kcache_kernel_launch(handle(), &config.config_, stream, pointers)
                      : check_and_launch(config, stream, pointers, sizeof...(Arguments), sizes));
  }

  kcache_kernel_attributes attributes() const {
    kcache_kernel_attributes attributes{};
    attributes.size = sizeof attributes;
    detail::check(kcache_kernel_get_attributes(handle(), &attributes));
    return attributes;
  }

  // Returns the attributes, with the best block size and the full grid computed for blocks that each have
  // this much dynamic shared memory.
  kcache_kernel_attributes attributes_for(unsigned shared_bytes) const {
    kcache_kernel_attributes attributes{};
    attributes.size = sizeof attributes;
    detail::check(kcache_kernel_get_attributes_shared(handle(), shared_bytes, &attributes));
    return attributes;
  }

  // These return the CUkernel, and the CUfunction of the current context.
  CUkern_st* native() const noexcept { return kcache_kernel_native(handle()); }
  CUfunc_st* function() const {
    CUfunc_st* function = nullptr;
    detail::check(kcache_kernel_function(handle(), &function));
    return function;
  }

  kcache_kernel* handle() const noexcept { return kernel_.get(); }

 private:
  [[gnu::cold, gnu::noinline]] kcache_status check_and_launch(const Config& config, CUstream_st* stream,
                                                              void** pointers, size_t count,
                                                              const size_t* sizes) const {
    detail::check(kcache_kernel_check_arguments(handle(), count, sizes));
    checked_.store(sizes, std::memory_order_relaxed);
    return kcache_kernel_launch(handle(), &config.config_, stream, pointers);
  }

  detail::Handle<kcache_kernel, kcache_kernel_release, kcache_kernel_retain> kernel_;
  mutable std::atomic<const size_t*> checked_{nullptr};
};

}  // namespace kcache
