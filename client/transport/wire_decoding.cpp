#include <algorithm>
#include <cstring>

#include "client/transport/wire.hpp"
#include "common/request/protobuf_fields.hpp"
#include "kcache/v1/cache.nanopb.h"

namespace kcache::core {
namespace {

using Body = decltype(ServerItem::body);

std::string text_of(const FieldReader& in, uint32_t tag) {
  return std::string(in.bytes(tag));
}

// A newer daemon may send values of an enum that this client does not know, so these switches have a default.
Served served_of(uint64_t served) {
  switch (served) {
    case kcache_v1_Result_Served_SERVED_COMPILED: return Served::compiled;
    case kcache_v1_Result_Served_SERVED_JOINED: return Served::joined;
    case kcache_v1_Result_Served_SERVED_MISSED: return Served::missed;
    case kcache_v1_Result_Served_SERVED_STORED: return Served::stored;
    default: return Served::hit;
  }
}

ErrorCode code_of_reason(uint64_t reason) {
  switch (reason) {
    case kcache_v1_Declined_Reason_REASON_UNKNOWN_TOOLKIT: return ErrorCode::unknown_toolkit;
    case kcache_v1_Declined_Reason_REASON_BUSY: return ErrorCode::busy;
    case kcache_v1_Declined_Reason_REASON_OVER_LIMIT: return ErrorCode::over_limit;
    case kcache_v1_Declined_Reason_REASON_NEEDS_SECRET: return ErrorCode::needs_secret;
    default: return ErrorCode::unsupported;
  }
}

ErrorCode code_of_cause(uint64_t cause) {
  switch (cause) {
    case kcache_v1_Failure_Cause_CAUSE_INVALID_REQUEST: return ErrorCode::invalid_argument;
    case kcache_v1_Failure_Cause_CAUSE_TIMED_OUT: return ErrorCode::timed_out;
    case kcache_v1_Failure_Cause_CAUSE_OUT_OF_MEMORY: return ErrorCode::out_of_memory;
    default: return ErrorCode::compiler_crashed;
  }
}

Span read_span(const FieldReader& in) {
  Span span;
  span.name = in.bytes(kcache_v1_Span_name_tag);
  span.detail = in.bytes(kcache_v1_Span_detail_tag);
  span.start_us = in.number(kcache_v1_Span_start_microseconds_tag);
  span.duration_us = in.number(kcache_v1_Span_duration_microseconds_tag);
  return span;
}

Body read_result(const FieldReader& in) {
  Compiled compiled;
  compiled.key = Digest::from_bytes(in.bytes(kcache_v1_Result_key_tag));
  compiled.served = served_of(in.number(kcache_v1_Result_served_tag));
  compiled.fitted_arch = in.bytes(kcache_v1_Result_fitted_arch_tag);
  compiled.is_refreshed = in.number(kcache_v1_Result_is_refreshed_tag) != 0;
  compiled.difference = in.bytes(kcache_v1_Result_difference_tag);
  if (!compiled.key) compiled.labels = in.strings(kcache_v1_Result_labels_tag);
  for (const std::string_view span : in.elements(kcache_v1_Result_spans_tag))
    compiled.spans.push_back(read_span(FieldReader(span)));
  CompileOutput& output = compiled.output;
  output.status = static_cast<int>(in.number(kcache_v1_Result_status_tag));
  output.failed_step = static_cast<uint32_t>(in.number(kcache_v1_Result_failed_step_tag));
  output.compile_ms = in.number(kcache_v1_Result_compile_milliseconds_tag);
  output.log = in.bytes(kcache_v1_Result_log_tag);
  output.info_log = in.bytes(kcache_v1_Result_info_log_tag);
  output.lowered_names = in.strings(kcache_v1_Result_lowered_names_tag);
  output.cubin = in.bytes(kcache_v1_Result_cubin_tag);
  output.ptx = in.bytes(kcache_v1_Result_ptx_tag);
  output.ltoir = in.bytes(kcache_v1_Result_ltoir_tag);
  output.optixir = in.bytes(kcache_v1_Result_optixir_tag);
  output.tileir = in.bytes(kcache_v1_Result_tileir_tag);
  output.toolkit_version = in.bytes(kcache_v1_Result_toolkit_version_tag);
  return compiled;
}

Body read_probes(const FieldReader& in) {
  return ProbesQuestion{PathList(text_of(in, kcache_v1_Probes_paths_tag)),
                        in.number(kcache_v1_Probes_want_digests_tag) != 0,
                        in.number(kcache_v1_Probes_max_file_bytes_tag)};
}

Body read_fetch(const FieldReader& in) {
  return FetchQuestion{text_of(in, kcache_v1_Fetch_path_tag), in.number(kcache_v1_Fetch_max_file_bytes_tag),
                       PathList(text_of(in, kcache_v1_Fetch_guesses_tag))};
}

Body read_resend(const FieldReader& in) {
  return ResendQuestion{in.number(kcache_v1_Resend_contents_tag) != 0,
                        in.number(kcache_v1_Resend_toolkit_digests_tag) != 0};
}

Body read_fetch_toolkit(const FieldReader& in) {
  return ToolkitQuestion{static_cast<uint32_t>(in.number(kcache_v1_FetchToolkit_file_tag)),
                         in.number(kcache_v1_FetchToolkit_offset_bytes_tag),
                         in.number(kcache_v1_FetchToolkit_size_bytes_tag)};
}

Body read_progress(const FieldReader& in) {
  return static_cast<Stage>(in.number(kcache_v1_Progress_stage_tag));
}

Body read_declined(const FieldReader& in) {
  return Error{code_of_reason(in.number(kcache_v1_Declined_reason_tag)),
               text_of(in, kcache_v1_Declined_message_tag)};
}

Body read_failure(const FieldReader& in) {
  return Error{code_of_cause(in.number(kcache_v1_Failure_cause_tag)),
               text_of(in, kcache_v1_Failure_message_tag)};
}

Body read_lease(const FieldReader& in) {
  const auto period_ms =
      std::clamp<uint64_t>(in.number(kcache_v1_Lease_period_milliseconds_tag), 1, UINT32_MAX);
  LeaseQuestion lease{std::chrono::milliseconds(period_ms), in.number(kcache_v1_Lease_max_result_bytes_tag),
                      in.number(kcache_v1_Lease_max_file_bytes_tag)};
  const std::string known = text_of(in, kcache_v1_Lease_known_files_tag);
  for (size_t at = 0; at + sizeof(KnownFile) <= known.size(); at += sizeof(KnownFile))
    std::memcpy(&lease.known_files.emplace_back(), known.data() + at, sizeof(KnownFile));
  return lease;
}

Body read_files_piece(const FieldReader& in) {
  return FilesPiece{in.number(kcache_v1_FilesPiece_total_bytes_tag), in.bytes(kcache_v1_FilesPiece_data_tag)};
}

Body read_chunk(const FieldReader& in) {
  return Chunk{in.number(kcache_v1_Chunk_total_bytes_tag), text_of(in, kcache_v1_Chunk_data_tag)};
}

// These are the kinds of a ServerItem. Those of a hit come first.
constexpr std::pair<uint32_t, Body (*)(const FieldReader&)> item_kinds[] = {
    {kcache_v1_ServerItem_result_tag, read_result},
    {kcache_v1_ServerItem_probes_tag, read_probes},
    {kcache_v1_ServerItem_files_piece_tag, read_files_piece},
    {kcache_v1_ServerItem_chunk_tag, read_chunk},
    {kcache_v1_ServerItem_fetch_tag, read_fetch},
    {kcache_v1_ServerItem_resend_tag, read_resend},
    {kcache_v1_ServerItem_fetch_toolkit_tag, read_fetch_toolkit},
    {kcache_v1_ServerItem_progress_tag, read_progress},
    {kcache_v1_ServerItem_declined_tag, read_declined},
    {kcache_v1_ServerItem_failure_tag, read_failure},
    {kcache_v1_ServerItem_lease_tag, read_lease}};

}  // namespace

std::optional<ServerItem> decode_item(std::string_view bytes) {
  const FieldReader item(bytes);
  if (!item.is_well_formed()) return std::nullopt;
  const uint64_t id = item.number(kcache_v1_ServerItem_id_tag);
  for (const auto& [tag, read_body] : item_kinds) {
    // An empty message counts, which bytes() could not tell from none.
    const std::vector<std::string_view> found = item.elements(tag, 1);
    if (found.empty()) continue;
    const FieldReader body(found.front());
    if (!body.is_well_formed()) return std::nullopt;
    return ServerItem{id, read_body(body)};
  }
  return ServerItem{id, {}};
}

std::optional<std::vector<ServerItem>> decode_message(std::string_view bytes) {
  const FieldReader message(bytes);
  if (!message.is_well_formed()) return std::nullopt;
  std::vector<ServerItem> items;
  for (const std::string_view encoded : message.elements(kcache_v1_ServerMessage_items_tag)) {
    auto item = decode_item(encoded);
    if (!item) return std::nullopt;
    items.push_back(std::move(*item));
  }
  return items;
}

}  // namespace kcache::core
