#include "client/driver_version.hpp"
#include "client/library/boundary.hpp"
#include "client/library/early_compiles.hpp"
#include "client/library/memo.hpp"
#include "client/library/source.hpp"
#include "client/library/tally.hpp"
#include "client/process_context.hpp"

using namespace kcache::core;

struct kcache_client {
  std::shared_ptr<Engine> engine;
  Memo memo;
  bool is_disabled;
  EarlyCompiles early;
};

namespace {

constexpr size_t usual_memo_capacity = 5000;

Result<Request> request_of(const kcache_source& source) {
  auto request = source.to_request();
  Result<> ready = request ? aim_at_device(*request) : request.error();
  if (ready && request->driver.empty()) request->driver = driver_version();
  if (ready && source.bypasses_cache && !request->is_link()) ready = validate(*request);
  if (ready) return request;
  count(ready.error());
  return ready.error();
}

ProgramHandle compile(kcache_client& client, const kcache_source& source) {
  auto request = request_of(source);
  if (!request) return make_program(source.request, request.error());
  return make_program(*request, client.engine->compile(*request, source.bypasses_cache));
}

ProgramHandle run_link(kcache_client& client, const kcache_link& link) {
  auto request = request_of(link.settings);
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
    if (const auto aimed = is_native_arch(fragment->arch) ? aim_at_device(*fragment) : Result<>(); !aimed)
      return make_program(*request, aimed.error());
    bypasses_cache = bypasses_cache || source->bypasses_cache;
    parts.emplace_back(std::move(*fragment));
  }
  auto linked = link_parts(*request, std::move(parts), [&](std::vector<Request>& requests) {
    if (!bypasses_cache) return client.engine->compile_all(requests);
    std::vector<Result<Compiled>> results;
    for (Request& one : requests) results.push_back(client.engine->compile(one, true));
    return results;
  });
  ProgramHandle program = make_program(*request, std::move(linked));
  program->lowered_names.insert(program->lowered_names.end(), link.lowered_names.begin(),
                                link.lowered_names.end());
  return program;
}

Memo::Key memo_key(const void* signature, size_t size) {
  const Driver* driver = Driver::get();
  return {{static_cast<const char*>(signature), size}, driver != nullptr ? driver->current_device() : 0};
}

bool uses_memo(const kcache_client& client, unsigned flags) {
  return (flags & KCACHE_BYPASS_MEMO) == 0 && !client.is_disabled;
}

Result<ProgramHandle> from_memo(kcache_client& client, const Memo::Key& key, bool use,
                                kcache_source_callback build, void* context) {
  if (key.signature.data() == nullptr && !key.signature.empty())
    return Error{ErrorCode::invalid_argument, "the signature is null"};
  if (use) {
    const std::lock_guard lock(state_mutex);
    if (Memo::Item* item = client.memo.find(key)) {
      ++counters.memo_hits;
      return ProgramHandle(kcache_program_retain(item->program.get()));
    }
  }
  const std::unique_ptr<kcache_source> source(build(context));
  if (!source) return Error{ErrorCode::invalid_argument, "the callback gave no source"};
  ProgramHandle program = compile(client, *source);
  if (!use || program->error || source->bypasses_cache) return program;

  ProgramHandle evicted;
  const std::lock_guard lock(state_mutex);
  // Threads that missed together must end up with one program, and so with one copy of its globals.
  if (Memo::Item* item = client.memo.find(key))
    return ProgramHandle(kcache_program_retain(item->program.get()));
  evicted = client.memo.add(key, ProgramHandle(kcache_program_retain(program.get())));
  return program;
}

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

// Given a reference, the caller keeps nothing in registers for this.
[[gnu::cold, gnu::noinline]] kcache_status load_into_memo(const KernelCall& call) {
  return guarded(
      [&]() -> Result<> {
        const Memo::Key key = memo_key(call.signature, call.size);
        const auto program =
            from_memo(*call.client, key, uses_memo(*call.client, call.flags), call.build, call.context);
        const auto found = program ? (*program)->kernel(call.name) : program.error();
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
        if (options != nullptr && options->size < sizeof options->size) return unsized_struct();
        if (options != nullptr) std::memcpy(&known, options, std::min(options->size, sizeof known));
        *client =
            new kcache_client{std::make_shared<Engine>(known),
                              Memo(known.memo_capacity != 0 ? known.memo_capacity : usual_memo_capacity),
                              is_switched_on("KCACHE_DISABLE"),
                              {}};
        return {};
      },
      client);
}

void kcache_client_release(kcache_client* client) {
  if (client != nullptr) client->engine->close_log();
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
        std::vector<Result<Compiled>> results = client->engine->compile_all(requests);
        for (size_t index = 0, next = 0; index < count; ++index) {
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
            std::make_shared<EarlyCompile>(client->engine, std::move(*request), source->bypasses_cache);
        if (auto started = client->early.start(made->compile); !started) return started;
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
      [&] {
        auto found = from_memo(*client, memo_key(signature, size), uses_memo(*client, flags), build, context);
        return found ? hand_over(std::move(*found), program) : found.error();
      },
      client, build, program);
}

kcache_status kcache_memo_kernel(kcache_client* client, const void* signature, size_t size, unsigned flags,
                                 kcache_source_callback build, void* context, const char* name,
                                 kcache_kernel** kernel) {
  const KernelCall call{client, signature, size, flags, build, context, name, kernel};
  // Only the first call of Driver::get() can throw, and that is made below.
  if (client != nullptr && signature != nullptr && name != nullptr && kernel != nullptr && flags == 0 &&
      Driver::is_open()) {
    const Memo::Key key = memo_key(signature, size);
    const std::lock_guard lock(state_mutex);
    const Memo::Item* item = client->memo.find(key);
    if (kcache_kernel* known = item != nullptr ? item->program->known_kernel(key.device, name) : nullptr) {
      ++counters.memo_hits;
      item->program->references.fetch_add(1, std::memory_order_relaxed);
      *kernel = known;
      return KCACHE_OK;
    }
  }
  return load_into_memo(call);
}
