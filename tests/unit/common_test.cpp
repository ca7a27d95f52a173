#include <cuda_occupancy.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <linux/magic.h>

#include <set>

#include "common/architecture.hpp"
#include "common/file_observer.hpp"
#include "common/include_lines.hpp"
#include "common/keys.hpp"
#include "common/occupancy.hpp"
#include "common/source_prefix.hpp"
#include "common/text.hpp"
#include "common/units.hpp"
#include "daemon/capacity.hpp"
#include "tests/support/test_bed.hpp"

namespace kcache::testing {
namespace {

using namespace std::chrono_literals;

TEST(Units, AreReadAsPeopleWriteThem) {
  for (const char* text : {"10G", "10 GiB", "10gb", " 10240M "})
    EXPECT_EQ(must(parse_size(text)), 10 * gibibyte) << text;
  EXPECT_EQ(must(parse_size("1.5k")), 1536U);
  EXPECT_EQ(must(parse_duration("90s")), 90s);
  EXPECT_EQ(must(parse_duration("30d")), 720h);
  for (const char* text : {"", "-1", "G", "1e9", "nan", "1,5G", "10 X", "99999999999T"}) {
    EXPECT_FALSE(parse_size(text)) << text;
    EXPECT_FALSE(parse_duration(text)) << text;
  }
  EXPECT_EQ(format_size(1536), "1.5 KiB");
  EXPECT_EQ(format_duration(600s), "10m");
}

TEST(Architectures, HaveOneSpelling) {
  for (const char* text : {"sm_90", "SM90", "90", "9.0"}) EXPECT_EQ(canonical_arch(text), "sm_90");
  EXPECT_EQ(canonical_arch("10.0f"), "sm_100f");
  EXPECT_EQ(canonical_arch("compute_90a"), "compute_90a");
  for (const char* text : {"", "sm_", "9", "hopper", "sm_90b"})
    EXPECT_EQ(canonical_arch(text), std::nullopt) << text;
}

TEST(Text, IsMadeSafeForTerminals) {
  EXPECT_EQ(printable("caf\xc3\xa9 \x1b[0m\xff\xc2\x9b"), "caf\xc3\xa9 \\x1b[0m\\xff\\xc2\\x9b");
}

TEST(Digests, KeepFieldsApart) {
  EXPECT_NE(Hasher().field("a", "bc").finish(), Hasher().field("ab", "c").finish());
  EXPECT_NE(Hasher().field("a", "b").field("a", "").finish(),
            Hasher().field("a", "").field("a", "b").finish());
}

Digest key_of(const Request& request, const std::string& toolkit = "one",
              const std::string& driver = "13.0") {
  return request_key(request, must(plan_compile(request)), content_digest(toolkit), driver);
}

TEST(RequestKeys, CoverEveryPartOfARequest) {
  const Request base = request_for("k.cu", "source", {"-DA"});
  std::vector<Request> variants(9, base);
  variants[1].name = "l.cu";
  variants[2].source = Content::of("Source");
  variants[3].arch = "sm_90a";
  variants[4].options = {"-D", "A"};
  variants[5].name_expressions = {"k<int>"};
  variants[6].header_sets = {HeaderSet::of({{"a", "b"}})};
  variants[7].header_sets = {HeaderSet::of({{"ab", ""}})};
  variants[8].options = {"-DA", "-Iinclude"};
  std::set<std::string> keys{key_of(base, "other").hex(), key_of(base, "one", "13.1").hex()};
  for (const Request& variant : variants) keys.insert(key_of(variant).hex());
  EXPECT_EQ(keys.size(), variants.size() + 2);
}

TEST(RequestKeys, LeaveOutWhatDoesNotChangeTheCode) {
  Request other = request_for("/b/k.cu", "source", {"--include-path", "/b/include", "--pch", "-arch=sm_90"});
  other.arch = "";
  other.working_directory = "/b";
  other.outputs = {Output::ptx};
  EXPECT_EQ(key_of(request_for("/a/k.cu", "source", {"-I/a/include"})), key_of(other));
}

TEST(Options, AreNotSeenInOtherOptionsValues) {
  EXPECT_FALSE(has_exact_paths(request_for("k.cu", "", {"-D", "-G"})));
  EXPECT_TRUE(has_exact_paths(request_for("k.cu", "", {"-DX", "-G"})));
}

TEST(PathMaps, TellWhatStaysInsideARequestsFolders) {
  PathMap paths;
  const std::string stand_in = paths.hide("i0", "/project/include");
  EXPECT_EQ(paths.to_real(stand_in + "/a/../b.h"), "/project/include/a/../b.h");
  EXPECT_TRUE(paths.is_inside(stand_in + "/a/../b.h"));
  for (const std::string& outside : {stand_in + "/../b.h", std::string("/etc/b.h"), std::string("../b.h")}) {
    EXPECT_FALSE(paths.is_inside(outside)) << outside;
  }
}

TEST(Signatures, AreNotTrustedWhereAFileCouldChangeUnseen) {
  constexpr uint64_t second = 1'000'000'000;
  constexpr uint64_t now = 1'800'000'000 * second;
  // A kernel before 6.8 gives a mount's id out again, and a later one does not.
  constexpr uint64_t reused_mount = 30;
  const auto unsettled = [](uint64_t ctime, uint64_t file_system, uint64_t mount = uint64_t{1} << 32) {
    return is_unsettled({mount, 0, 0, 0, 0, ctime}, file_system, now);
  };
  EXPECT_TRUE(unsettled(now - 3 * second, EXT4_SUPER_MAGIC, reused_mount));
  EXPECT_TRUE(unsettled(now - 3 * second + 1, EROFS_SUPER_MAGIC_V1, reused_mount));
  EXPECT_FALSE(unsettled(now - 3 * second + 1, EROFS_SUPER_MAGIC_V1));
  EXPECT_FALSE(unsettled(now - 3 * second + 1, EXT4_SUPER_MAGIC, reused_mount));
  EXPECT_FALSE(unsettled(now - 3 * second, EXT4_SUPER_MAGIC));
  EXPECT_FALSE(unsettled(now - 3 * second + 1, NFS_SUPER_MAGIC));
  EXPECT_TRUE(unsettled(now - 3 * second, NFS_SUPER_MAGIC));
  EXPECT_TRUE(unsettled(now - 3 * second + 1, TMPFS_MAGIC));
  EXPECT_TRUE(unsettled(now - second, EXT4_SUPER_MAGIC));
  EXPECT_TRUE(unsettled(second, EXT4_SUPER_MAGIC));
}

// ptxas warns of launch bounds that ask for more threads than a multiprocessor has.
int resident_threads_by_ptxas(int arch) {
  std::string text;
  for (int blocks = 1; blocks <= 12; ++blocks) {
    const std::string number = std::to_string(blocks);
    text.append("extern \"C\" __global__ __launch_bounds__(256, ").append(number).append(") void blocks_");
    text.append(number).append("_() {}\n");
  }
  Request request = request_for("k.cu", text);
  request.arch = "sm_" + std::to_string(arch);
  const ToolkitFiles files = arch < 75 ? must(find_toolkit(fetched("cuda-12") + "/nvidia")) : toolkit();
  const std::string log = TestBed().direct(request, files).log;
  int blocks = 0;
  while (blocks < 12 && !contains(log, "threads per SM for entry blocks_" + std::to_string(blocks + 1) + "_"))
    ++blocks;
  return 256 * blocks;
}

// The calculator knows how much shared memory each architecture from Volta on can be given. The two older
// ones here have 96 KiB, by the CUDA programming guide.
size_t shared_bytes_by_calculator(const cudaOccDeviceProp& device) {
  if (device.computeMajor < 7) return 96 * kibibyte;
  size_t most = 0;
  for (size_t size = kibibyte; cudaOccAlignUpShmemSizeVoltaPlus(&size, &device) == CUDA_OCC_SUCCESS;
       size += kibibyte)
    most = size;
  return most;
}

// Nothing that the calculator is given comes from kcache's table.
TEST(Occupancy, IsWhatTheToolkitsCalculatorGives) {
  for (const int arch : {52, 61, 70, 75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121}) {
    const Multiprocessor& multiprocessor = *multiprocessor_of(arch);
    cudaOccDeviceProp device;
    device.computeMajor = arch / 10;
    device.computeMinor = arch % 10;
    device.maxThreadsPerBlock = 1024;
    device.maxThreadsPerMultiprocessor = resident_threads_by_ptxas(arch);
    device.regsPerBlock = device.regsPerMultiprocessor = 65'536;
    device.warpSize = 32;
    device.numSms = 1;
    device.sharedMemPerBlock = device.sharedMemPerBlockOptin = 48 * kibibyte;
    device.sharedMemPerMultiprocessor = shared_bytes_by_calculator(device);
    device.reservedSharedMemPerBlock = arch >= 80 ? kibibyte : 0;
    for (const uint32_t registers : {10, 33, 64, 90, 168, 255}) {
      for (const auto& [shared, bound] :
           {std::pair(0, 0), {512, 32}, {20'000, 128}, {49'152, 0}, {4'000, 100}}) {
        cudaOccFuncAttributes function;
        function.numRegs = static_cast<int>(registers);
        function.sharedSizeBytes = shared;
        function.maxThreadsPerBlock = bound != 0 ? bound : 1024;
        const cudaOccDeviceState state;
        std::pair<int, int> expected;
        ASSERT_EQ(cudaOccMaxPotentialOccupancyBlockSize(&expected.first, &expected.second, &device, &function,
                                                        &state, size_t{0}),
                  CUDA_OCC_SUCCESS);
        const Occupancy best = best_occupancy(multiprocessor, {"", registers, static_cast<uint64_t>(shared),
                                                               0, 0, 0, 0, 0, static_cast<uint32_t>(bound)});
        ASSERT_EQ(std::pair(best.blocks, best.block_size), expected)
            << arch << " " << registers << " " << shared;
      }
    }
  }
}

TEST(SourcePrefixes, EndAtTheLastIncludeBeforeCodeOrDoubt) {
  EXPECT_EQ(source_prefix(
                "/* a\nb */\n#define A 1 // why\r\n#include <a//b.h>\n#define B\nint x;\n#include <c.h>\n"),
            "#define A 1\n#include <a//b.h>\n");
  EXPECT_EQ(source_prefix("#if A\n#include <a.h>\n#endif\n#if B\n#include <b.h>\nint x;\n#endif\n"),
            "#if A\n#include <a.h>\n#endif\n");
  for (const char* text : {"int x;\n#include <a.h>\n", "// hides \\\n#include <a.h>\n",
                           "#line 5\n#include <a.h>\n", "#include NAME\n", "/* a/*.h */\n#include <a.h>\n"})
    EXPECT_EQ(source_prefix(text), "") << text;
}

TEST(Capacities, FollowEveryCgroupAbove) {
  const Scratch groups;
  groups.write("a/cpu.max", "250000 100000\n");
  groups.write("a/b/cpu.max", "max 100000\n");
  groups.write("a/b/memory.max", "1000\n");
  groups.write("cpu,cpuacct/cpu.cfs_quota_us", "100000\n");
  groups.write("cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  groups.write("memory/job/memory.limit_in_bytes", "2000\n");
  const auto within = [&](const char* membership) {
    const Capacity capacity = within_cgroups({64, 5000}, membership, groups.root());
    return std::to_string(capacity.cores) + " " + std::to_string(capacity.memory);
  };
  EXPECT_EQ(within("0::/a/b\n"), "3 1000");
  EXPECT_EQ(within("4:cpu,cpuacct:/elsewhere\n3:memory:/job\n"), "1 2000");
  EXPECT_EQ(within("0::/\n"), "64 5000");
}

TEST(IncludeLines, AreFoundInBothForms) {
  const auto lines =
      include_lines("# include <a.h>\n#include MACRO\n#include\t\"b/c.h\"\n#include <open\n", 10);
  ASSERT_EQ(lines.size(), 2U);
  EXPECT_TRUE(lines[0].name == "a.h" && !lines[0].quoted);
  EXPECT_TRUE(lines[1].name == "b/c.h" && lines[1].quoted);
}

}  // namespace
}  // namespace kcache::testing
