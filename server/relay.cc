#include "server/relay.h"

#include <utility>

#include "base/mutex.h"
#include "base/status.h"
#include "server/batch.h"

namespace berth {
namespace {

// Lets a thread sleep until it is woken. A wake that comes first is not lost.
class Wakeup {
 public:
  void Wake() {
    const MutexLock lock(mutex_);
    is_woken_ = true;
    woken_.NotifyOne();
  }

  void SleepUntil(Time deadline) {
    const MutexLock lock(mutex_);
    while (!std::exchange(is_woken_, false) && woken_.WaitUntil(mutex_, deadline)) {
    }
  }

 private:
  Mutex mutex_;
  CondVar woken_;
  bool is_woken_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

PolledRelay::PolledRelay(std::shared_ptr<Answer> answer, std::function<void()> wake)
    : answer_(std::move(answer)) {
  answer_->SetListener(std::move(wake));
}

PolledRelay::~PolledRelay() {
  if (answer_ == nullptr) return;
  answer_->SetListener(nullptr);
  answer_->Cancel();
}

absl::StatusOr<std::optional<AnswerPart>> PolledRelay::Poll() {
  std::optional<AnswerPart> part = answer_->NextWithin({});
  if (part) BERTH_RETURN_IF_ERROR(part->status);
  return part;
}

absl::StatusOr<AnswerPart> Relay::Next() {
  while (true) {
    std::optional<AnswerPart> part = answer_->NextWithin(kPollInterval);
    if (const Time now = std::chrono::steady_clock::now(); now >= next_look_) {
      if (has_left_()) return absl::CancelledError("the client left");
      next_look_ = now + kPollInterval;
    }
    if (!part) continue;
    BERTH_RETURN_IF_ERROR(part->status);
    return *std::move(part);
  }
}

absl::StatusOr<Embeddings> EmbedBatch(const Session& session, const std::string& model,
                                      std::span<const std::string> texts, EmbedRequest settings,
                                      const HasLeft& has_left) {
  Wakeup wakeup;
  BERTH_ASSIGN_OR_RETURN(Batch batch, Batch::Embed(session, model, {texts.begin(), texts.end()},
                                                   std::move(settings), [&] { wakeup.Wake(); }));
  while (true) {
    BERTH_ASSIGN_OR_RETURN(std::optional<Batch::Result> result, batch.Poll());
    if (result) return Embeddings{std::move(result->outputs[0]), result->tokens};
    if (has_left()) return absl::CancelledError("the client left");
    wakeup.SleepUntil(std::chrono::steady_clock::now() + kPollInterval);
  }
}

}  // namespace berth
