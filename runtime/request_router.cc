#include "runtime/request_router.h"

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
  controller_.Read([&](const NodeState&, const Controller::Servables&) { is_closed_ = true; });
}

absl::StatusOr<RequestRouter::Routed> RequestRouter::Route(
    const std::string& model, const Scope& scope,
    absl::FunctionRef<absl::StatusOr<Request>(const ModelInterface&)> prepare,
    const std::shared_ptr<RequestTrace>& trace, const std::shared_ptr<Answer>& answer) {
  // Preparing takes long, and so is done outside the lock. If the name has another version by then,
  // the request is prepared again for that one.
  std::shared_ptr<Servable> prepared_for;
  absl::StatusOr<Request> request;
  while (true) {
    std::shared_ptr<Servable> servable;
    std::optional<absl::StatusOr<Routed>> result;
    controller_.Read([&](const NodeState& node, const Controller::Servables& servables) {
      const absl::StatusOr<const ModelVersion*> found = control::FindModel(node, model, scope);
      if (is_closed_ || !found.ok()) {
        result = is_closed_ ? ShuttingDown() : found.status();
        return;
      }
      const ModelVersion& version = **found;
      trace->Assign(version.spec.name, version.spec.owner);
      if (version.is_swapping()) {
        result = Routed{.swapping_name = version.spec.name};
        return;
      }
      if (const auto open = servables.find(version.id); open != servables.end())
        servable = open->second;
      if (!version.takes_requests()) {
        result = version.Unavailability();
      } else if (servable == prepared_for) {
        Routed routed = {.answer = request->ticket.answer};
        const absl::Status status = servable->executor().Submit(*std::move(request));
        result = status.ok() ? absl::StatusOr<Routed>(std::move(routed)) : status;
      }
    });
    if (!result) {
      prepared_for = servable;
      request = prepare(servable->interface());
      if (!request.ok()) result = request.status();
    }
    if (result) {
      if (servable != nullptr) servable->CountRequest(/*is_refused=*/!result->ok());
      return *std::move(result);
    }
    request->ticket.answer->set_trace(trace);
    if (answer == nullptr) continue;
    answer->set_prompt_tokens(request->ticket.answer->prompt_tokens());
    request->ticket.answer = answer;
  }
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
  Held held = {.name = routed.swapping_name,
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
        "too many requests are waiting for a swap. Try again later.");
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
