#pragma once

#include "tests/support/fixtures.hpp"
#include "tests/support/stepped_request.hpp"
// Second, as the fixtures mean the inside's Served and Output.
#include <kcache/kcache.hpp>

namespace kcache::lib_tests {

// The names of the library's interface come first here. Some are also names of the inside.
namespace api = ::kcache;
using namespace kcache::testing;
using api::HeaderSet;
using api::Output;
using api::Served;

class LibraryTest : public DaemonTest {
 protected:
  api::Options options(bool fallback = false) const {
    api::Options options;
    options.socket = socket();
    options.fallback = fallback;
    return options;
  }

  static api::Source source(int value) {
    return api::Source("k.cu", value_kernel(define_value(value))).arch("sm_90");
  }

  void expect_code(const api::Program& program, int value) const {
    EXPECT_TRUE(program.cubin() == direct(numbered(value)).cubin) << value;
  }

  // The message of the error that `call` must throw.
  static std::string error_of(kcache_status code, const std::function<void()>& call) {
    try {
      call();
    } catch (const api::Error& error) {
      EXPECT_EQ(error.code(), code) << error.what();
      return error.what();
    }
    ADD_FAILURE() << "nothing was thrown";
    return "";
  }

  // With the stand-in driver.
  Launch with_gpu(const Strings& command) const {
    Launch program = launch(command);
    program.environment["LD_LIBRARY_PATH"] = built("../tests/gpu_driver");
    return program;
  }

  const api::Client client_{options()};
};

}  // namespace kcache::lib_tests
