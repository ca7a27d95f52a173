#include "daemon/cache/flights.hpp"

#include <algorithm>

namespace kcache::core {

std::shared_ptr<Flights::Route> Flights::route(const Digest& request) {
  std::weak_ptr<Route>& known = routes_[request];
  if (auto route = known.lock()) return route;
  std::shared_ptr<Route> route(new Route, [this, request](Route* unused) {
    routes_.erase(request);
    delete unused;
  });
  known = route;
  return route;
}

std::shared_ptr<Flight> Flights::start(Order order, std::shared_ptr<Passenger> leader,
                                       Flight::Outfit outfit) {
  std::shared_ptr<Route>& flown = flown_[order.key];
  flown = route(order.key);
  auto flight = std::make_shared<Flight>(*this, std::move(order), std::move(leader));
  flown->flights.push_back(flight);
  flight->take_off(std::move(outfit));
  return flight;
}

std::shared_ptr<Flight> Flights::find(const Route& route, uid_t user,
                                      const std::vector<std::weak_ptr<Flight>>& left) const {
  for (const auto& flight : route.flights) {
    if (std::any_of(left.begin(), left.end(), [&](const auto& old) { return old.lock() == flight; }))
      continue;
    // Waiting at the back of another user's queue would cost this user their own turn.
    if (flight->order().user == user || flight->started() || !pool_.backlogged()) return flight;
  }
  return nullptr;
}

void Flights::remove(const Flight& flight, bool stored) {
  const auto flown = flown_.find(flight.order().key);
  if (flown == flown_.end()) return;
  Route& route = *flown->second;
  if (stored) ++route.stores;
  std::erase_if(route.flights, [&](const auto& other) { return other.get() == &flight; });
  if (route.flights.empty()) flown_.erase(flown);
}

void Flights::tick(Flight::Clock::time_point now) {
  std::vector<std::shared_ptr<Flight>> running;
  for (const auto& [request, route] : flown_) {
    std::copy_if(route->flights.begin(), route->flights.end(), std::back_inserter(running),
                 [](const auto& flight) { return flight->started(); });
  }
  for (const auto& flight : running) flight->tick(now);
}

void Flights::on_precompiled(const Digest& prefix) {
  std::vector<std::shared_ptr<Flight>> queued;
  for (const auto& [request, route] : flown_) {
    std::copy_if(route->flights.begin(), route->flights.end(), std::back_inserter(queued),
                 [&](const auto& flight) { return flight->could_use(prefix); });
  }
  for (const auto& flight : queued) flight->abandon(nullptr);
}

size_t Flights::waiters() const {
  size_t count = 0;
  for (const auto& [request, route] : flown_) {
    for (const auto& flight : route->flights) count += flight->waiters();
  }
  return count;
}

}  // namespace kcache::core
