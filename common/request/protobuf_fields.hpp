#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// These classes write and read protobuf's wire format one field at a time, with protozero. A field's number
// is called its tag, and the headers *.nanopb.h name the tags of proto/.
namespace kcache::core {

// Writes the fields of a message.
class FieldWriter {
 public:
  FieldWriter();

  // These two leave out a value that is the default.
  void number(uint32_t tag, uint64_t value);
  void bytes(uint32_t tag, std::string_view value);
  // These two are for repeated fields, whose empty elements count.
  void element(uint32_t tag, std::string_view value);
  void elements(uint32_t tag, const std::vector<std::string>& values);

  // Nests a message, whose fields `write_fields` writes to this same writer.
  template <typename Function>
  void message(uint32_t tag, Function write_fields) {
    const size_t start = begin_message(tag);
    write_fields();
    end_message(start);
  }

  std::string take() { return std::move(bytes_); }

 private:
  size_t begin_message(uint32_t tag);
  void end_message(size_t start);

  std::string bytes_;
};

// Finds fields in an encoded message, which must outlive it. It is safe on any bytes, and skips fields that
// are not asked for.
class FieldReader {
 public:
  explicit FieldReader(std::string_view message) : message_(message) {}

  // If this is false, the other calls see only the fields before the fault.
  bool is_well_formed() const;
  // A field that is not there reads as zero, or as empty.
  uint64_t number(uint32_t tag) const;
  std::string_view bytes(uint32_t tag) const;
  std::vector<std::string_view> elements(uint32_t tag, size_t max_count = SIZE_MAX) const;
  std::vector<std::string> strings(uint32_t tag) const;

 private:
  std::string_view message_;
};

}  // namespace kcache::core
