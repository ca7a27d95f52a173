// This file answers a program's questions about its toolkit and its daemon, and purges entries.

#include "client/library/client.hpp"
#include "client/pool/boundary.hpp"
#include "client/process/scope_secret.hpp"
#include "client/programs/toolkit_folders.hpp"
#include "client/toolkit/in_process.hpp"
#include "common/request/protobuf_fields.hpp"
#include "common/tools/compiler.hpp"
#include "common/tools/nvrtc/nvrtc_tool.hpp"
#include "kcache/v1/admin.nanopb.h"

using namespace kcache::core;

// This is the C handle of a list of names and values, which never changes.
struct kcache_report {
  std::vector<std::pair<std::string, std::string>> rows;
};

namespace {

// A purge goes through the whole store.
constexpr std::chrono::minutes purge_limit(30);

struct AdminAnswer {
  std::string socket;
  std::string message;
};

// Makes one call of admin.proto to the first daemon that accepts a connection.
Result<AdminAnswer> ask_admin(const kcache_client& client, const std::string& method,
                              std::string_view request = {},
                              std::chrono::milliseconds silence = silence_limit) {
  const CancelScope scope(client.should_cancel);
  const CacheClient::Options& options = client.pool->options();
  const auto connected = connect_to_first(
      options.endpoints.empty() ? find_admin_endpoints() : options.endpoints, options.start_daemon);
  if (!connected) return CancelScope::is_cancelled() ? CancelScope::error() : connected.error();
  GrpcConnection& connection = *connected->connection;
  // A daemon that is frozen must not get the whole time of a long call.
  if (silence > silence_limit) {
    if (const auto pinged = connection.call("/kcache.v1.Admin/Ping", ""); !pinged) return pinged.error();
  }
  auto message = connection.call("/kcache.v1.Admin/" + method, request, silence);
  if (!message) return message.error();
  if (!FieldReader(*message).is_well_formed()) return connection.broken("sent a malformed response");
  return AdminAnswer{connected->socket, std::move(*message)};
}

template <typename Fill, typename... Pointers>
kcache_status make_report(kcache_report** report, Fill fill, Pointers... required) {
  if (report != nullptr) *report = nullptr;
  return guarded({report, required...}, [&]() -> Result<> {
    auto made = std::make_unique<kcache_report>();
    if (auto filled = fill(made->rows); !filled) return filled;
    *report = made.release();
    return {};
  });
}

Result<std::string> encode_purge(const kcache_purge_filter& filter) {
  FieldWriter out;
  for (size_t index = 0; index < filter.key_count; ++index) {
    if (filter.keys == nullptr || filter.keys[index] == nullptr) return Error::invalid("a key is null");
    out.element(kcache_v1_PurgeRequest_keys_tag, filter.keys[index]);
  }
  out.number(kcache_v1_PurgeRequest_all_tag, filter.all != 0 ? 1 : 0);
  out.bytes(kcache_v1_PurgeRequest_arch_tag, filter.arch != nullptr ? filter.arch : "");
  out.number(kcache_v1_PurgeRequest_unused_for_milliseconds_tag, filter.unused_for_milliseconds);
  out.number(kcache_v1_PurgeRequest_dry_run_tag, filter.dry_run != 0 ? 1 : 0);
  out.bytes(kcache_v1_PurgeRequest_secret_tag, usable_scope_secret());
  return out.take();
}

}  // namespace

size_t kcache_report_size(const kcache_report* report) {
  return report != nullptr ? report->rows.size() : 0;
}

const char* kcache_report_name(const kcache_report* report, size_t index) {
  return index < kcache_report_size(report) ? report->rows[index].first.c_str() : "";
}

const char* kcache_report_value(const kcache_report* report, size_t index) {
  return index < kcache_report_size(report) ? report->rows[index].second.c_str() : "";
}

void kcache_report_release(kcache_report* report) {
  delete report;
}

kcache_status kcache_describe_toolkit(const char* directory, kcache_report** report) {
  return make_report(report, [&](auto& rows) -> Result<> {
    const std::string place = directory != nullptr ? directory : "";
    const auto folders = toolkit_folders(place);
    if (!folders) return folders.error();
    const auto toolkit = OwnToolkit::find(nvrtc_tool(), place);
    if (!toolkit) return toolkit.error();
    const bool is_loaded = with_own_compiler(*toolkit, [&](const Compiler& compiler) {
      rows.emplace_back("version", compiler.info().version());
      return true;
    });
    if (!is_loaded) return Error{ErrorCode::not_found, "cannot load " + folders->nvrtc};
    rows.emplace_back("library", folders->nvrtc);
    for (const std::string& folder : folders->includes) rows.emplace_back("include_folder", folder);
    return {};
  });
}

kcache_status kcache_describe_daemon(kcache_client* client, kcache_report** report) {
  return make_report(
      report,
      [&](auto& rows) -> Result<> {
        const auto answer = ask_admin(*client, "Status");
        if (!answer) return answer.error();
        const FieldReader status(answer->message);
        rows.emplace_back("socket", answer->socket);
        rows.emplace_back("version", status.bytes(kcache_v1_StatusResponse_version_tag));
        rows.emplace_back("pid", std::to_string(status.number(kcache_v1_StatusResponse_pid_tag)));
        rows.emplace_back("store", status.bytes(kcache_v1_StatusResponse_store_tag));
        return {};
      },
      client);
}

kcache_status kcache_get_stats(kcache_client* client, kcache_report** report) {
  return make_report(
      report,
      [&](auto& rows) -> Result<> {
        const auto answer = ask_admin(*client, "Stats");
        if (!answer) return answer.error();
        for (const std::string_view message :
             FieldReader(answer->message).elements(kcache_v1_StatsResponse_counters_tag)) {
          const FieldReader counter(message);
          rows.emplace_back(counter.bytes(kcache_v1_StatsResponse_Counter_name_tag),
                            std::to_string(counter.number(kcache_v1_StatsResponse_Counter_value_tag)));
        }
        return {};
      },
      client);
}

kcache_status kcache_purge(kcache_client* client, const kcache_purge_filter* filter, uint64_t* entries,
                           uint64_t* bytes) {
  return guarded({client, filter}, [&]() -> Result<> {
    const auto known = read_struct(*filter);
    if (!known) return known.error();
    const auto request = encode_purge(*known);
    if (!request) return request.error();
    const auto answer = ask_admin(*client, "Purge", *request, purge_limit);
    if (!answer) return answer.error();
    const FieldReader purged(answer->message);
    if (entries != nullptr) *entries = purged.number(kcache_v1_PurgeResponse_entries_tag);
    if (bytes != nullptr) *bytes = purged.number(kcache_v1_PurgeResponse_size_bytes_tag);
    return {};
  });
}
