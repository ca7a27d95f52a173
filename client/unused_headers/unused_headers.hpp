#pragma once

#include "common/request/request.hpp"

namespace kcache::core {

// Keeps the text of in-memory headers that the source does not include out of the request's key.
//
// It follows the #include lines to guess which headers are used. Each of the others is sent under its name,
// but with an #error line as its text. So __has_include finds it as before, and a wrong guess cannot give
// wrong code: the compile fails and names the header, and the request is sent again with that header's real
// text.
void leave_out_unused_headers(Request& request);

}  // namespace kcache::core
