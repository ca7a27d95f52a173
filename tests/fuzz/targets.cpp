#include "tests/fuzz/targets.hpp"

#include <sys/mman.h>
#include <sys/socket.h>

#include <cstdlib>

#include "client/cachectl/manifest/manifest.hpp"
#include "client/transport/item_stream.hpp"
#include "common/binary/occupancy.hpp"
#include "common/tools/nvjitlink/link_inputs.hpp"
#include "common/tools/nvrtc/input/nvrtc_options.hpp"
#include "common/tools/nvrtc/input/nvrtc_plan.hpp"
#include "common/tools/nvrtc/nvrtc_tool.hpp"
#include "common/tools/snapshot_rules.hpp"
#include "common/tools/validation.hpp"
#include "daemon/base/settings.hpp"
#include "daemon/pool/job.hpp"
#include "daemon/store/bundle.hpp"
#include "daemon/store/entry_label.hpp"

namespace kcache::core {
namespace {

void require(bool holds) {
  if (!holds) std::abort();
}

// A socket that has been sent the bytes, and then its end. The other side stays open for writing to.
std::pair<Descriptor, Descriptor> socket_with(std::string_view bytes) {
  int ends[2];
  require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
  write_all(ends[1], bytes.substr(0, 100'000));
  shutdown(ends[1], SHUT_WR);
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

// One on each line.
bool options(std::string_view bytes) {
  Request request = compile_request("", "");
  request.working_directory = "/project";
  for (size_t end = 0; (end = bytes.find('\n')) != std::string_view::npos; bytes.remove_prefix(end + 1))
    request.options.emplace_back(bytes.substr(0, end));
  size_t covered = 0;
  for (const NvrtcOption& option : scan_options(request.options)) covered += option.count;
  require(covered == request.options.size());
  const auto plan = validate(request) ? plan_compile(request) : Error();
  for (const std::string& option : plan ? plan->invocation.options : request.options)
    require(arch_number(option) >= 0);
  return static_cast<bool>(plan);
}

bool grpc_framing(std::string_view bytes) {
  auto [own, daemons] = socket_with(bytes);
  ItemStream stream(std::make_unique<GrpcConnection>("fuzz", std::move(own)));
  require(static_cast<bool>(stream.transmit()));
  size_t items = 0;
  while (stream.receive()) ++items;
  return items > 0;
}

bool worker_messages(std::string_view bytes) {
  struct Deaf final : Job::Listener {
    void started() override {}
    void passed(PathList /*paths*/) override {}
    void probed(std::string /*path*/) override {}
    void ended(JobEnding /*ending*/, std::chrono::milliseconds /*took*/) override {}
  };
  decode_record<ParentReady>(bytes);
  auto [own, workers] = socket_with(bytes);
  static const Settings settings;
  Job job(nullptr, std::make_shared<Request>(compile_request("", "")), {}, std::make_unique<Deaf>());
  const auto ending = job.attend(std::move(own), settings, [](uint64_t /*resident*/) { return true; });
  return ending && std::holds_alternative<CompileOutput>(*ending);
}

bool stored_entries(std::string_view bytes) {
  require(!unseal({}, bytes));
  decode_record<EntryInfo>(bytes);
  decode_record<std::vector<ListUse>>(bytes);
  const auto entry = decode_entry(bytes);
  if (entry) require(encode_entry(*decode_entry(encode_entry(*entry))) == encode_entry(*entry));
  return entry.has_value();
}

bool bundles(std::string_view bytes) {
  const Descriptor file(memfd_create("bundle", MFD_CLOEXEC));
  write_all(file.get(), bytes);
  if (const auto index = read_bundle_index(file.get(), mebibyte)) {
    for (const BundleRow& row : index->rows) static_cast<void>(read_bundle_entry(file.get(), row));
  }
  return static_cast<bool>(check_bundle(file.get(), mebibyte));
}

bool cubins(std::string_view bytes) {
  static_cast<void>(check_whole({InputType::any, "", Content::of(std::string(bytes))}));
  require(short_kernel_name(bytes).size() <= 2 * bytes.size());
  const auto cubin = read_cubin(bytes);
  for (size_t index = 0; cubin && index < cubin->kernels.size(); ++index)
    require(best_occupancy(*multiprocessor_of(90), cubin->kernels[index]).fraction <= 1);
  return cubin && !cubin->kernels.empty();
}

// Files are not named, lest a run open whatever it comes up with. Any bytes must also survive being recorded.
bool manifests(std::string_view bytes) {
  const RecordedRequest recorded{compile_request("", std::string(bytes))};
  const auto again = parse_manifest(manifest_text({recorded}), "fuzz.toml");
  require(again && nvrtc_input(again->items.at(0).request).source.text == bytes);
  for (const std::string_view word : {"file", "inputs", "\\u", "\\U"}) {
    if (bytes.find(word) != std::string_view::npos) return false;
  }
  return static_cast<bool>(parse_manifest(bytes, "fuzz.toml"));
}

bool config_files(std::string_view bytes) {
  const Descriptor file(memfd_create("config", MFD_CLOEXEC));
  write_all(file.get(), bytes);
  static const Settings defaults;
  Settings settings = defaults;
  return static_cast<bool>(read_config_file("/proc/self/fd/" + std::to_string(file.get()), settings));
}

bool source_prefixes(std::string_view bytes) {
  const size_t size = nvrtc_tool().snapshot_rules()->likely_prefix(bytes);
  require(size == 0 || bytes.at(size - 1) == '\n');
  return size > 0;
}

}  // namespace

const std::map<std::string, bool (*)(std::string_view)>& fuzz_targets() {
  static const std::map<std::string, bool (*)(std::string_view)> targets{
      {"options", options},
      {"grpc_framing", grpc_framing},
      {"worker_messages", worker_messages},
      {"stored_entries", stored_entries},
      {"bundles", bundles},
      {"cubins", cubins},
      {"manifests", manifests},
      {"config_files", config_files},
      {"source_prefixes", source_prefixes}};
  return targets;
}

}  // namespace kcache::core
