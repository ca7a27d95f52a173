#include "daemon/service/methods.hpp"

namespace kcache::core {
namespace {

template <typename Response, typename Request>
Method blocking(Administration& object,
                Response (Administration::*handle)(const Peer&, const Request&) const) {
  return method<Request>(true, std::bind_front(handle, &object));
}

}  // namespace

void add_store_methods(Methods& methods, Administration& administration, const Purger& purger,
                       Transfers& transfers) {
  const std::string admin = "/kcache.v1.Admin/";
  methods[admin + "List"] = blocking(administration, &Administration::list);
  methods[admin + "Show"] = blocking(administration, &Administration::show);
  methods[admin + "Explain"] = blocking(administration, &Administration::explain);
  methods[admin + "Verify"] = blocking(administration, &Administration::verify);
  methods[admin + "Purge"] = method<v1::PurgeRequest>(true, std::bind_front(&Purger::purge, &purger));
  methods[admin + "RemoveToolkit"] = blocking(administration, &Administration::remove_toolkit);
  methods[admin + "Export"] =
      method<v1::ExportRequest>(true, std::bind_front(&Transfers::export_more, &transfers));
  methods[admin + "Import"] =
      method<v1::ImportRequest>(true, std::bind_front(&Transfers::import_more, &transfers));
}

}  // namespace kcache::core
