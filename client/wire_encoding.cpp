#include <pb_encode.h>

#include "client/wire.hpp"
#include "common/record.hpp"
#include "kcache/v1/cache.nanopb.h"

namespace kcache::core {
namespace {

// Below this, sending a source costs less than being asked for it on a miss.
constexpr size_t small_source_bytes = 2 * kibibyte;

bool put_bytes(pb_ostream_t* stream, const pb_field_t* field, std::string_view bytes) {
  return pb_encode_tag(stream, PB_WT_STRING, field->tag) &&
         pb_encode_string(stream, reinterpret_cast<const pb_byte_t*>(bytes.data()), bytes.size());
}

bool put_message(pb_ostream_t* stream, const pb_field_t* field, const pb_msgdesc_t* type,
                 const void* message) {
  return pb_encode_tag_for_field(stream, field) && pb_encode_submessage(stream, type, message);
}

// Has nanopb call `put` with `value`, which must outlive the encoding.
template <auto put, typename T>
pb_callback_t from(const T& value) {
  pb_callback_t callback{};
  callback.arg = const_cast<T*>(&value);
  callback.funcs.encode = [](pb_ostream_t* stream, const pb_field_t* field, void* const* argument) {
    return put(stream, field, *static_cast<const T*>(*argument));
  };
  return callback;
}

template <auto put, typename T>
bool put_each(pb_ostream_t* stream, const pb_field_t* field, const std::vector<T>& values) {
  for (const T& value : values) {
    if (!put(stream, field, value)) return false;
  }
  return true;
}

template <auto put, typename T>
pb_callback_t from_each(const std::vector<T>& values) {
  return from<put_each<put, T>>(values);
}

template <typename Text>
pb_callback_t from_bytes(const Text& bytes) {
  return bytes.empty() ? pb_callback_t{} : from<put_bytes>(bytes);
}

bool put_digest(pb_ostream_t* stream, const pb_field_t* field, const Digest& digest) {
  return put_bytes(stream, field, digest.view());
}

// Packed fixed64 numbers are their bytes in memory.
bool put_signature(pb_ostream_t* stream, const pb_field_t* field, const FileSignature& signature) {
  return put_bytes(stream, field, bytes_of(signature));
}

bool put_output(pb_ostream_t* stream, const pb_field_t* field, Output output) {
  return pb_encode_tag(stream, PB_WT_VARINT, field->tag) &&
         pb_encode_varint(stream, static_cast<uint64_t>(output));
}

bool put_toolkit_file(pb_ostream_t* stream, const pb_field_t* field, const ToolkitFile& file) {
  kcache_v1_ToolkitFile message{};
  message.path = from_bytes(file.path);
  message.signature = from<put_signature>(file.seen.signature);
  if (has_digest(file.seen.kind)) message.digest = from<put_digest>(file.seen.digest);
  message.unsettled = file.seen.kind == FileKind::unsettled;
  return put_message(stream, field, kcache_v1_ToolkitFile_fields, &message);
}

bool put_header(pb_ostream_t* stream, const pb_field_t* field, const Header& header) {
  const kcache_v1_Header message{from_bytes(header.name), from_bytes(header.text)};
  return put_message(stream, field, kcache_v1_Header_fields, &message);
}

template <bool with_contents>
bool put_header_set(pb_ostream_t* stream, const pb_field_t* field,
                    const std::shared_ptr<const HeaderSet>& set) {
  kcache_v1_HeaderSet message{};
  if (with_contents || set->size == 0) {
    message.headers = from_each<put_header>(set->headers);
  } else {
    message.digest = from<put_digest>(set->digest);
    message.size_bytes = set->size;
  }
  return put_message(stream, field, kcache_v1_HeaderSet_fields, &message);
}

std::string encode(const pb_msgdesc_t* type, const void* message) {
  std::string bytes;
  pb_ostream_t stream{};
  stream.state = &bytes;
  stream.max_size = SIZE_MAX;
  stream.callback = [](pb_ostream_t* into, const pb_byte_t* data, size_t size) {
    static_cast<std::string*>(into->state)->append(reinterpret_cast<const char*>(data), size);
    return true;
  };
  pb_encode(&stream, type, message);
  return bytes;
}

kcache_v1_ClientItem item_for(uint64_t id, bool kcache_v1_ClientItem::*kind) {
  kcache_v1_ClientItem item{};
  item.id = id;
  item.*kind = true;
  return item;
}

}  // namespace

std::string encode_request(uint64_t id, const Request& request, bool with_contents) {
  kcache_v1_ClientItem item = item_for(id, &kcache_v1_ClientItem::has_request);
  kcache_v1_Request& message = item.request;
  message.toolkit = from_each<put_toolkit_file>(request.toolkit);
  message.driver = from_bytes(request.driver);
  message.arch = from_bytes(request.arch);
  message.options = from_each<put_bytes>(request.options);
  message.paths = static_cast<kcache_v1_PathMode>(request.paths);
  message.working_directory = from_bytes(request.working_directory);
  message.pwd = from_bytes(request.pwd);
  message.outputs = from_each<put_output>(request.outputs);
  message.has_compile = true;

  kcache_v1_Compile& compile = message.compile;
  compile.name = from_bytes(request.name);
  compile.has_source = true;
  if (with_contents || request.source.size <= small_source_bytes) {
    compile.source.data = from_bytes(request.source.text);
  } else {
    compile.source.digest = from<put_digest>(request.source.digest);
    compile.source.size_bytes = request.source.size;
  }
  compile.header_sets = with_contents ? from_each<put_header_set<true>>(request.header_sets)
                                      : from_each<put_header_set<false>>(request.header_sets);
  compile.name_expressions = from_each<put_bytes>(request.name_expressions);
  return encode(kcache_v1_ClientItem_fields, &item);
}

std::string encode_report(uint64_t id, const std::vector<Observation>& report) {
  // Each kind is a one-byte varint, so the packed field is these bytes.
  std::string kinds;
  std::string signatures;
  std::string digests;
  signatures.reserve(report.size() * sizeof(FileSignature));
  for (const Observation& seen : report) {
    kinds += static_cast<char>(seen.kind);
    if (is_regular(seen.kind)) signatures += bytes_of(seen.signature);
    if (has_digest(seen.kind)) digests += seen.digest.view();
  }
  kcache_v1_ClientItem item = item_for(id, &kcache_v1_ClientItem::has_report);
  item.report = {from_bytes(kinds), from_bytes(signatures), from_bytes(digests)};
  return encode(kcache_v1_ClientItem_fields, &item);
}

std::string encode_file(uint64_t id, const FileAnswer& file) {
  kcache_v1_ClientItem item = item_for(id, &kcache_v1_ClientItem::has_file);
  item.file.kind = static_cast<kcache_v1_FileKind>(file.kind);
  if (is_regular(file.kind)) item.file.signature = from<put_signature>(file.signature);
  item.file.content = from_bytes(file.content);
  item.file.absent_prefix_bytes = static_cast<uint32_t>(file.absent_prefix);
  item.file.error = from_bytes(file.error);
  return encode(kcache_v1_ClientItem_fields, &item);
}

std::string encode_cancel(uint64_t id) {
  const kcache_v1_ClientItem item = item_for(id, &kcache_v1_ClientItem::has_cancel);
  return encode(kcache_v1_ClientItem_fields, &item);
}

std::string encode_chunk(uint64_t id, uint64_t total_bytes, std::string_view data) {
  kcache_v1_ClientItem item = item_for(id, &kcache_v1_ClientItem::has_chunk);
  item.chunk = {total_bytes, from_bytes(data)};
  return encode(kcache_v1_ClientItem_fields, &item);
}

std::string encode_message(const std::vector<std::string>& items) {
  const kcache_v1_ClientMessage message{from_each<put_bytes>(items)};
  return encode(kcache_v1_ClientMessage_fields, &message);
}

}  // namespace kcache::core
