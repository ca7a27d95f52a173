#include "common/request/compile_output.hpp"

#include <protozero/pbf_writer.hpp>

#include "common/base/record.hpp"
#include "common/os/huge_pages.hpp"
#include "common/request/file_set.hpp"

namespace kcache::core {
namespace {

// The tagged form is these eight bytes, followed by protobuf fields. The positional form starts with a
// status, which never has these bytes.
constexpr std::string_view tagged_marker = "kc-out-2";

// These tags are part of the stored formats. Never change one, and never reuse a retired one.
constexpr uint32_t status_tag = 1;
constexpr uint32_t failed_step_tag = 2;
constexpr uint32_t compile_ms_tag = 3;
constexpr uint32_t lowered_names_tag = 4;
constexpr std::pair<uint32_t, std::string CompileOutput::*> text_tags[] = {
    {5, &CompileOutput::log},      {6, &CompileOutput::info_log}, {7, &CompileOutput::toolkit_version},
    {8, &CompileOutput::cubin},    {9, &CompileOutput::ptx},      {10, &CompileOutput::ltoir},
    {11, &CompileOutput::optixir}, {12, &CompileOutput::tileir},  {13, &CompileOutput::files}};
static_assert(std::rbegin(text_tags)->second == &CompileOutput::files);

}  // namespace

std::string encode_output_before_files(const CompileOutput& output, size_t room) {
  FieldWriter out;
  out.number(status_tag, static_cast<uint32_t>(output.status));
  out.number(failed_step_tag, output.failed_step);
  out.number(compile_ms_tag, output.compile_ms);
  out.elements(lowered_names_tag, output.lowered_names);
  std::string encoded = std::string(tagged_marker) + out.take();
  // The texts may be large, so they are copied only once. The spare room is for their tags.
  encoded.reserve(encoded.size() + output.size() - output.files.size() + room + kibibyte);
  for (const auto& [tag, text] : text_tags) {
    if ((output.*text).empty()) continue;
    protozero::add_varint_to_buffer(&encoded,
                                    protozero::tag_and_type(tag, protozero::pbf_wire_type::length_delimited));
    protozero::add_varint_to_buffer(&encoded, (output.*text).size());
    if (text != &CompileOutput::files) encoded += output.*text;
  }
  return encoded;
}

std::string encode_output(const CompileOutput& output) {
  std::string encoded = encode_output_before_files(output, output.files.size());
  encoded += output.files;
  return encoded;
}

bool is_tagged_output(std::string_view bytes) {
  return bytes.starts_with(tagged_marker);
}

std::optional<CompileOutput> decode_output(std::string_view bytes) {
  CompileOutput output;
  if (!is_tagged_output(bytes)) {
    // Release 0.1.0 wrote the fields by position everywhere, and 0.2.0 still did so in Redis.
    RecordReader reader(bytes);
    reader(output.status, output.log, output.lowered_names, output.cubin, output.ptx, output.ltoir,
           output.optixir, output.info_log, output.failed_step, output.toolkit_version, output.compile_ms);
    if (!reader.complete()) return std::nullopt;
    return output;
  }
  const FieldReader in(bytes.substr(tagged_marker.size()));
  if (!in.is_well_formed()) return std::nullopt;
  output.status = static_cast<int>(in.number(status_tag));
  output.failed_step = static_cast<uint32_t>(in.number(failed_step_tag));
  output.compile_ms = in.number(compile_ms_tag);
  output.lowered_names = in.strings(lowered_names_tag);
  for (const auto& [tag, text] : text_tags) {
    const std::string_view value = in.bytes(tag);
    reserve_more(output.*text, value.size());
    output.*text = value;
  }
  if (!read_file_set(output.files)) return std::nullopt;
  return output;
}

const std::string& CompileOutput::code(Output output) const {
  switch (output) {
    case Output::ptx: return ptx;
    case Output::ltoir: return ltoir;
    case Output::optixir: return optixir;
    case Output::cubin: break;
  }
  return cubin;
}

Output CompileOutput::most_finished() const {
  for (const Output output : {Output::cubin, Output::ltoir, Output::optixir, Output::ptx}) {
    if (!code(output).empty()) return output;
  }
  return Output::cubin;
}

uint64_t CompileOutput::size() const {
  uint64_t total = log.size() + info_log.size() + cubin.size() + ptx.size() + ltoir.size() + optixir.size() +
                   tileir.size() + files.size();
  for (const std::string& name : lowered_names) total += name.size();
  return total;
}

}  // namespace kcache::core
