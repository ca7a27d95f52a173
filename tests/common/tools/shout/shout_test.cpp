#include "client/toolkit/in_process.hpp"
#include "daemon/cache/cache.hpp"
#include "tests/common/tools/shout/shout_tool.hpp"
#include "tests/support/cache_doubles.hpp"
#include "tests/support/fixtures.hpp"

namespace kcache::testing {
namespace {

using AThirdTool = BedTest;

// The request goes through the tool's own message, as it would on its way to a daemon.
Request shout_request(const std::string& text) {
  const Tool& tool = *shout_tools().front();
  Request sent = tool.make_request();
  sent.input = Content::of(text);
  FieldWriter message;
  tool.write_input(sent, true, message);
  Request received = tool.make_request();
  must(tool.read_input(FieldReader(message.take()), received));
  received.arch = default_arch;
  received.toolkit_place = built("../tests/shout");
  return received;
}

TEST_F(AThirdTool, GoesFromRequestToStoreToHitAndFollowsTheFilesThatItReads) {
  Settings settings;
  settings.store = root();
  settings.toolkits = {built("../tests/shout")};
  Store store(std::make_unique<MapDatabase>(), settings.max_size, 0);
  Toolkits toolkits(shout_tools(), root(), built("../tests/shout-worker"));
  must(toolkits.configure(settings));
  TaskThreads loop(1);
  Cache cache(settings, store, toolkits, nullptr, loop);

  std::deque<LocalCaller> callers;
  const auto ask = [&](const std::string& text) {
    LocalCaller& caller = callers.emplace_back(loop);
    auto future = caller.result.get_future();
    loop.post([&] {
      caller.lookup = cache.make_lookup(caller, {}, 1);
      must(std::shared_ptr(caller.lookup)->on_request(shout_request(text)));
    });
    const Result<Answer> answer = future.get();
    return answer ? name_of(answer->served) + (" " + answer->output->ptx) : answer.error().message;
  };
  EXPECT_EQ(ask("hello"), "compiled HELLO");
  EXPECT_EQ(ask("hello"), "hit HELLO");
  write("words", "one");
  EXPECT_EQ(ask("@words"), "compiled ONE");
  EXPECT_EQ(ask("@words"), "hit ONE");
  write("words", "two");
  EXPECT_EQ(ask("@words"), "compiled TWO");
  cache.stop();
  loop.stop();
  EXPECT_EQ(store.figures().totals.entries, 3U);
}

TEST_F(AThirdTool, RunsInTheCallersProcessWithoutADaemon) {
  EXPECT_EQ(must(compile_in_process(shout_request("hello"), {ErrorCode::unreachable, ""})).output.ptx,
            "HELLO");
}

TEST_F(AThirdTool, IsNotAddedAsTheToolkitOfAnother) {
  Request request = shout_request("");
  request.adds_toolkit = true;
  start_daemon();
  expect_error(request, ErrorCode::unsupported, "does not know the tool \"Shout\"");
}

}  // namespace
}  // namespace kcache::testing
