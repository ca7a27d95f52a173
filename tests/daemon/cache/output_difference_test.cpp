#include "daemon/cache/output_difference.hpp"

#include "tests/support/fixtures.hpp"

namespace kcache::testing {
namespace {

class OutputDifference : public BedTest {
 protected:
  // NVRTC builds the variable's name from the file's name, and from a number that differs in each process.
  CompileOutput counting_by(int step, const std::string& name) const {
    const std::string source =
        "namespace { __device__ int counter; }\n"
        "template <class T> __global__ void count(T* x) { *x = counter += " +
        std::to_string(step) + "; }\ntemplate __global__ void count(int*);";
    return direct(request_for(name, source));
  }
};

TEST_F(OutputDifference, IsInTheCodeAndNotInTheNamesOfInternalSymbols) {
  const CompileOutput first = counting_by(2, "a.cu");
  const CompileOutput renamed = counting_by(2, std::string(200, 'n') + ".cu");
  ASSERT_NE(first.cubin.size(), renamed.cubin.size());
  EXPECT_EQ(output_difference(first, renamed), "");

  CompileOutput changed = counting_by(3, "a.cu");
  EXPECT_EQ(output_difference(first, changed), "the cubin");
  changed.cubin = first.cubin;
  EXPECT_EQ(output_difference(first, changed), "the PTX");
  changed.ptx = first.ptx;
  changed.log = "a warning";
  EXPECT_EQ(output_difference(first, changed), "the log");
}

}  // namespace
}  // namespace kcache::testing
