#include "client/library/client.hpp"
#include "client/library/compiling.hpp"
#include "client/pool/boundary.hpp"

using namespace kcache::core;

namespace {

// This struct holds the arguments that all calls of the memo have. A Recipe is a kcache_source or a
// kcache_link.
template <typename Recipe>
struct MemoCall {
  kcache_client* client;
  const void* signature;
  size_t size;
  unsigned flags;
  Recipe* (*make_recipe)(void* context);
  void* context;
};

Memo::Key memo_key(const void* signature, size_t size) {
  const Driver* driver = Driver::get();
  return {{static_cast<const char*>(signature), size}, driver != nullptr ? driver->current_device() : 0};
}

bool is_kept_out(const kcache_source& source) {
  return source.bypasses_cache;
}
bool is_kept_out(const kcache_link& link) {
  return link.bypasses_cache();
}

template <typename Recipe>
Result<ProgramHandle> from_memo(const MemoCall<Recipe>& call) {
  // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): guarded() has refused a null client.
  kcache_client& client = *call.client;
  if (call.signature == nullptr && call.size > 0) return Error::invalid("the signature is null");
  const Memo::Key key = memo_key(call.signature, call.size);
  const bool uses_memo = (call.flags & KCACHE_BYPASS_MEMO) == 0 && !client.is_disabled;
  if (uses_memo) {
    if (ProgramHandle known = client.memo.find_program(key)) return known;
  }
  const std::unique_ptr<Recipe> recipe(call.make_recipe(call.context));
  if (!recipe) return Error::invalid("the callback gave no source or link");
  const CancelScope scope(client.should_cancel);
  ProgramHandle program = compile_program(*client.pool, *recipe);
  if (!uses_memo || program->error || is_kept_out(*recipe)) return program;
  return client.memo.add(key, program);
}

template <typename Recipe>
kcache_status memo_program(const MemoCall<Recipe>& call, kcache_program** program) {
  if (program != nullptr) *program = nullptr;
  return guarded({call.client, call.make_recipe, program}, [&]() -> Result<> {
    auto found = from_memo(call);
    if (!found) return found.error();
    return hand_over(std::move(*found), program);
  });
}

template <typename Recipe>
struct KernelCall : MemoCall<Recipe> {
  const char* name;
  kcache_kernel** kernel;
};

// This is the slow path of memo_kernel(). It takes its arguments through one reference, so that the fast path
// need not keep them in registers.
template <typename Recipe>
[[gnu::cold, gnu::noinline]] kcache_status load_into_memo(const KernelCall<Recipe>& call) {
  return guarded({call.client, call.make_recipe, call.name, call.kernel}, [&]() -> Result<> {
    const auto program = from_memo<Recipe>(call);
    if (!program) return program.error();
    const auto found = (*program)->kernel(call.name);
    if (!found) return found.error();
    *call.kernel = kcache_kernel_retain(*found);
    return {};
  });
}

// The fast path reads the arguments and not `call`, which the compiler would load from memory again.
template <typename Recipe>
[[gnu::always_inline]] inline kcache_status memo_kernel(kcache_client* client, const void* signature,
                                                        size_t size, unsigned flags,
                                                        Recipe* (*make_recipe)(void*), void* context,
                                                        const char* name, kcache_kernel** kernel) {
  const KernelCall<Recipe> call{{client, signature, size, flags, make_recipe, context}, name, kernel};
  // Only the first call of Driver::get() can throw. is_open() leaves that call to load_into_memo(), which
  // catches exceptions.
  if (client != nullptr && signature != nullptr && name != nullptr && kernel != nullptr && flags == 0 &&
      Driver::is_open()) {
    if (kcache_kernel* known = client->memo.find_kernel(memo_key(signature, size), name)) {
      *kernel = known;
      return KCACHE_OK;
    }
  }
  return load_into_memo(call);
}

}  // namespace

kcache_status kcache_memo_program(kcache_client* client, const void* signature, size_t size, unsigned flags,
                                  kcache_source_callback build, void* context, kcache_program** program) {
  return memo_program<kcache_source>({client, signature, size, flags, build, context}, program);
}

kcache_status kcache_memo_link_program(kcache_client* client, const void* signature, size_t size,
                                       unsigned flags, kcache_link_callback build, void* context,
                                       kcache_program** program) {
  return memo_program<kcache_link>({client, signature, size, flags, build, context}, program);
}

[[gnu::flatten]] kcache_status kcache_memo_kernel(kcache_client* client, const void* signature, size_t size,
                                                  unsigned flags, kcache_source_callback build, void* context,
                                                  const char* name, kcache_kernel** kernel) {
  return memo_kernel(client, signature, size, flags, build, context, name, kernel);
}

[[gnu::flatten]] kcache_status kcache_memo_link_kernel(kcache_client* client, const void* signature,
                                                       size_t size, unsigned flags,
                                                       kcache_link_callback build, void* context,
                                                       const char* name, kcache_kernel** kernel) {
  return memo_kernel(client, signature, size, flags, build, context, name, kernel);
}
