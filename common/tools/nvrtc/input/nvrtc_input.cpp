#include "common/tools/nvrtc/input/nvrtc_input.hpp"

#include "common/base/text.hpp"
#include "kcache/v1/cache.nanopb.h"

namespace kcache::core {
namespace {

void write_header_set(FieldWriter& out, const HeaderSet& set, bool with_contents) {
  if (!with_contents && set.size > 0) {
    out.bytes(kcache_v1_HeaderSet_digest_tag, set.digest.view());
    out.number(kcache_v1_HeaderSet_size_bytes_tag, set.size);
    return;
  }
  for (const Header& header : set.headers) {
    out.message(kcache_v1_HeaderSet_headers_tag, [&] {
      out.bytes(kcache_v1_Header_name_tag, header.name);
      out.bytes(kcache_v1_Header_text_tag, header.text);
    });
  }
}

Result<std::shared_ptr<const HeaderSet>> read_header_set(const FieldReader& in) {
  std::vector<Header> headers;
  for (const std::string_view message : in.elements(kcache_v1_HeaderSet_headers_tag)) {
    const FieldReader header(message);
    headers.push_back({std::string(header.bytes(kcache_v1_Header_name_tag)),
                       std::string(header.bytes(kcache_v1_Header_text_tag))});
  }
  const uint64_t size = in.number(kcache_v1_HeaderSet_size_bytes_tag);
  if (!headers.empty() || size == 0) return HeaderSet::of(std::move(headers));
  const auto digest = Digest::from_bytes(in.bytes(kcache_v1_HeaderSet_digest_tag));
  if (!digest) return Error::invalid("the digest of a header set is malformed");
  return std::make_shared<const HeaderSet>(HeaderSet{{}, *digest, size, false});
}

}  // namespace

std::shared_ptr<const HeaderSet> HeaderSet::of(std::vector<Header> headers) {
  auto set = std::make_shared<HeaderSet>();
  Hasher hasher;
  for (const Header& header : headers) {
    hasher.field("header name", header.name).field("header text", header.text);
    set->size += header.name.size() + header.text.size();
    if (core::has_nul(header.name) || core::has_nul(header.text)) set->has_nul = true;
  }
  set->digest = hasher.finish();
  set->headers = std::move(headers);
  return set;
}

void write_compile(const Request& request, bool with_contents, FieldWriter& out) {
  const NvrtcInput& input = nvrtc_input(request);
  out.bytes(kcache_v1_Compile_name_tag, request.name);
  out.message(kcache_v1_Compile_source_tag, [&] { write_content(out, input.source, with_contents); });
  for (const auto& set : input.sent_header_sets.empty() ? input.header_sets : input.sent_header_sets) {
    out.message(kcache_v1_Compile_header_sets_tag, [&] { write_header_set(out, *set, with_contents); });
  }
  out.elements(kcache_v1_Compile_name_expressions_tag, request.name_expressions);
  out.number(kcache_v1_Compile_name_is_temporary_tag, request.name_is_temporary ? 1 : 0);
}

Result<> read_compile(const FieldReader& in, Request& request) {
  NvrtcInput& input = nvrtc_input(request);
  auto source = read_content(in.bytes(kcache_v1_Compile_source_tag));
  if (!source) return source.error();
  input.source = std::move(*source);
  for (const std::string_view message : in.elements(kcache_v1_Compile_header_sets_tag)) {
    auto set = read_header_set(FieldReader(message));
    if (!set) return set.error();
    input.header_sets.push_back(std::move(*set));
  }
  request.name = in.bytes(kcache_v1_Compile_name_tag);
  request.name_is_temporary = in.number(kcache_v1_Compile_name_is_temporary_tag) != 0;
  request.name_expressions = in.strings(kcache_v1_Compile_name_expressions_tag);
  return {};
}

}  // namespace kcache::core
