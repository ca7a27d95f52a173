#include "common/tools/daemon_link.hpp"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>

namespace kcache::core {

void send_to_daemon(std::string_view frames) {
  if (!write_all(worker_socket, frames)) _exit(EXIT_FAILURE);
}

std::string receive_from_daemon(FrameType expected) {
  FrameHeader header;
  if (!read_exactly(worker_socket, reinterpret_cast<char*>(&header), sizeof header)) _exit(EXIT_FAILURE);
  std::string record(header.size, '\0');
  if (header.type != expected || !read_exactly(worker_socket, record.data(), record.size()))
    _exit(EXIT_FAILURE);
  return record;
}

namespace {

[[noreturn]] void end_with(FrameType type, std::string_view record = {}) {
  send_to_daemon(bytes_of(FrameHeader{type, record.size()}));
  send_to_daemon(record);
  _exit(EXIT_SUCCESS);
}

[[noreturn]] void end_with_text(FrameType type, std::string_view reason, std::string_view detail) {
  constexpr size_t max_detail_bytes = 1024;
  detail = detail.substr(0, max_detail_bytes);
  // The record of one string is sent in pieces, because frame() would allocate.
  const uint64_t length = reason.size() + detail.size();
  send_to_daemon(bytes_of(FrameHeader{type, sizeof length + length}));
  send_to_daemon(bytes_of(length));
  send_to_daemon(reason);
  send_to_daemon(detail);
  _exit(EXIT_SUCCESS);
}

}  // namespace

std::optional<std::string> read_through_daemon(const std::string& path) {
  FILE* stream = std::fopen(path.c_str(), "r");
  if (stream == nullptr) return std::nullopt;
  std::string content;
  for (int letter = std::getc(stream); letter != EOF; letter = std::getc(stream))
    content += static_cast<char>(letter);
  std::fclose(stream);
  return content;
}

void decline(std::string_view reason, std::string_view detail) {
  end_with_text(FrameType::declined, reason, detail);
}

void report_use_of_time() {
  end_with(FrameType::uses_time);
}

void report_unfit(std::string_view reason) {
  end_with_text(FrameType::unfit, reason, {});
}

void report_denied_call(uint64_t number) {
  end_with(FrameType::denied_call, bytes_of(number));
}

void report_out_of_memory() {
  end_with(FrameType::out_of_memory);
}

}  // namespace kcache::core
