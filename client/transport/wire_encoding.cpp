#include "client/transport/wire.hpp"
#include "common/base/record.hpp"
#include "common/tools/tool.hpp"
#include "kcache/v1/cache.nanopb.h"

namespace kcache::core {
namespace {

template <typename Fields>
std::string item(uint64_t id, uint32_t kind, Fields fields) {
  FieldWriter out;
  out.number(kcache_v1_ClientItem_id_tag, id);
  out.message(kind, [&] { fields(out); });
  return out.take();
}

// Packed fixed64 numbers are encoded as their bytes in memory, so this file writes signatures as bytes.
void write_toolkit_file(FieldWriter& out, const ToolkitFile& file) {
  out.bytes(kcache_v1_ToolkitFile_path_tag, file.path);
  out.bytes(kcache_v1_ToolkitFile_signature_tag, bytes_of(file.seen.signature));
  if (has_digest(file.seen.kind)) out.bytes(kcache_v1_ToolkitFile_digest_tag, file.seen.digest.view());
  out.number(kcache_v1_ToolkitFile_unsettled_tag, file.seen.kind == FileKind::unsettled ? 1 : 0);
}

void write_file(FieldWriter& out, const FileAnswer& file) {
  out.number(kcache_v1_File_kind_tag, static_cast<uint64_t>(file.kind));
  if (is_regular(file.kind)) out.bytes(kcache_v1_File_signature_tag, bytes_of(file.signature));
  out.bytes(kcache_v1_File_content_tag, file.content);
  out.number(kcache_v1_File_absent_prefix_bytes_tag, file.absent_prefix);
  out.bytes(kcache_v1_File_error_tag, file.error);
}

void write_report(FieldWriter& out, const std::vector<Observation>& report) {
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
  out.bytes(kcache_v1_Report_kinds_tag, kinds);
  out.bytes(kcache_v1_Report_signatures_tag, signatures);
  out.bytes(kcache_v1_Report_digests_tag, digests);
}

uint32_t tag_of(BuildRequest::Operation operation) {
  switch (operation) {
    case BuildRequest::Operation::get: return kcache_v1_Request_get_tag;
    case BuildRequest::Operation::put: return kcache_v1_Request_put_tag;
    case BuildRequest::Operation::list_labels: return kcache_v1_Request_list_labels_tag;
    case BuildRequest::Operation::build: break;
  }
  return kcache_v1_Request_build_tag;
}

}  // namespace

std::string encode_request(uint64_t id, const Request& request, bool with_contents) {
  return item(id, kcache_v1_ClientItem_request_tag, [&](FieldWriter& out) {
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
    out.number(kcache_v1_Request_trace_keeps_snapshots_tag, request.trace_keeps_snapshots ? 1 : 0);
    out.number(kcache_v1_Request_offers_toolkit_tag, request.offers_toolkit ? 1 : 0);
    out.number(kcache_v1_Request_is_check_tag, request.is_check ? 1 : 0);
    out.bytes(kcache_v1_Request_refresh_tag, request.refresh);
    const Tool& tool = *request.tool;
    if (request.adds_toolkit) {
      out.message(kcache_v1_Request_addition_tag, [&] {
        // A daemon of the first release reads only `linker`.
        out.number(kcache_v1_AddToolkit_linker_tag, tool.info().number == 1 ? 1 : 0);
        out.bytes(kcache_v1_AddToolkit_tool_tag, tool.info().name);
      });
    } else {
      out.message(tool.info().request_tag, [&] { tool.write_input(request, with_contents, out); });
    }
  });
}

std::string encode_report(uint64_t id, const std::vector<Observation>& report) {
  return item(id, kcache_v1_ClientItem_report_tag, [&](FieldWriter& out) { write_report(out, report); });
}

std::string encode_files(uint64_t id, const FileAnswers& files) {
  return item(id, kcache_v1_ClientItem_files_tag, [&](FieldWriter& out) {
    if (files.wanted) out.message(kcache_v1_Files_wanted_tag, [&] { write_file(out, *files.wanted); });
    for (const FileAnswer& file : files.guessed)
      out.message(kcache_v1_Files_guessed_tag, [&] { write_file(out, file); });
  });
}

std::string encode_toolkit_piece(uint64_t id, std::string_view data) {
  return item(id, kcache_v1_ClientItem_toolkit_piece_tag,
              [&](FieldWriter& out) { out.bytes(kcache_v1_ToolkitPiece_data_tag, data); });
}

std::string encode_build(uint64_t id, const BuildRequest& request) {
  return item(id, kcache_v1_ClientItem_request_tag, [&](FieldWriter& out) {
    out.bytes(kcache_v1_Request_refresh_tag, request.refresh);
    out.message(tag_of(request.operation), [&] {
      out.bytes(kcache_v1_Build_tool_tag, request.tool);
      out.bytes(kcache_v1_Build_key_tag, request.key);
      out.bytes(kcache_v1_Build_name_tag, request.name);
      out.bytes(kcache_v1_Build_secret_tag, request.secret);
      out.bytes(kcache_v1_Build_likely_probes_tag, request.likely_probes.packed());
      out.number(kcache_v1_Build_never_waits_tag, request.never_waits ? 1 : 0);
      out.bytes(kcache_v1_Build_label_tag, request.label);
      out.number(kcache_v1_Build_replaces_tag, request.replaces ? 1 : 0);
    });
  });
}

std::string encode_building(uint64_t id) {
  return item(id, kcache_v1_ClientItem_building_tag, [](FieldWriter& /*out*/) {});
}

std::string encode_files_piece(uint64_t id, uint64_t total_bytes, std::string_view data) {
  return item(id, kcache_v1_ClientItem_files_piece_tag, [&](FieldWriter& out) {
    out.number(kcache_v1_FilesPiece_total_bytes_tag, total_bytes);
    out.bytes(kcache_v1_FilesPiece_data_tag, data);
  });
}

std::string encode_supply(uint64_t id, const Supply& supply) {
  return item(id, kcache_v1_ClientItem_supply_tag, [&](FieldWriter& out) {
    out.bytes(kcache_v1_Supply_probes_tag, supply.probes.packed());
    out.message(kcache_v1_Supply_report_tag, [&] { write_report(out, supply.observations); });
    out.number(kcache_v1_Supply_build_milliseconds_tag, supply.build_ms);
    out.elements(kcache_v1_Supply_options_tag, supply.options);
    out.elements(kcache_v1_Supply_names_tag, supply.names);
    for (const KeyPart& part : supply.key_parts) {
      out.message(kcache_v1_Supply_key_parts_tag, [&] {
        out.bytes(kcache_v1_KeyPart_name_tag, part.name);
        out.bytes(kcache_v1_KeyPart_digest_tag, part.digest.view());
      });
    }
  });
}

std::string encode_cancel(uint64_t id) {
  return item(id, kcache_v1_ClientItem_cancel_tag, [](FieldWriter& /*out*/) {});
}

std::string encode_chunk(uint64_t id, uint64_t total_bytes, std::string_view data) {
  return item(id, kcache_v1_ClientItem_chunk_tag, [&](FieldWriter& out) {
    out.number(kcache_v1_Chunk_total_bytes_tag, total_bytes);
    out.bytes(kcache_v1_Chunk_data_tag, data);
  });
}

std::string encode_message(const std::vector<std::string>& items) {
  FieldWriter out;
  out.elements(kcache_v1_ClientMessage_items_tag, items);
  return out.take();
}

}  // namespace kcache::core
