#include <pb_decode.h>

#include <algorithm>
#include <cstring>

#include "client/transport/wire.hpp"
#include "kcache/v1/cache.nanopb.h"

namespace kcache::core {
namespace {

// Returns a callback through which nanopb calls `take` with `target` for each value of a field.
template <auto take, typename T>
pb_callback_t into(T& target) {
  pb_callback_t callback{};
  callback.arg = &target;
  callback.funcs.decode = [](pb_istream_t* stream, const pb_field_t* /*field*/, void** argument) {
    return take(stream, *static_cast<T*>(*argument));
  };
  return callback;
}

bool take_bytes(pb_istream_t* stream, std::string& bytes) {
  bytes.resize(stream->bytes_left);
  return pb_read(stream, reinterpret_cast<pb_byte_t*>(bytes.data()), bytes.size());
}

bool take_another(pb_istream_t* stream, std::vector<std::string>& list) {
  return take_bytes(stream, list.emplace_back());
}

pb_callback_t into_bytes(std::string& bytes) {
  return into<take_bytes>(bytes);
}

bool take_span(pb_istream_t* stream, std::vector<Span>& spans) {
  Span& span = spans.emplace_back();
  kcache_v1_Span message{into_bytes(span.name), into_bytes(span.detail), 0, 0};
  const bool decoded = pb_decode(stream, kcache_v1_Span_fields, &message);
  span.start_us = message.start_microseconds;
  span.duration_us = message.duration_microseconds;
  return decoded;
}

// Reads an enum field as a number, because a newer daemon may send a value that the enum cannot hold.
template <typename Enum>
int32_t number_in(const Enum& field) {
  int32_t number = 0;
  static_assert(sizeof field == sizeof number);
  std::memcpy(&number, &field, sizeof number);
  return number;
}

ErrorCode code_of(const kcache_v1_Declined_Reason& reason) {
  switch (number_in(reason)) {
    case kcache_v1_Declined_Reason_REASON_UNKNOWN_TOOLKIT: return ErrorCode::unknown_toolkit;
    case kcache_v1_Declined_Reason_REASON_BUSY: return ErrorCode::busy;
    case kcache_v1_Declined_Reason_REASON_OVER_LIMIT: return ErrorCode::over_limit;
    case kcache_v1_Declined_Reason_REASON_NEEDS_SECRET: return ErrorCode::needs_secret;
    default: return ErrorCode::unsupported;
  }
}

ErrorCode code_of(const kcache_v1_Failure_Cause& cause) {
  switch (number_in(cause)) {
    case kcache_v1_Failure_Cause_CAUSE_INVALID_REQUEST: return ErrorCode::invalid_argument;
    case kcache_v1_Failure_Cause_CAUSE_TIMED_OUT: return ErrorCode::timed_out;
    case kcache_v1_Failure_Cause_CAUSE_OUT_OF_MEMORY: return ErrorCode::out_of_memory;
    default: return ErrorCode::compiler_crashed;
  }
}

Served served_of(const kcache_v1_Result_Served& field) {
  switch (number_in(field)) {
    case kcache_v1_Result_Served_SERVED_COMPILED: return Served::compiled;
    case kcache_v1_Result_Served_SERVED_JOINED: return Served::joined;
    default: return Served::hit;
  }
}

bool take_item(pb_istream_t* stream, std::vector<ServerItem>& items) {
  // An item has only one kind, so all kinds can decode their main string into the same variable.
  std::string text;
  std::string guesses;
  Compiled compiled;
  CompileOutput& output = compiled.output;
  kcache_v1_ServerItem message{};
  message.probes.paths = message.fetch.path = message.result.key = message.declined.message =
      message.failure.message = message.chunk.data = message.files_piece.data = into_bytes(text);
  message.fetch.guesses = into_bytes(guesses);
  message.result.log = into_bytes(output.log);
  message.result.lowered_names = into<take_another>(output.lowered_names);
  message.result.cubin = into_bytes(output.cubin);
  message.result.ptx = into_bytes(output.ptx);
  message.result.ltoir = into_bytes(output.ltoir);
  message.result.optixir = into_bytes(output.optixir);
  message.result.tileir = into_bytes(output.tileir);
  message.result.info_log = into_bytes(output.info_log);
  message.result.toolkit_version = into_bytes(output.toolkit_version);
  message.result.fitted_arch = into_bytes(compiled.fitted_arch);
  message.result.difference = into_bytes(compiled.difference);
  message.result.spans = into<take_span>(compiled.spans);
  if (!pb_decode_ex(stream, kcache_v1_ServerItem_fields, &message, PB_DECODE_NOINIT)) return false;

  ServerItem& item = items.emplace_back();
  item.id = message.id;
  if (message.has_result) {
    output.status = message.result.status;
    output.failed_step = message.result.failed_step;
    output.compile_ms = message.result.compile_milliseconds;
    compiled.served = served_of(message.result.served);
    compiled.is_refreshed = message.result.is_refreshed;
    compiled.key = Digest::from_bytes(text);
    item.body = std::move(compiled);
  } else if (message.has_resend) {
    item.body = ResendQuestion{message.resend.contents, message.resend.toolkit_digests};
  } else if (message.has_probes) {
    item.body =
        ProbesQuestion{PathList(std::move(text)), message.probes.want_digests, message.probes.max_file_bytes};
  } else if (message.has_fetch) {
    item.body = FetchQuestion{std::move(text), message.fetch.max_file_bytes, PathList(std::move(guesses))};
  } else if (message.has_fetch_toolkit) {
    item.body = ToolkitQuestion{message.fetch_toolkit.file, message.fetch_toolkit.offset_bytes,
                                message.fetch_toolkit.size_bytes};
  } else if (message.has_progress) {
    item.body = static_cast<Stage>(number_in(message.progress.stage));
  } else if (message.has_declined) {
    item.body = Error{code_of(message.declined.reason), std::move(text)};
  } else if (message.has_failure) {
    item.body = Error{code_of(message.failure.cause), std::move(text)};
  } else if (message.has_lease) {
    const auto period_ms = std::clamp<uint64_t>(message.lease.period_milliseconds, 1, UINT32_MAX);
    item.body = LeaseQuestion{std::chrono::milliseconds(period_ms), message.lease.max_result_bytes,
                              message.lease.max_file_bytes};
  } else if (message.has_files_piece) {
    item.body = FilesPiece{message.files_piece.total_bytes, std::move(text)};
  } else if (message.has_chunk) {
    item.body = Chunk{message.chunk.total_bytes, std::move(text)};
  }
  return true;
}

pb_istream_t stream_of(std::string_view bytes) {
  return pb_istream_from_buffer(reinterpret_cast<const pb_byte_t*>(bytes.data()), bytes.size());
}

}  // namespace

std::optional<std::vector<ServerItem>> decode_message(std::string_view bytes) {
  std::vector<ServerItem> items;
  kcache_v1_ServerMessage message{into<take_item>(items)};
  pb_istream_t stream = stream_of(bytes);
  if (!pb_decode(&stream, kcache_v1_ServerMessage_fields, &message)) return std::nullopt;
  return items;
}

std::optional<ServerItem> decode_item(std::string_view bytes) {
  std::vector<ServerItem> items;
  pb_istream_t stream = stream_of(bytes);
  if (!take_item(&stream, items)) return std::nullopt;
  return std::move(items.front());
}

}  // namespace kcache::core
