#pragma once

#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "client/process/scope_secret.hpp"
#include "client/transport/endpoints.hpp"
#include "client/transport/grpc_connection.hpp"
#include "kcache/v1/admin.pb.h"

namespace kcache::core {

// Returns a request of admin.proto that has this user's secret, so that it reaches the entries of that scope.
template <typename Message>
Message scoped_request() {
  Message request;
  request.set_secret(usable_scope_secret());
  return request;
}

// An older daemon ignores the fields that it does not know, and so might remove or store more than was asked.
inline Result<> check_not_older(const v1::StatusResponse& status) {
  if (strverscmp(status.version().c_str(), KCACHE_VERSION) >= 0) return {};
  return Error::unsupported(
      "the running kcached " + status.version() +
      " is older than cachectl " KCACHE_VERSION
      ", which changes nothing in it. Restart the daemon. For a personal one, run \"cachectl stop\"");
}

// Makes the calls of admin.proto over one connection to a daemon.
class AdminClient {
 public:
  // Connects to the first endpoint that accepts a connection, and fails if that daemon does not answer a
  // ping.
  static Result<AdminClient> connect(const std::vector<Endpoint>& endpoints = find_admin_endpoints()) {
    auto connected = connect_to_first(endpoints);
    if (!connected) return connected.error();
    AdminClient client(connected->socket, std::move(connected->connection));
    const auto answered = client.call<v1::PingResponse>("Ping", v1::PingRequest());
    if (!answered) return answered.error();
    return client;
  }

  // A command that changes anything in the daemon connects with this, which refuses an older daemon.
  static Result<AdminClient> connect_to_change() {
    auto admin = connect();
    if (!admin) return admin;
    const auto status = admin->status();
    if (!status) return status.error();
    if (const auto current = check_not_older(*status); !current) return current.error();
    return admin;
  }

  // A call that goes through the whole store may take this long.
  static constexpr std::chrono::minutes long_call_limit{30};

  // Makes one call on a connection of its own.
  template <typename Response>
  static Result<Response> ask(const std::string& method, const google::protobuf::MessageLite& request) {
    auto admin = connect();
    if (!admin) return admin.error();
    return admin->call<Response>(method, request, long_call_limit);
  }

  // Returns one counter of "cachectl stats", or zero if the daemon does not give it.
  static uint64_t counter(std::string_view name) {
    const auto stats = ask<v1::StatsResponse>("Stats", v1::StatsRequest());
    if (!stats) return 0;
    for (const auto& counter : stats->counters()) {
      if (counter.name() == name) return counter.value();
    }
    return 0;
  }

  const std::string& socket() const { return socket_; }
  Result<v1::StatusResponse> status() {
    return call<v1::StatusResponse>("Status", scoped_request<v1::StatusRequest>());
  }

  // `silence` is how long the daemon may send nothing before the call fails.
  template <typename Response>
  Result<Response> call(const std::string& method, const google::protobuf::MessageLite& request,
                        std::chrono::milliseconds silence = silence_limit) {
    const auto bytes = connection_->call("/kcache.v1.Admin/" + method, request.SerializeAsString(), silence);
    if (!bytes) return bytes.error();
    Response response;
    if (!response.ParseFromString(*bytes)) return connection_->broken("sent a malformed response");
    return response;
  }

 private:
  AdminClient(std::string socket, std::unique_ptr<GrpcConnection> connection)
      : socket_(std::move(socket)), connection_(std::move(connection)) {}

  std::string socket_;
  std::unique_ptr<GrpcConnection> connection_;
};

}  // namespace kcache::core
