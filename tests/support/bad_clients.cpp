#include "tests/support/bad_clients.hpp"

#include <poll.h>

#include <algorithm>

#include "common/base/units.hpp"
#include "common/os/unix_socket.hpp"
#include "tests/support/scratch.hpp"

namespace kcache::testing {

BadClients::BadClients(const std::string& socket, const Request& large)
    : deaf_(socket, large), unfinished_(must(ItemStream::open(socket))) {
  for (const char* bytes : {"", "PRI * HTTP/2.0\r\n"})
    write_all(slow_.emplace_back(must(connect_to(socket, silence_limit))).get(), bytes);
  for (const std::string& bytes : {std::string("GET / HTTP/1.1\r\n\r\n"), std::string(4096, '\xff')})
    write_all(malformed_.emplace_back(must(connect_to(socket, silence_limit))).get(), bytes);
  for (uint64_t id = 2; id < 8; ++id) deaf_.stream().send(id, encode_request(id, large, true));
  must(deaf_.stream().transmit());
  unfinished_->send(1, encode_chunk(1, mebibyte, "x"));
  must(unfinished_->transmit());
}

bool BadClients::are_still_connected() const {
  return std::all_of(slow_.begin(), slow_.end(), [](const Descriptor& connection) {
    return wait_for(connection.get(), POLLRDHUP, {}) == 0;
  });
}

}  // namespace kcache::testing
