#include "common/tools/list/tool_list.hpp"
#include "daemon/worker/parent.hpp"

int main(int argc, char** argv) {
  kcache::core::run_warm_parent(kcache::core::all_tools(), argc, argv);
}
