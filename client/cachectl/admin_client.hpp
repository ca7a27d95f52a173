#pragma once

#include <memory>
#include <string>
#include <vector>

#include "client/endpoints.hpp"
#include "client/grpc_connection.hpp"
#include "kcache/v1/admin.pb.h"

namespace kcache::core {

// The calls of admin.proto.
class AdminClient {
 public:
  // To the first of these at which a daemon answers.
  static Result<AdminClient> connect(const std::vector<Endpoint>& endpoints = find_admin_endpoints());

  // For calls that go through the whole store.
  static constexpr std::chrono::minutes patience{30};

  // One call on a connection of its own.
  template <typename Response>
  static Result<Response> ask(const std::string& method, const google::protobuf::MessageLite& request) {
    auto admin = connect();
    return admin ? admin->call<Response>(method, request, patience) : admin.error();
  }

  // One of "stats". Zero if it cannot be had.
  static uint64_t counter(std::string_view name);

  const std::string& socket() const { return socket_; }

  // `silence` is how long the call may take.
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

inline Result<AdminClient> AdminClient::connect(const std::vector<Endpoint>& endpoints) {
  std::string failures;
  for (const Endpoint& endpoint : endpoints) {
    auto connection = GrpcConnection::open(endpoint.socket);
    if (!connection) {
      failures += connection.error().message + ". ";
      continue;
    }
    AdminClient client(endpoint.socket, std::move(*connection));
    const auto answered = client.call<v1::PingResponse>("Ping", v1::PingRequest());
    if (!answered) return answered.error();
    return client;
  }
  return Error{ErrorCode::unreachable, failures + advice_for(endpoints.back())};
}

inline uint64_t AdminClient::counter(std::string_view name) {
  const auto stats = ask<v1::StatsResponse>("Stats", v1::StatsRequest());
  for (int index = 0; stats && index < stats->counters_size(); ++index) {
    if (stats->counters(index).name() == name) return stats->counters(index).value();
  }
  return 0;
}

}  // namespace kcache::core
