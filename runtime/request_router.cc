#include "runtime/request_router.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "runtime/control/changes.h"

namespace berth {
namespace {

using Clock = std::chrono::steady_clock;
using control::ModelVersion;
using control::NodeState;

// How soon a held request is sent on, or is found to be cancelled or overdue.
constexpr auto kSweepInterval = std::chrono::milliseconds(10);

absl::Status ShuttingDown() { return absl::UnavailableError("the server is shutting down"); }

}  // namespace

RequestRouter::~RequestRouter() {
  Close();
  {
    const MutexLock lock(mutex_);
    is_stopping_ = true;
    changed_.NotifyAll();
  }
  thread_.join();
}

void RequestRouter::Close() {
  controller_.Read([&](const NodeState&, const Servables&) { is_closed_ = true; });
}

absl::StatusOr<RequestRouter::Routed> RequestRouter::Route(
    const std::string& model, const Scope& scope,
    absl::FunctionRef<absl::StatusOr<Request>(const ModelInterface&)> prepare,
    const std::shared_ptr<RequestTrace>& trace, const std::shared_ptr<Answer>& answer) {
  // Preparing takes long, and so is done outside the lock. If the name has another version by then,
  // the request is prepared again for that one.
  std::shared_ptr<Servable> servable;
  std::optional<Request> request;
  while (true) {
    const std::shared_ptr<Servable> before = servable;  // It must not go under the lock.
    std::optional<absl::StatusOr<Routed>> result;
    controller_.Read([&](const NodeState& node, const Servables& servables) {
      const absl::StatusOr<const ModelVersion*> found = control::FindModel(node, model, scope);
      if (is_closed_ || !found.ok()) {
        result = is_closed_ ? ShuttingDown() : found.status();
        return;
      }
      trace->Assign((*found)->spec.name, (*found)->spec.owner);
      result = TryRoute(node, servables, **found, request, servable);
    });
    if (!result) {
      absl::StatusOr<Request> prepared = prepare(servable->interface());
      if (prepared.ok()) {
        request = *std::move(prepared);
        request->ticket.answer->set_trace(trace);
        if (answer == nullptr) continue;
        answer->set_prompt_tokens(request->ticket.answer->prompt_tokens());
        request->ticket.answer = answer;
        continue;
      }
      result = prepared.status();
    }
    if (servable != nullptr) servable->CountRequest(/*is_refused=*/!result->ok());
    if (result->ok() && (*result)->is_on_demand) NoteDemand(*servable);
    return *std::move(result);
  }
}

std::optional<absl::StatusOr<RequestRouter::Routed>> RequestRouter::TryRoute(
    const NodeState& node, const Servables& servables, const ModelVersion& leader,
    std::optional<Request>& request, std::shared_ptr<Servable>& servable) {
  std::vector<std::shared_ptr<Servable>> open =
      OpenReplicas(node, servables, leader.spec.name, /*takes_any=*/true);
  if (open.empty()) {
    const bool is_opening =
        leader.role == ModelVersion::Role::kCurrent && !leader.shape && !leader.is_stopped();
    const bool is_held = leader.is_swapping() || leader.is_being_evicted() || is_opening;
    const auto own = servables.find(leader.id);
    servable = !is_held && own != servables.end() ? own->second : nullptr;
    if (is_held) return Routed{.held_name = leader.spec.name};
    return leader.Unavailability();
  }
  const auto differs = [&](const std::shared_ptr<Servable>& other) {
    return !AreInterchangeable(other->spec(), servable->spec());
  };
  if (!request || std::ranges::all_of(open, differs)) {
    servable = *std::ranges::min_element(
        open, {}, [](const auto& one) { return one->executor().load().requests(); });
    return std::nullopt;
  }
  std::erase_if(open, differs);
  servable = servables.at(ChooseReplica(open, *request).version);
  Routed routed = {.answer = request->ticket.answer, .is_on_demand = servable->spec().is_on_demand};
  BERTH_RETURN_IF_ERROR(servable->executor().Submit(*std::move(request)));
  return routed;
}

void RequestRouter::NoteDemand(const Servable& servable) {
  controller_.Change([&](NodeState& node, Servables&, control::Instant now) {
    if (servable.executor().load().requests() == 0) return;
    node.NoteDemand(servable.version, now);
    servable.executor().NotifyWhenIdle();
  });
}

absl::StatusOr<std::shared_ptr<Answer>> RequestRouter::Submit(const Call& call) {
  const std::shared_ptr<RequestTrace> trace =
      controller_.requests().Begin(call.id, call.model, call.scope);
  absl::StatusOr<std::shared_ptr<Answer>> answer = RouteOrHold(call, trace);
  if (!answer.ok()) trace->End(answer.status().code());
  return answer;
}

absl::StatusOr<std::shared_ptr<Answer>> RequestRouter::RouteOrHold(
    const Call& call, const std::shared_ptr<RequestTrace>& trace) {
  BERTH_ASSIGN_OR_RETURN(const Routed routed,
                         Route(call.model, call.scope, call.prepare, trace, nullptr));
  if (routed.answer != nullptr) return routed.answer;
  const RuntimeOptions& options = controller_.options();
  Held held = {.name = routed.held_name,
               .model = call.model,
               .scope = call.scope,
               .trace = trace,
               .ticket = {.answer = std::make_shared<Answer>(), .urgency = call.urgency},
               .prepare = call.keep()};
  held.ticket.answer->set_trace(trace);
  const MutexLock lock(mutex_);
  size_t& count = held_counts_[held.name];
  if (count >= options.max_requests) {
    return absl::ResourceExhaustedError(
        "too many requests are waiting for a swap or a load. Try again later.");
  }
  ++count;
  if (held_.empty()) changed_.NotifyAll();
  return held_.emplace_back(std::move(held)).ticket.answer;
}

bool RequestRouter::Release(const Held& held) {
  if (held.ticket.EndIfStale(Clock::now())) return true;
  const absl::StatusOr<Routed> routed =
      Route(held.model, held.scope, held.prepare, held.trace, held.ticket.answer);
  if (!routed.ok()) held.ticket.answer->Fail(routed.status());
  return !routed.ok() || routed->answer != nullptr;
}

void RequestRouter::Run() {
  while (true) {
    std::list<Held> waiting;
    {
      const MutexLock lock(mutex_);
      while (held_.empty() && !is_stopping_) changed_.Wait(mutex_);
      if (held_.empty()) return;
      if (!is_stopping_) changed_.WaitUntil(mutex_, Clock::now() + kSweepInterval);
      waiting.swap(held_);
    }
    std::vector<std::string> released;
    std::erase_if(waiting, [&](const Held& held) {
      if (!Release(held)) return false;
      released.push_back(held.name);
      return true;
    });
    const MutexLock lock(mutex_);
    held_.splice(held_.begin(), waiting);
    for (const std::string& name : released) {
      if (--held_counts_[name] == 0) held_counts_.erase(name);
    }
  }
}

}  // namespace berth
