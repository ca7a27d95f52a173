#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "common/base/digest.hpp"

namespace kcache::core {

static_assert(std::endian::native == std::endian::little, "keys and records hold little-endian numbers");

template <typename T>
std::string_view bytes_of(const T& value) {
  static_assert(std::has_unique_object_representations_v<T>);
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// Records are the encoding of stored values and of messages to and from workers. A record is its fields in
// order. A number is 8 bytes, little-endian; a digest is its 32 bytes; a string or a list is its length as a
// number, then its bytes or elements.
//
// A struct can be encoded if it has a member function `fields(archive)` that passes its members to `archive`.
// That one function serves for both writing and reading.

template <typename Bytes = std::string>
class RecordWriter {
 public:
  explicit RecordWriter(Bytes start = {}) : bytes_(std::move(start)) {}

  template <typename... Fields>
  void operator()(const Fields&... values) {
    (write(values), ...);
  }

  Bytes take() { return std::move(bytes_); }

 private:
  void write(const Digest& value) { bytes_ += value.view(); }
  void write(const std::string& value) { write(std::string_view(value)); }
  void write(std::string_view value) {
    write(value.size());
    bytes_ += value;
  }
  template <typename T>
  void write(const std::vector<T>& values) {
    write(values.size());
    for (const T& value : values) write(value);
  }
  template <typename T>
  void write(const T& value) {
    if constexpr (std::is_scalar_v<T>) {
      bytes_ += bytes_of(static_cast<uint64_t>(value));
    } else {
      const_cast<T&>(value).fields(*this);
    }
  }

  Bytes bytes_;
};

// Reads a record from bytes that must outlive it. It is safe on any bytes, and what it allocates is in
// proportion to its input.
class RecordReader {
 public:
  explicit RecordReader(std::string_view bytes) : rest_(bytes) {}

  template <typename... Fields>
  void operator()(Fields&... values) {
    (read(values), ...);
  }

  // Returns the bytes that follow the fields which have been read, and counts them as read.
  std::string_view take_rest() { return take(rest_.size()); }

  // Returns whether every field was there, and nothing is left over.
  bool complete() const { return !failed_ && rest_.empty(); }

 private:
  std::string_view take(uint64_t size) {
    failed_ = failed_ || size > rest_.size();
    if (failed_) return {};
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }
  uint64_t number() {
    uint64_t value = 0;
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }
  void read(Digest& value) { take(Digest::size).copy(value.bytes.data(), Digest::size); }
  void read(std::string& value) { value = take(number()); }
  template <typename T>
  void read(std::vector<T>& values) {
    for (uint64_t left = number(); left > 0 && !failed_; --left) read(values.emplace_back());
  }
  template <typename T>
  void read(T& value) {
    if constexpr (std::is_scalar_v<T>) {
      value = static_cast<T>(number());
    } else {
      value.fields(*this);
    }
  }

  std::string_view rest_;
  bool failed_ = false;
};

template <typename T>
size_t record_size(const T& value) {
  struct Counter {
    size_t size = 0;
    void operator+=(std::string_view bytes) { size += bytes.size(); }
  };
  RecordWriter<Counter> writer;
  writer(value);
  return writer.take().size;
}

// Returns `start` and then the record. It makes room first, as a record may hold a hundred megabytes.
template <typename T>
std::string encode_record(const T& value, std::string start = {}) {
  start.reserve(start.size() + record_size(value));
  RecordWriter writer(std::move(start));
  writer(value);
  return writer.take();
}

template <typename T>
std::optional<T> decode_record(std::string_view bytes) {
  T value{};
  RecordReader reader(bytes);
  reader(value);
  if (!reader.complete()) return std::nullopt;
  return value;
}

}  // namespace kcache::core
