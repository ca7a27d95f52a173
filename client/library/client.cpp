#include "client/library/client.hpp"

#include "client/library/compiling.hpp"
#include "client/library/pending.hpp"
#include "client/pool/boundary.hpp"
#include "client/process/process_context.hpp"

using namespace kcache::core;

// In this file, a Recipe is a kcache_source or a kcache_link.
namespace {

constexpr size_t default_memo_capacity = 5000;

template <typename Recipe>
kcache_status compile_one(kcache_client* client, const Recipe* recipe, kcache_program** program) {
  if (program != nullptr) *program = nullptr;
  return guarded({client, recipe, program}, [&] {
    const CancelScope scope(client->should_cancel);
    return hand_over(compile_program(*client->pool, *recipe), program);
  });
}

template <typename Recipe>
kcache_status compile_each(kcache_client* client, size_t count, const Recipe* const* recipes,
                           kcache_program** programs) {
  if (count == 0) return KCACHE_OK;
  return guarded({client, recipes, programs}, [&]() -> Result<> {
    std::fill_n(programs, count, nullptr);
    if (std::count(recipes, recipes + count, nullptr) > 0)
      return Error::invalid("a source is null, or a link is");
    const CancelScope scope(client->should_cancel);
    std::vector<ProgramHandle> made = compile_programs(*client->pool, std::span(recipes, count));
    for (size_t index = 0; index < count; ++index) programs[index] = made[index].release();
    return {};
  });
}

Result<> start_pending(kcache_client& client, const kcache_source& source, PendingProgram& pending) {
  if (!source.fatbin_archs.empty()) return pending.start_in_background();
  auto request = request_of(source);
  if (!request) return request.error();
  return pending.start_request(source.bypasses_cache ? nullptr : &client.started, std::move(*request));
}

Result<> start_pending(kcache_client& /*client*/, const kcache_link& /*link*/, PendingProgram& pending) {
  return pending.start_in_background();
}

template <typename Recipe>
kcache_status start_compiling(kcache_client* client, const Recipe* recipe, kcache_pending** pending) {
  return guarded({client, recipe, pending}, [&]() -> Result<> {
    auto settled = for_any_thread(*recipe);
    if (!settled) return settled.error();
    const auto kept = std::make_shared<const Recipe>(std::move(*settled));
    const auto make = [pool = client->pool, kept] { return compile_program(*pool, *kept); };
    auto made = std::make_unique<kcache_pending>();
    made->program = std::make_shared<PendingProgram>(client->pool, kept->source_requests(), make);
    made->should_cancel = client->should_cancel;
    const CancelScope scope(client->should_cancel);
    if (auto started = start_pending(*client, *kept, *made->program); !started) return started;
    *pending = made.release();
    return {};
  });
}

}  // namespace

// Only the Python module uses this, as a `should_cancel` that needs no GIL.
extern "C" int kcache_cancel_if_not_null(void* context) {
  return context != nullptr ? 1 : 0;
}

kcache_status kcache_client_create(const kcache_client_options* options, kcache_client** client) {
  return guarded({client}, [&]() -> Result<> {
    const auto known = options != nullptr ? read_struct(*options) : kcache_client_options{};
    if (!known) return known.error();
    const size_t memo_capacity = known->memo_capacity != 0 ? known->memo_capacity : default_memo_capacity;
    std::function<bool()> should_cancel;
    if (known->should_cancel != nullptr)
      should_cancel = [ask = known->should_cancel, context = known->cancel_context] {
        return ask(context) != 0;
      };
    *client = new kcache_client{std::make_shared<ClientPool>(*known),
                                Memo(memo_capacity),
                                is_switched_on("KCACHE_DISABLE"),
                                std::move(should_cancel),
                                {}};
    return {};
  });
}

void kcache_client_release(kcache_client* client) {
  if (client != nullptr) client->pool->close_log();
  delete client;
}

kcache_status kcache_compile(kcache_client* client, const kcache_source* source, kcache_program** program) {
  return compile_one(client, source, program);
}

kcache_status kcache_compile_all(kcache_client* client, size_t count, const kcache_source* const* sources,
                                 kcache_program** programs) {
  return compile_each(client, count, sources, programs);
}

kcache_status kcache_start(kcache_client* client, const kcache_source* source, kcache_pending** pending) {
  return start_compiling(client, source, pending);
}

kcache_status kcache_link_run(kcache_client* client, const kcache_link* link, kcache_program** program) {
  return compile_one(client, link, program);
}

kcache_status kcache_link_all(kcache_client* client, size_t count, const kcache_link* const* links,
                              kcache_program** programs) {
  return compile_each(client, count, links, programs);
}

kcache_status kcache_link_start(kcache_client* client, const kcache_link* link, kcache_pending** pending) {
  return start_compiling(client, link, pending);
}

kcache_status kcache_get_counters(kcache_counters* counters) {
  return guarded({counters}, [&] {
    kcache_counters values = process_counters();
    values.memo_hits = Memo::hits();
    return fill_struct(counters, values);
  });
}
