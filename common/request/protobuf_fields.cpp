#include "common/request/protobuf_fields.hpp"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "common/base/units.hpp"

namespace kcache::core {
namespace {

// A nested message's length is filled in afterwards, as a varint that is padded to this many bytes.
constexpr size_t length_width = 5;

using WireType = protozero::pbf_wire_type;

// Passes the reader to `take` at each field with this tag and type. Returns whether the message is
// well-formed.
template <typename Function>
bool for_each_field(std::string_view message, uint32_t tag, WireType type, Function take) {
  try {
    protozero::pbf_reader reader(message.data(), message.size());
    while (reader.next(tag, type)) take(reader);
    return true;
  } catch (const protozero::exception&) {
    return false;
  }
}

std::string_view bytes_at(protozero::pbf_reader& reader) {
  const protozero::data_view view = reader.get_view();
  return {view.data(), view.size()};
}

}  // namespace

FieldWriter::FieldWriter() {
  bytes_.reserve(kibibyte);
}

void FieldWriter::number(uint32_t tag, uint64_t value) {
  if (value != 0) protozero::pbf_writer(bytes_).add_uint64(tag, value);
}

void FieldWriter::bytes(uint32_t tag, std::string_view value) {
  if (!value.empty()) element(tag, value);
}

void FieldWriter::element(uint32_t tag, std::string_view value) {
  protozero::pbf_writer(bytes_).add_bytes(tag, value.data(), value.size());
}

void FieldWriter::elements(uint32_t tag, const std::vector<std::string>& values) {
  for (const std::string& value : values) element(tag, value);
}

// Nesting is not left to protozero, which drops an empty message, and moves all of any other to shorten its
// length.
size_t FieldWriter::begin_message(uint32_t tag) {
  protozero::add_varint_to_buffer(&bytes_, protozero::tag_and_type(tag, WireType::length_delimited));
  bytes_.append(length_width, '\0');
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
  // No field has the tag zero, so all are skipped.
  return for_each_field(message_, 0, WireType::varint, [](auto& /*reader*/) {});
}

uint64_t FieldReader::number(uint32_t tag) const {
  uint64_t value = 0;
  for_each_field(message_, tag, WireType::varint, [&](auto& reader) { value = reader.get_uint64(); });
  return value;
}

std::string_view FieldReader::bytes(uint32_t tag) const {
  std::string_view value;
  for_each_field(message_, tag, WireType::length_delimited, [&](auto& reader) { value = bytes_at(reader); });
  return value;
}

std::vector<std::string_view> FieldReader::elements(uint32_t tag, size_t max_count) const {
  std::vector<std::string_view> values;
  for_each_field(message_, tag, WireType::length_delimited, [&](auto& reader) {
    const std::string_view value = bytes_at(reader);
    if (values.size() < max_count) values.push_back(value);
  });
  return values;
}

std::vector<std::string> FieldReader::strings(uint32_t tag) const {
  const std::vector<std::string_view> values = elements(tag);
  return {values.begin(), values.end()};
}

}  // namespace kcache::core
