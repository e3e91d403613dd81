#include "tools/cli/resumption.h"

#include <optional>
#include <thread>

#include "server/protocol_terms.h"
#include "tools/cli/client.h"

namespace berth::cli {

absl::Status GenerateAcrossServers(
    const Endpoint& endpoint, v1::GenerateRequest request, std::chrono::milliseconds patience,
    const std::function<void(const v1::GenerateResponse&)>& consume) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  const double timeout = request.urgency().timeout_seconds();
  std::optional<Clock::time_point> give_up_at;
  bool has_ended = false;
  bool can_resume = true;
  for (bool is_first = true;; is_first = false) {
    Client client(endpoint);
    const v1::GenerateRequest sent = request;
    absl::Status status = client.Generate(sent, [&](const v1::GenerateResponse& part) {
      if (!request.has_resume()) {
        can_resume = part.has_start();  // An earlier release gives none.
        *request.mutable_resume() = part.start();
      }
      request.mutable_resume()->mutable_tokens()->MergeFrom(part.tokens());
      has_ended = !part.finish_reason().empty();
      give_up_at.reset();
      consume(part);
      return true;
    });
    if (has_ended) return absl::OkStatus();
    const bool was_refused =
        is_first && !request.has_resume() &&
        (client.could_not_connect() || status.message().ends_with("is shutting down"));
    if (!give_up_at) give_up_at = Clock::now() + patience;
    if (!IsServerGone(status) || !can_resume || was_refused || Clock::now() >= *give_up_at)
      return status;
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    if (timeout == 0) continue;
    const double left = timeout - std::chrono::duration<double>(Clock::now() - start).count();
    if (left <= 0)
      return absl::DeadlineExceededError("the timeout passed while the server was away");
    request.mutable_urgency()->set_timeout_seconds(left);
  }
}

}  // namespace berth::cli
