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

// This is the C handle of a list of builds that are done, in which a miss is null. The caller owns it.
struct kcache_build_list {
  std::vector<std::unique_ptr<kcache_build>> builds;
};

namespace {

Result<NamedFile> read_named_bytes(const kcache_named_bytes* all, size_t index, const std::string& what) {
  if (all == nullptr || all[index].name == nullptr || (all[index].data == nullptr && all[index].size > 0))
    return Error::invalid("the name or the data of " + what + " is null");
  return NamedFile{all[index].name, {static_cast<const char*>(all[index].data), all[index].size}};
}

Result<BuildRequest> read_build_request(const kcache_build_request* theirs, std::vector<KeyPart>& parts) {
  if (theirs == nullptr) return Error::invalid("a request is null");
  const auto known = read_struct(*theirs);
  if (!known) return known.error();
  if (known->tool == nullptr) return Error::invalid("the tool's name is null");
  auto key = bytes_from(known->key, known->key_size);
  if (!key) return key.error();
  for (size_t index = 0; index < known->key_part_count; ++index) {
    const auto part = read_named_bytes(known->key_parts, index, "a part of the key");
    if (!part) return part.error();
    parts.push_back({std::string(part->name), content_digest(part->content)});
  }
  if (!parts.empty()) key = key_of_parts(parts, *key);
  if (!key) return key.error();
  return BuildRequest{known->tool, std::move(*key), known->name != nullptr ? known->name : "", "",
                      known->never_waits != 0};
}

// Reads the requests, and gives the list of what `get` finds for them.
template <typename Get>
kcache_status get_list(kcache_client* client, const kcache_build_request* const* requests, size_t count,
                       kcache_build_list** list, Get get) {
  if (list != nullptr) *list = nullptr;
  return guarded({client, list}, [&]() -> Result<> {
    std::vector<BuildRequest> known;
    for (size_t index = 0; index < count; ++index) {
      std::vector<KeyPart> parts;
      auto request = read_build_request(requests != nullptr ? requests[index] : nullptr, parts);
      if (!request) return request.error();
      known.push_back(std::move(*request));
    }
    const CancelScope scope(client->should_cancel);
    Result<FoundList> found = get(*client->pool, std::move(known));
    if (!found) return found.error();
    auto made = std::make_unique<kcache_build_list>();
    for (auto& one : *found)
      made->builds.push_back(one ? std::make_unique<kcache_build>(std::move(one)) : nullptr);
    *list = made.release();
    return {};
  });
}

Result<Supply> read_entry(const kcache_entry& entry) {
  FileSetWriter writer;
  for (size_t index = 0; index < entry.file_count; ++index) {
    const auto file = read_named_bytes(entry.files, index, "a file");
    if (!file) return file.error();
    if (const auto added = writer.add(file->name, file->content); !added) return added.error();
  }
  Supply supply{writer.take()};
  supply.build_ms = static_cast<uint64_t>(at_most_a_year(entry.build_milliseconds).count());
  return supply;
}

kcache_status begin_build(kcache_client* client, const kcache_build_request* request, bool replaces,
                          kcache_build** build) {
  if (build != nullptr) *build = nullptr;
  return guarded({client, request, build}, [&]() -> Result<> {
    std::vector<KeyPart> parts;
    auto known = read_build_request(request, parts);
    if (!known) return known.error();
    if (replaces) known->refresh = new_refresh_name();
    auto made = std::make_unique<kcache_build>(client->pool, std::move(*known), std::move(parts));
    const CancelScope scope(client->should_cancel);
    if (auto begun = made->begin(); !begun) return begun;
    *build = made.release();
    return {};
  });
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
  return guarded({client, build}, [&] {
    const CancelScope scope(client->should_cancel);
    return build->finish();
  });
}

kcache_status kcache_get_or_build(kcache_client* client, const kcache_build_request* request,
                                  kcache_build_callback make, void* context, kcache_build** build) {
  if (build != nullptr) *build = nullptr;
  if (make == nullptr || build == nullptr) return report(Error::invalid("a handle or an argument is null"));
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

kcache_status kcache_get(kcache_client* client, const kcache_build_request* request, kcache_build** build) {
  if (build == nullptr) return report(Error::invalid("a handle or an argument is null"));
  kcache_build_list* list = nullptr;
  const kcache_status status = kcache_get_many(client, &request, 1, &list);
  *build = list != nullptr ? list->builds.front().release() : nullptr;
  kcache_build_list_release(list);
  return status;
}

kcache_status kcache_get_many(kcache_client* client, const kcache_build_request* const* requests,
                              size_t count, kcache_build_list** list) {
  return get_list(client, requests, count, list, get_many);
}

kcache_status kcache_get_all(kcache_client* client, const kcache_build_request* request,
                             kcache_build_list** list) {
  return get_list(client, &request, 1, list, [](ClientPool& pool, std::vector<BuildRequest> known) {
    return get_all(pool, std::move(known.front()));
  });
}

kcache_status kcache_put(kcache_client* client, const kcache_build_request* request,
                         const kcache_entry* entry, int* is_stored) {
  if (is_stored != nullptr) *is_stored = 0;
  return guarded({client, entry}, [&]() -> Result<> {
    const auto known_entry = read_struct(*entry);
    if (!known_entry) return known_entry.error();
    auto supply = read_entry(*known_entry);
    if (!supply) return supply.error();
    auto known = read_build_request(request, supply->key_parts);
    if (!known) return known.error();
    if (known_entry->label != nullptr) known->label = known_entry->label;
    known->replaces = known_entry->replaces != 0;
    const CancelScope scope(client->should_cancel);
    const auto stored = put(*client->pool, std::move(*known), *supply);
    if (!stored) return stored.error();
    if (is_stored != nullptr) *is_stored = *stored ? 1 : 0;
    return {};
  });
}

size_t kcache_build_list_size(const kcache_build_list* list) {
  return list != nullptr ? list->builds.size() : 0;
}

const kcache_build* kcache_build_list_at(const kcache_build_list* list, size_t index) {
  return index < kcache_build_list_size(list) ? list->builds[index].get() : nullptr;
}

void kcache_build_list_release(kcache_build_list* list) {
  delete list;
}

void kcache_build_release(kcache_build* build) {
  delete build;
}

int kcache_build_is_done(const kcache_build* build) {
  return build != nullptr && build->is_done() ? 1 : 0;
}

kcache_status kcache_build_add_file(kcache_build* build, const char* name, const void* data, size_t size) {
  return guarded({build, name}, [&]() -> Result<> {
    if (data == nullptr && size > 0) return Error::invalid("a file's data is null");
    return build->add_file(name, {static_cast<const char*>(data), size});
  });
}

kcache_status kcache_build_depend_on(kcache_build* build, const char* path) {
  return guarded({build, path}, [&] { return build->depend_on(path); });
}

size_t kcache_build_file_count(const kcache_build* build) {
  return build != nullptr ? build->found().files.size() : 0;
}

kcache_status kcache_build_file(const kcache_build* build, size_t index, const char** name, const char** data,
                                size_t* size) {
  return guarded({build, name, data, size}, [&]() -> Result<> {
    if (index >= build->found().files.size())
      return Error{ErrorCode::not_found, "the result has no file with the index " + std::to_string(index)};
    const FoundFiles::File& file = build->found().files[index];
    *name = file.name.c_str();
    *data = file.content.empty() ? "" : file.content.data();
    *size = file.content.size();
    return {};
  });
}

kcache_served kcache_build_served(const kcache_build* build) {
  return build != nullptr ? static_cast<kcache_served>(build->found().result.served) : KCACHE_SERVED_LOCAL;
}

const char* kcache_build_key(const kcache_build* build) {
  return build != nullptr ? build->found().key.c_str() : "";
}

const char* kcache_build_label(const kcache_build* build) {
  return build != nullptr ? build->found().label.c_str() : "";
}

const char* kcache_build_bypass_reason(const kcache_build* build) {
  return build != nullptr && build->found().result.bypass ? build->found().result.bypass->message.c_str()
                                                          : "";
}
