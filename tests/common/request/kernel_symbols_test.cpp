#include "common/request/kernel_symbols.hpp"

#include <gtest/gtest.h>

namespace kcache::testing {
namespace {

using Names = std::vector<std::string>;

Names kernels_in(const std::string& ptx) {
  core::CompileOutput output;
  output.ptx = ptx;
  return core::kernel_symbols(output);
}

TEST(KernelSymbols, OfPtxAreNotTakenFromCommentsOrFileNames) {
  EXPECT_EQ(kernels_in(".file 1 \"my .entry x.cu\"\n"
                       ".visible .entry first(\n"
                       "  // the .entry point, and another .entry point\n"
                       ".entry second\r\n"
                       "/* .entry dropped()\n"
                       "   .entry dropped_too() */\n"
                       ".weak .entry third() // not .entry fourth"),
            (Names{"first", "second", "third"}));
}

TEST(KernelSymbols, OfPtxAreFoundInEveryLayoutThatPtxasTakes) {
  for (const char* ptx :
       {".pragma \"nounroll\"; .visible .entry k$1() { ret; }", "/* a://b */ .entry k$1() { ret; }",
        "// a \" and a /*\n.entry k$1() { ret; }", ".file 1 \"a/*b\\\" .entry k$1() { ret; }",
        ".visible.entry\tk$1{ ret; }", ".entry  /* name: */\r\n k$1/**/() { ret; }"})
    EXPECT_EQ(kernels_in(ptx), Names{"k$1"}) << ptx;
}

TEST(KernelSymbols, OfPtxAreNotTakenFromLongerWords) {
  EXPECT_EQ(kernels_in(".section .entry_points { .b32 8/2 }\n.entry k() { ret; }"), Names{"k"});
}

TEST(KernelSymbols, OfPtxLeaveOutDeclarations) {
  EXPECT_EQ(kernels_in(".extern .entry elsewhere();\n"
                       ".extern /* in a library */ .entry elsewhere_too();\n"
                       ".visible .entry child();\n"
                       ".visible .entry child() { ret; }\n"),
            Names{"child"});
}

TEST(KernelSymbols, OfPtxThatIsCutShortAreThoseBeforeTheCut) {
  for (const std::string end : {".entry", ".entry ", "/* .entry x", "\" .entry x", "/", "/*/ .entry x"})
    EXPECT_EQ(kernels_in(".entry k() { ret; }\n" + end), Names{"k"}) << end;
}

}  // namespace
}  // namespace kcache::testing
