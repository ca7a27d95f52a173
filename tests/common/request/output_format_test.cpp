#include <gtest/gtest.h>

#include "common/base/record.hpp"
#include "common/request/compile_output.hpp"
#include "common/request/protobuf_fields.hpp"

namespace kcache::testing {
namespace {

using namespace core;

CompileOutput every_field() {
  return {-6,   "log",   {"first", "", "third"}, "cubin", "ptx", "ltoir", "optixir", "info", 2, "13.0",
          1234, "tileir"};
}

auto members_of(const CompileOutput& output) {
  return std::tuple(output.status, output.log, output.lowered_names, output.cubin, output.ptx, output.ltoir,
                    output.optixir, output.info_log, output.failed_step, output.toolkit_version,
                    output.compile_ms, output.tileir);
}

TEST(StoredOutputs, KeepEveryFieldAndPassOverThoseOfALaterRelease) {
  FieldWriter later;
  later.bytes(1000, "a new output");
  later.number(1001, 7);
  EXPECT_EQ(members_of(decode_output(encode_output(every_field()) + later.take()).value()),
            members_of(every_field()));
}

TEST(StoredOutputs, AreRefusedIfTheyEndInsideAField) {
  const std::string whole = encode_output(every_field());
  EXPECT_FALSE(decode_output(whole.substr(0, whole.size() - 1)));
}

TEST(StoredOutputs, AreReadInTheFormOfTheFirstRelease) {
  CompileOutput output = every_field();
  output.tileir.clear();
  RecordWriter first_release;
  first_release(output.status, output.log, output.lowered_names, output.cubin, output.ptx, output.ltoir,
                output.optixir, output.info_log, output.failed_step, output.toolkit_version,
                output.compile_ms);
  EXPECT_EQ(members_of(decode_output(first_release.take()).value()), members_of(output));
}

}  // namespace
}  // namespace kcache::testing
