#include <pb_encode.h>

#include "client/wire.hpp"
#include "common/record.hpp"
#include "kcache/v1/cache.nanopb.h"

namespace kcache::core {
namespace {

// Writes fields straight to their bytes. pb_encode() would go through a message once more for each
// level that it is nested in, which took a tenth of a hit's time.
class Writer {
 public:
  Writer() { bytes_.reserve(kibibyte); }

  // These two leave out a value that is the default.
  void number(uint32_t tag, uint64_t value) {
    if (value != 0) head(tag, PB_WT_VARINT, value);
  }
  void bytes(uint32_t tag, std::string_view value) {
    if (!value.empty()) element(tag, value);
  }

  void element(uint32_t tag, std::string_view value) {
    head(tag, PB_WT_STRING, value.size());
    bytes_ += value;
  }
  void elements(uint32_t tag, const std::vector<std::string>& values) {
    for (const std::string& value : values) element(tag, value);
  }

  // The length is filled in afterwards, as a varint that is padded to five bytes.
  template <typename Fields>
  void message(uint32_t tag, Fields fields) {
    constexpr size_t width = 5;
    head(tag, PB_WT_STRING, uint64_t{1} << 7 * (width - 1));
    const size_t start = bytes_.size();
    fields();
    const size_t length = bytes_.size() - start;
    for (size_t part = 0; part < width; ++part) {
      bytes_[start - width + part] =
          static_cast<char>((length >> 7 * part & 0x7f) | (part + 1 < width ? 0x80 : 0));
    }
  }

  std::string take() { return std::move(bytes_); }

 private:
  void head(uint32_t tag, pb_wire_type_t type, uint64_t value) {
    pb_byte_t buffer[16];
    pb_ostream_t stream = pb_ostream_from_buffer(buffer, sizeof buffer);
    pb_encode_tag(&stream, type, tag);
    pb_encode_varint(&stream, value);
    bytes_.append(reinterpret_cast<const char*>(buffer), stream.bytes_written);
  }

  std::string bytes_;
};

template <typename Fields>
std::string item(uint64_t id, uint32_t kind, Fields fields) {
  Writer out;
  out.number(kcache_v1_ClientItem_id_tag, id);
  out.message(kind, [&] { fields(out); });
  return out.take();
}

// Here and below: packed fixed64 numbers are their bytes in memory.
void write_toolkit_file(Writer& out, const ToolkitFile& file) {
  out.bytes(kcache_v1_ToolkitFile_path_tag, file.path);
  out.bytes(kcache_v1_ToolkitFile_signature_tag, bytes_of(file.seen.signature));
  if (has_digest(file.seen.kind)) out.bytes(kcache_v1_ToolkitFile_digest_tag, file.seen.digest.view());
  out.number(kcache_v1_ToolkitFile_unsettled_tag, file.seen.kind == FileKind::unsettled ? 1 : 0);
}

void write_content(Writer& out, const Content& content, bool with_contents) {
  if (with_contents || content.is_small()) return out.bytes(kcache_v1_Content_data_tag, content.text);
  out.bytes(kcache_v1_Content_digest_tag, content.digest().view());
  out.number(kcache_v1_Content_size_bytes_tag, content.size);
}

void write_header_set(Writer& out, const HeaderSet& set, bool with_contents) {
  if (!with_contents && set.size > 0) {
    out.bytes(kcache_v1_HeaderSet_digest_tag, set.digest.view());
    return out.number(kcache_v1_HeaderSet_size_bytes_tag, set.size);
  }
  for (const Header& header : set.headers) {
    out.message(kcache_v1_HeaderSet_headers_tag, [&] {
      out.bytes(kcache_v1_Header_name_tag, header.name);
      out.bytes(kcache_v1_Header_text_tag, header.text);
    });
  }
}

void write_compile(Writer& out, const Request& request, bool with_contents) {
  out.bytes(kcache_v1_Compile_name_tag, request.name);
  out.message(kcache_v1_Compile_source_tag, [&] { write_content(out, request.source, with_contents); });
  for (const auto& set : request.header_sets) {
    out.message(kcache_v1_Compile_header_sets_tag, [&] { write_header_set(out, *set, with_contents); });
  }
  out.elements(kcache_v1_Compile_name_expressions_tag, request.name_expressions);
  out.number(kcache_v1_Compile_name_is_temporary_tag, request.name_is_temporary ? 1 : 0);
}

void write_link(Writer& out, const Request& request, bool with_contents) {
  for (const LinkInput& input : request.inputs) {
    out.message(kcache_v1_Link_inputs_tag, [&] {
      out.number(kcache_v1_Link_Input_type_tag, static_cast<uint64_t>(input.type));
      out.bytes(kcache_v1_Link_Input_name_tag, input.name);
      out.number(kcache_v1_Link_Input_name_is_empty_tag, input.name_is_empty ? 1 : 0);
      out.message(kcache_v1_Link_Input_content_tag,
                  [&] { write_content(out, input.content, with_contents); });
    });
  }
}

void write_file(Writer& out, const FileAnswer& file) {
  out.number(kcache_v1_File_kind_tag, static_cast<uint64_t>(file.kind));
  if (is_regular(file.kind)) out.bytes(kcache_v1_File_signature_tag, bytes_of(file.signature));
  out.bytes(kcache_v1_File_content_tag, file.content);
  out.number(kcache_v1_File_absent_prefix_bytes_tag, file.absent_prefix);
  out.bytes(kcache_v1_File_error_tag, file.error);
}

}  // namespace

std::string encode_request(uint64_t id, const Request& request, bool with_contents) {
  return item(id, kcache_v1_ClientItem_request_tag, [&](Writer& out) {
    for (const ToolkitFile& file : request.toolkit) {
      out.message(kcache_v1_Request_toolkit_tag, [&] { write_toolkit_file(out, file); });
    }
    out.bytes(kcache_v1_Request_driver_tag, request.driver);
    out.bytes(kcache_v1_Request_arch_tag, request.arch);
    out.elements(kcache_v1_Request_options_tag, request.options);
    out.number(kcache_v1_Request_paths_tag, static_cast<uint64_t>(request.paths));
    out.bytes(kcache_v1_Request_working_directory_tag, request.working_directory);
    out.bytes(kcache_v1_Request_pwd_tag, request.pwd);
    for (const Output output : request.outputs)
      out.number(kcache_v1_Request_outputs_tag, static_cast<uint64_t>(output));
    out.number(kcache_v1_Request_ptx_if_newer_tag, request.ptx_if_newer ? 1 : 0);
    out.number(kcache_v1_Request_trace_tag, request.trace ? 1 : 0);
    out.number(kcache_v1_Request_offers_toolkit_tag, request.offers_toolkit ? 1 : 0);
    out.number(kcache_v1_Request_is_check_tag, request.is_check ? 1 : 0);
    if (request.adds_toolkit()) {
      out.message(kcache_v1_Request_addition_tag, [&] {
        out.number(kcache_v1_AddToolkit_linker_tag, request.tool() == Tool::nvjitlink ? 1 : 0);
      });
    } else if (request.is_link()) {
      out.message(kcache_v1_Request_link_tag, [&] { write_link(out, request, with_contents); });
    } else {
      out.message(kcache_v1_Request_compile_tag, [&] { write_compile(out, request, with_contents); });
    }
  });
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
  return item(id, kcache_v1_ClientItem_report_tag, [&](Writer& out) {
    out.bytes(kcache_v1_Report_kinds_tag, kinds);
    out.bytes(kcache_v1_Report_signatures_tag, signatures);
    out.bytes(kcache_v1_Report_digests_tag, digests);
  });
}

std::string encode_files(uint64_t id, const FileAnswers& files) {
  return item(id, kcache_v1_ClientItem_files_tag, [&](Writer& out) {
    if (files.wanted) out.message(kcache_v1_Files_wanted_tag, [&] { write_file(out, *files.wanted); });
    for (const FileAnswer& file : files.guessed)
      out.message(kcache_v1_Files_guessed_tag, [&] { write_file(out, file); });
  });
}

std::string encode_toolkit_piece(uint64_t id, std::string_view data) {
  return item(id, kcache_v1_ClientItem_toolkit_piece_tag,
              [&](Writer& out) { out.bytes(kcache_v1_ToolkitPiece_data_tag, data); });
}

std::string encode_cancel(uint64_t id) {
  return item(id, kcache_v1_ClientItem_cancel_tag, [](Writer& /*out*/) {});
}

std::string encode_chunk(uint64_t id, uint64_t total_bytes, std::string_view data) {
  return item(id, kcache_v1_ClientItem_chunk_tag, [&](Writer& out) {
    out.number(kcache_v1_Chunk_total_bytes_tag, total_bytes);
    out.bytes(kcache_v1_Chunk_data_tag, data);
  });
}

std::string encode_message(const std::vector<std::string>& items) {
  Writer out;
  out.elements(kcache_v1_ClientMessage_items_tag, items);
  return out.take();
}

}  // namespace kcache::core
