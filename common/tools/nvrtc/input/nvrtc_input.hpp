#pragma once

#include <memory>
#include <vector>

#include "common/request/content.hpp"
#include "common/request/request.hpp"

namespace kcache::core {

// Holds a header that the caller gives to NVRTC in memory.
struct Header {
  std::string name;
  std::string text;

  void fields(auto& archive) { archive(name, text); }
};

// Holds in-memory headers that are hashed once. It is constant, so any number of requests own it together and
// any thread may read it. The daemon may know only its digest and size.
struct HeaderSet {
  static std::shared_ptr<const HeaderSet> of(std::vector<Header> headers);

  bool present() const { return size == 0 || !headers.empty(); }

  std::vector<Header> headers;
  Digest digest;
  uint64_t size = 0;
  // NVRTC takes C strings, and would silently stop at a NUL.
  bool has_nul = false;
};

// Holds what NVRTC compiles. This is the `input` of its requests.
struct NvrtcInput {
  using HeaderSets = std::vector<std::shared_ptr<const HeaderSet>>;

  Content source;
  HeaderSets header_sets;
  // Only a client uses these two. Unless the first is empty, it is sent in place of `header_sets`. The second
  // names the headers that were missing from it in earlier tries.
  HeaderSets sent_header_sets;
  std::vector<std::string> needed_headers;
};

inline NvrtcInput& nvrtc_input(Request& request) {
  return std::any_cast<NvrtcInput&>(request.input);
}

inline const NvrtcInput& nvrtc_input(const Request& request) {
  return std::any_cast<const NvrtcInput&>(request.input);
}

// These two convert to and from the message Compile of cache.proto.
void write_compile(const Request& request, bool with_contents, FieldWriter& out);
Result<> read_compile(const FieldReader& in, Request& request);

}  // namespace kcache::core
