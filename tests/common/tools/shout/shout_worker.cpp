#include "daemon/worker/parent.hpp"
#include "tests/common/tools/shout/shout_tool.hpp"

int main(int argc, char** argv) {
  kcache::core::run_warm_parent(kcache::testing::shout_tools(), argc, argv);
}
