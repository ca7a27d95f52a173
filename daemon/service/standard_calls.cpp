#include "daemon/service/standard_calls.hpp"

#include <google/protobuf/descriptor.pb.h>
#include <grpc/health/v1/health.pb.h>
#include <grpc/reflection/v1/reflection.pb.h>

#include <algorithm>

namespace kcache::core {
namespace {

constexpr std::string_view services[] = {"kcache.v1.Cache", "kcache.v1.Admin", "grpc.health.v1.Health",
                                         "grpc.reflection.v1.ServerReflection"};
constexpr int grpc_not_found = 5;

}  // namespace

bool is_known_service(const std::string& name) {
  return name.empty() || std::ranges::count(services, name) > 0;
}

Result<std::string> check_health(const std::string& request, bool is_serving) {
  using Response = grpc::health::v1::HealthCheckResponse;
  grpc::health::v1::HealthCheckRequest asked;
  if (!asked.ParseFromString(request)) return Error::invalid("the request is malformed");
  if (!is_known_service(asked.service())) return Error{ErrorCode::not_found, "no such service"};
  Response response;
  response.set_status(is_serving ? Response::SERVING : Response::NOT_SERVING);
  return response.SerializeAsString();
}

Result<std::string> reflect(const std::string& request) {
  grpc::reflection::v1::ServerReflectionResponse response;
  auto& asked = *response.mutable_original_request();
  if (!asked.ParseFromString(request)) return Error::invalid("the request is malformed");
  const auto& pool = *google::protobuf::DescriptorPool::generated_pool();
  const auto* file = asked.has_file_by_filename()
                         ? pool.FindFileByName(asked.file_by_filename())
                         : pool.FindFileContainingSymbol(asked.file_containing_symbol());
  if (asked.has_list_services()) {
    for (const std::string_view service : services)
      response.mutable_list_services_response()->add_service()->set_name(std::string(service));
  } else if (asked.has_all_extension_numbers_of_type()) {
    response.mutable_all_extension_numbers_response()->set_base_type_name(
        asked.all_extension_numbers_of_type());
  } else if (file != nullptr) {
    google::protobuf::FileDescriptorProto described;
    file->CopyTo(&described);
    file->CopyJsonNameTo(&described);
    response.mutable_file_descriptor_response()->add_file_descriptor_proto(described.SerializeAsString());
  } else {
    response.mutable_error_response()->set_error_code(grpc_not_found);
    response.mutable_error_response()->set_error_message("no such file or symbol");
  }
  return response.SerializeAsString();
}

}  // namespace kcache::core
