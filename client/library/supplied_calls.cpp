// This file has the C functions for supplied results.

#include "client/library/client.hpp"
#include "client/library/supplied_build.hpp"
#include "client/pool/boundary.hpp"
#include "client/process/process_context.hpp"

using namespace kcache::core;

// This is the C handle of a SuppliedBuild. The caller owns it.
struct kcache_build : SuppliedBuild {
  using SuppliedBuild::SuppliedBuild;
};

namespace {

Result<BuildRequest> read_build_request(const kcache_build_request& theirs) {
  const auto known = read_struct(theirs);
  if (!known) return known.error();
  if (known->tool == nullptr) return Error{ErrorCode::invalid_argument, "the tool's name is null"};
  auto key = bytes_from(known->key, known->key_size);
  if (!key) return key.error();
  return BuildRequest{known->tool, std::move(*key), known->name != nullptr ? known->name : "", "",
                      known->never_waits != 0};
}

kcache_status begin_build(kcache_client* client, const kcache_build_request* request, bool replaces,
                          kcache_build** build) {
  if (build != nullptr) *build = nullptr;
  return guarded(
      [&]() -> Result<> {
        auto known = read_build_request(*request);
        if (!known) return known.error();
        if (replaces) known->refresh = new_refresh_name();
        auto made = std::make_unique<kcache_build>(client->pool, std::move(*known));
        const CancelScope scope(client->should_cancel);
        if (auto begun = made->begin(); !begun) return begun;
        *build = made.release();
        return {};
      },
      client, request, build);
}

}  // namespace

kcache_status kcache_build_begin(kcache_client* client, const kcache_build_request* request,
                                 kcache_build** build) {
  return begin_build(client, request, /*replaces=*/false, build);
}

kcache_status kcache_rebuild_begin(kcache_client* client, const kcache_build_request* request,
                                   kcache_build** build) {
  return begin_build(client, request, /*replaces=*/true, build);
}

kcache_status kcache_build_finish(kcache_client* client, kcache_build* build) {
  return guarded(
      [&] {
        const CancelScope scope(client->should_cancel);
        return build->finish();
      },
      client, build);
}

kcache_status kcache_get_or_build(kcache_client* client, const kcache_build_request* request,
                                  kcache_build_callback make, void* context, kcache_build** build) {
  if (build != nullptr) *build = nullptr;
  if (make == nullptr || build == nullptr)
    return report({ErrorCode::invalid_argument, "a handle or an argument is null"});
  kcache_status status = kcache_build_begin(client, request, build);
  if (status != KCACHE_OK || kcache_build_is_done(*build) != 0) return status;
  if (make(context, *build) == 0) {
    status = kcache_build_finish(client, *build);
  } else {
    status = report({ErrorCode::compile_failed, "the build has failed"});
  }
  if (status != KCACHE_OK) kcache_build_release(std::exchange(*build, nullptr));
  return status;
}

void kcache_build_release(kcache_build* build) {
  delete build;
}

int kcache_build_is_done(const kcache_build* build) {
  return build != nullptr && build->is_done() ? 1 : 0;
}

kcache_status kcache_build_add_file(kcache_build* build, const char* name, const void* data, size_t size) {
  return guarded(
      [&]() -> Result<> {
        if (data == nullptr && size > 0) return Error{ErrorCode::invalid_argument, "a file's data is null"};
        return build->add_file(name, {static_cast<const char*>(data), size});
      },
      build, name);
}

kcache_status kcache_build_depend_on(kcache_build* build, const char* path) {
  return guarded([&] { return build->depend_on(path); }, build, path);
}

size_t kcache_build_file_count(const kcache_build* build) {
  return build != nullptr ? build->files().size() : 0;
}

kcache_status kcache_build_file(const kcache_build* build, size_t index, const char** name, const char** data,
                                size_t* size) {
  return guarded(
      [&]() -> Result<> {
        if (index >= build->files().size())
          return Error{ErrorCode::not_found,
                       "the result has no file with the index " + std::to_string(index)};
        const SuppliedBuild::File& file = build->files()[index];
        *name = file.name.c_str();
        *data = file.content.empty() ? "" : file.content.data();
        *size = file.content.size();
        return {};
      },
      build, name, data, size);
}

kcache_served kcache_build_served(const kcache_build* build) {
  return build != nullptr ? static_cast<kcache_served>(build->result().served) : KCACHE_SERVED_LOCAL;
}

const char* kcache_build_key(const kcache_build* build) {
  return build != nullptr ? build->key().c_str() : "";
}

const char* kcache_build_bypass_reason(const kcache_build* build) {
  return build != nullptr && build->result().bypass ? build->result().bypass->message.c_str() : "";
}
