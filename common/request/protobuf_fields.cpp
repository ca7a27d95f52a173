#include "common/request/protobuf_fields.hpp"

#include <pb_decode.h>
#include <pb_encode.h>

#include "common/base/units.hpp"

namespace kcache::core {
namespace {

// A nested message's length is filled in afterwards, as a varint that is padded to this many bytes.
constexpr size_t length_width = 5;

void append_head(std::string& bytes, uint32_t tag, pb_wire_type_t type, uint64_t value) {
  // A tag takes at most 5 bytes, and a varint at most 10.
  pb_byte_t buffer[16];
  pb_ostream_t stream = pb_ostream_from_buffer(buffer, sizeof buffer);
  pb_encode_tag(&stream, type, tag);
  pb_encode_varint(&stream, value);
  bytes.append(reinterpret_cast<const char*>(buffer), stream.bytes_written);
}

struct Field {
  uint32_t tag = 0;
  pb_wire_type_t type = PB_WT_VARINT;
  uint64_t number = 0;
  std::string_view bytes;
};

// Passes each varint field and each length-delimited field to `visit`. Returns whether the message is
// well-formed.
template <typename Visitor>
bool visit_fields(std::string_view message, Visitor visit) {
  pb_istream_t stream =
      pb_istream_from_buffer(reinterpret_cast<const pb_byte_t*>(message.data()), message.size());
  while (stream.bytes_left > 0) {
    Field field;
    bool at_end = false;
    if (!pb_decode_tag(&stream, &field.type, &field.tag, &at_end)) return false;
    if (field.type != PB_WT_VARINT && field.type != PB_WT_STRING) {
      if (!pb_skip_field(&stream, field.type)) return false;
      continue;
    }
    if (!pb_decode_varint(&stream, &field.number)) return false;
    if (field.type == PB_WT_STRING) {
      field.bytes = message.substr(message.size() - stream.bytes_left, field.number);
      if (!pb_read(&stream, nullptr, field.number)) return false;
    }
    visit(field);
  }
  return true;
}

}  // namespace

FieldWriter::FieldWriter() {
  bytes_.reserve(kibibyte);
}

void FieldWriter::number(uint32_t tag, uint64_t value) {
  if (value != 0) append_head(bytes_, tag, PB_WT_VARINT, value);
}

void FieldWriter::bytes(uint32_t tag, std::string_view value) {
  if (!value.empty()) element(tag, value);
}

void FieldWriter::element(uint32_t tag, std::string_view value) {
  append_head(bytes_, tag, PB_WT_STRING, value.size());
  bytes_ += value;
}

void FieldWriter::elements(uint32_t tag, const std::vector<std::string>& values) {
  for (const std::string& value : values) element(tag, value);
}

size_t FieldWriter::begin_message(uint32_t tag) {
  // This is the smallest number whose varint has `length_width` bytes.
  constexpr uint64_t placeholder = uint64_t{1} << (7 * (length_width - 1));
  append_head(bytes_, tag, PB_WT_STRING, placeholder);
  return bytes_.size();
}

void FieldWriter::end_message(size_t start) {
  // Each byte of a varint holds seven bits, lowest first. Its top bit says that another byte follows.
  size_t length = bytes_.size() - start;
  for (size_t at = start - length_width; at < start; ++at) {
    const size_t continues = at + 1 < start ? 0x80 : 0;
    bytes_[at] = static_cast<char>((length & 0x7f) | continues);
    length >>= 7;
  }
}

bool FieldReader::is_well_formed() const {
  return visit_fields(message_, [](const Field& /*field*/) {});
}

uint64_t FieldReader::number(uint32_t tag) const {
  uint64_t value = 0;
  visit_fields(message_, [&](const Field& field) {
    if (field.tag == tag && field.type == PB_WT_VARINT) value = field.number;
  });
  return value;
}

std::string_view FieldReader::bytes(uint32_t tag) const {
  std::string_view value;
  visit_fields(message_, [&](const Field& field) {
    if (field.tag == tag && field.type == PB_WT_STRING) value = field.bytes;
  });
  return value;
}

std::vector<std::string_view> FieldReader::elements(uint32_t tag, size_t max_count) const {
  std::vector<std::string_view> values;
  visit_fields(message_, [&](const Field& field) {
    if (field.tag == tag && field.type == PB_WT_STRING && values.size() < max_count)
      values.push_back(field.bytes);
  });
  return values;
}

std::vector<std::string> FieldReader::strings(uint32_t tag) const {
  const std::vector<std::string_view> values = elements(tag);
  return {values.begin(), values.end()};
}

}  // namespace kcache::core
