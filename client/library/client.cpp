#include "client/gpu/driver_version.hpp"
#include "client/library/async_compiles.hpp"
#include "client/library/boundary.hpp"
#include "client/library/memo.hpp"
#include "client/library/process_counters.hpp"
#include "client/library/source.hpp"
#include "client/process/process_context.hpp"
#include "common/tools/validation.hpp"

using namespace kcache::core;

// This is the C handle of a client. The caller of kcache_client_create() owns it, and any thread may use_memo
// it.
struct kcache_client {
  std::shared_ptr<ClientPool> pool;
  Memo memo;
  bool is_disabled;
  AsyncCompiles async_compiles;
};

namespace {

constexpr size_t default_memo_capacity = 5000;

// Returns the source's request, with the architecture and the driver filled in. An error is counted as a
// failed request. A link is not complete before its sources have been compiled, and so cannot be validated
// yet.
Result<Request> request_of(const kcache_source& source, bool is_complete = true) {
  const auto fail = [](const Error& error) {
    count(error);
    return error;
  };
  auto request = source.to_request();
  if (!request) return fail(request.error());
  if (const auto resolved = resolve_arch(*request); !resolved) return fail(resolved.error());
  if (request->driver.empty()) request->driver = driver_version();
  if (source.bypasses_cache && is_complete) {
    if (const auto valid = validate(*request); !valid) return fail(valid.error());
  }
  return request;
}

ProgramHandle compile(kcache_client& client, const kcache_source& source) {
  auto request = request_of(source);
  if (!request) return make_program(source.request, request.error());
  return make_program(*request, client.pool->compile(*request, source.bypasses_cache));
}

ProgramHandle run_link(kcache_client& client, const kcache_link& link) {
  auto request = request_of(link.settings, false);
  if (!request) return make_program(link.settings.request, request.error());
  std::vector<LinkPart> parts;
  bool bypasses_cache = link.settings.bypasses_cache;
  for (const auto& part : link.parts) {
    const auto* source = std::get_if<kcache_source>(&part);
    if (source == nullptr) {
      parts.emplace_back(std::get<LinkInput>(part));
      continue;
    }
    auto fragment = source->to_request();
    if (!fragment) return make_program(*request, fragment.error());
    if (is_native_arch(fragment->arch)) {
      if (const auto resolved = resolve_arch(*fragment); !resolved)
        return make_program(*request, resolved.error());
    }
    bypasses_cache = bypasses_cache || source->bypasses_cache;
    parts.emplace_back(std::move(*fragment));
  }
  auto linked = link_parts(*request, std::move(parts), [&](std::vector<Request>& requests) {
    if (!bypasses_cache) return client.pool->compile_all(requests);
    std::vector<Result<Compiled>> results;
    for (Request& one : requests) results.push_back(client.pool->compile(one, true));
    return results;
  });
  ProgramHandle program = make_program(*request, std::move(linked));
  program->lowered_names.insert(link.lowered_names.begin(), link.lowered_names.end());
  return program;
}

Memo::Key memo_key(const void* signature, size_t size) {
  const Driver* driver = Driver::get();
  return {{static_cast<const char*>(signature), size}, driver != nullptr ? driver->current_device() : 0};
}

bool uses_memo(const kcache_client& client, unsigned flags) {
  return (flags & KCACHE_BYPASS_MEMO) == 0 && !client.is_disabled;
}

Result<ProgramHandle> from_memo(kcache_client& client, const Memo::Key& key, bool use_memo,
                                kcache_source_callback build, void* context) {
  if (key.signature.data() == nullptr && !key.signature.empty())
    return Error{ErrorCode::invalid_argument, "the signature is null"};
  if (use_memo) {
    if (ProgramHandle known = client.memo.find_program(key)) return known;
  }
  const std::unique_ptr<kcache_source> source(build(context));
  if (!source) return Error{ErrorCode::invalid_argument, "the callback gave no source"};
  ProgramHandle program = compile(client, *source);
  if (!use_memo || program->error || source->bypasses_cache) return program;

  return client.memo.add(key, program);
}

// This struct holds the arguments of kcache_memo_kernel().
struct KernelCall {
  kcache_client* client;
  const void* signature;
  size_t size;
  unsigned flags;
  kcache_source_callback build;
  void* context;
  const char* name;
  kcache_kernel** kernel;
};

// This is the slow path of kcache_memo_kernel(). It takes its arguments through one reference, so that the
// fast path need not keep them in registers.
[[gnu::cold, gnu::noinline]] kcache_status load_into_memo(const KernelCall& call) {
  return guarded(
      [&]() -> Result<> {
        const Memo::Key key = memo_key(call.signature, call.size);
        const auto program =
            from_memo(*call.client, key, uses_memo(*call.client, call.flags), call.build, call.context);
        if (!program) return program.error();
        const auto found = (*program)->kernel(call.name);
        if (!found) return found.error();
        *call.kernel = kcache_kernel_retain(*found);
        return {};
      },
      call.client, call.build, call.name, call.kernel);
}

}  // namespace

kcache_status kcache_client_create(const kcache_client_options* options, kcache_client** client) {
  return guarded(
      [&]() -> Result<> {
        kcache_client_options known{};
        if (options != nullptr) {
          if (options->size < sizeof options->size) return unsized_struct();
          std::memcpy(&known, options, std::min(options->size, sizeof known));
        }
        const size_t memo_capacity = known.memo_capacity != 0 ? known.memo_capacity : default_memo_capacity;
        *client = new kcache_client{
            std::make_shared<ClientPool>(known), Memo(memo_capacity), is_switched_on("KCACHE_DISABLE"), {}};
        return {};
      },
      client);
}

void kcache_client_release(kcache_client* client) {
  if (client != nullptr) client->pool->close_log();
  delete client;
}

kcache_status kcache_compile(kcache_client* client, const kcache_source* source, kcache_program** program) {
  if (program != nullptr) *program = nullptr;
  return guarded([&] { return hand_over(compile(*client, *source), program); }, client, source, program);
}

kcache_status kcache_compile_all(kcache_client* client, size_t count, const kcache_source* const* sources,
                                 kcache_program** programs) {
  if (count == 0) return KCACHE_OK;
  return guarded(
      [&]() -> Result<> {
        std::fill_n(programs, count, nullptr);
        if (std::count(sources, sources + count, nullptr) > 0)
          return Error{ErrorCode::invalid_argument, "a source is null"};
        std::vector<ProgramHandle> made(count);
        std::vector<Request> requests;
        requests.reserve(count);
        for (size_t index = 0; index < count; ++index) {
          const kcache_source& source = *sources[index];
          if (source.bypasses_cache) {
            made[index] = compile(*client, source);
          } else if (auto request = request_of(source)) {
            requests.push_back(std::move(*request));
          } else {
            made[index] = make_program(source.request, request.error());
          }
        }
        std::vector<Result<Compiled>> results = client->pool->compile_all(requests);
        // The results belong, in order, to the sources that have no program yet.
        size_t next = 0;
        for (size_t index = 0; index < count; ++index) {
          if (made[index]) continue;
          made[index] = make_program(requests[next], std::move(results[next]));
          ++next;
        }
        for (size_t index = 0; index < count; ++index) programs[index] = made[index].release();
        return {};
      },
      client, sources, programs);
}

kcache_status kcache_start(kcache_client* client, const kcache_source* source, kcache_pending** pending) {
  return guarded(
      [&]() -> Result<> {
        auto request = request_of(*source);
        if (!request) return request.error();
        auto made = std::make_unique<kcache_pending>();
        made->compile =
            std::make_shared<AsyncCompile>(client->pool, std::move(*request), source->bypasses_cache);
        made->compile->remember_working_directory();
        if (auto started = client->async_compiles.start(made->compile); !started) return started;
        *pending = made.release();
        return {};
      },
      client, source, pending);
}

int kcache_pending_is_ready(const kcache_pending* pending) {
  return pending != nullptr && pending->compile->is_ready() ? 1 : 0;
}

kcache_status kcache_pending_wait(const kcache_pending* pending, kcache_program** program) {
  if (program != nullptr) *program = nullptr;
  return guarded(
      [&] {
        ProgramHandle made = pending->compile->wait();
        if (!made) throw std::bad_alloc();
        return hand_over(std::move(made), program);
      },
      pending, program);
}

void kcache_pending_release(kcache_pending* pending) {
  delete pending;
}

kcache_status kcache_link_run(kcache_client* client, const kcache_link* link, kcache_program** program) {
  if (program != nullptr) *program = nullptr;
  return guarded([&] { return hand_over(run_link(*client, *link), program); }, client, link, program);
}

kcache_status kcache_memo_program(kcache_client* client, const void* signature, size_t size, unsigned flags,
                                  kcache_source_callback build, void* context, kcache_program** program) {
  if (program != nullptr) *program = nullptr;
  return guarded(
      [&]() -> Result<> {
        auto found = from_memo(*client, memo_key(signature, size), uses_memo(*client, flags), build, context);
        if (!found) return found.error();
        return hand_over(std::move(*found), program);
      },
      client, build, program);
}

kcache_status kcache_memo_kernel(kcache_client* client, const void* signature, size_t size, unsigned flags,
                                 kcache_source_callback build, void* context, const char* name,
                                 kcache_kernel** kernel) {
  const KernelCall call{client, signature, size, flags, build, context, name, kernel};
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
