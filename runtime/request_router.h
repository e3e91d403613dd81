#ifndef BERTH_RUNTIME_REQUEST_ROUTER_H_
#define BERTH_RUNTIME_REQUEST_ROUTER_H_

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "runtime/controller.h"

namespace berth {

// Sends each request to the executor of one of its model's replicas. It never waits: while a swap
// in place, an eviction or a restart leaves a name with no version to take requests, it holds them,
// and sends them on afterwards. Thread-safe.
class RequestRouter {
 public:
  // Checks the request against a calbin, and tokenizes it.
  using Preparation = std::function<absl::StatusOr<Request>(const ModelInterface&)>;
  struct Call {
    const std::string& model;
    const Scope& scope;
    std::string_view id;
    Urgency urgency;
    absl::FunctionRef<absl::StatusOr<Request>(const ModelInterface&)> prepare;
    // The same with a copy of the request, for one that must be held.
    absl::FunctionRef<Preparation()> keep;
  };

  // `controller` must outlive it.
  explicit RequestRouter(Controller& controller) : controller_(controller) {}
  // The requests that it holds fail.
  ~RequestRouter();

  // A request that is held gets its errors as the last part of its answer.
  absl::StatusOr<std::shared_ptr<Answer>> Submit(const Call& call);

  // Refuses all further requests.
  void Close();
  bool is_closed() const { return is_closed_; }

 private:
  struct Held {
    std::string name;  // On the node.
    std::string model;
    Scope scope;
    std::shared_ptr<RequestTrace> trace;
    Ticket ticket;
    Preparation prepare;
  };
  struct Routed {
    std::shared_ptr<Answer> answer;  // Null if the request must be held,
    std::string held_name;           // for this name.
    bool is_on_demand = false;
  };

  // The executor gets `answer` in place of the prepared request's own, unless that is null.
  absl::StatusOr<Routed> Route(
      const std::string& model, const Scope& scope,
      absl::FunctionRef<absl::StatusOr<Request>(const ModelInterface&)> prepare,
      const std::shared_ptr<RequestTrace>& trace, const std::shared_ptr<Answer>& answer);
  // Needs the controller's lock. Null if the request must first be prepared for `servable`, which
  // it sets in any case.
  std::optional<absl::StatusOr<Routed>> TryRoute(const control::NodeState& node,
                                                 const Servables& servables,
                                                 const control::ModelVersion& leader,
                                                 std::optional<Request>& request,
                                                 std::shared_ptr<Servable>& servable);
  void NoteDemand(const Servable& servable);
  absl::StatusOr<std::shared_ptr<Answer>> RouteOrHold(const Call& call,
                                                      const std::shared_ptr<RequestTrace>& trace);
  // Returns whether it has left, for an executor or with an error.
  bool Release(const Held& held);
  void Run();

  Controller& controller_;
  std::atomic<bool> is_closed_ = false;  // Set under the controller's lock.

  Mutex mutex_;
  CondVar changed_;
  std::list<Held> held_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, size_t> held_counts_ ABSL_GUARDED_BY(mutex_);  // By Held::name.
  bool is_stopping_ ABSL_GUARDED_BY(mutex_) = false;

  std::thread thread_{&RequestRouter::Run, this};
};

}  // namespace berth

#endif  // BERTH_RUNTIME_REQUEST_ROUTER_H_
