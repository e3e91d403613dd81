#ifndef BERTH_EXECUTOR_DECODER_SCHEDULER_H_
#define BERTH_EXECUTOR_DECODER_SCHEDULER_H_

#include <cstdint>
#include <list>
#include <optional>
#include <vector>

#include "calbin/decoder.h"
#include "executor/kv_pages.h"
#include "executor/scheduler.h"
#include "text/text_stream.h"

namespace berth {

// Schedules SequenceWork. Sequences are admitted in order, as KV room allows. A job
// is one chunk of the oldest unread prompt, or one decode step of as many sequences
// as a batch holds; when both are due, they take turns.
class DecoderScheduler final : public Scheduler {
 public:
  // `manifest` must be a verified decoder's. `kv_pages` does not count the golden's.
  DecoderScheduler(const manifest::Manifest& manifest, uint32_t kv_pages);

  void Add(Request request) override;
  void DropCancelled() override;
  std::optional<Job> Plan() override;
  void WriteInput(MutableBytes input) const override;
  bool IsFinite(Bytes output) const override;
  void Commit(Bytes output) override;
  void RollBack(const absl::Status& blame) override;
  void ForgetKv() override;
  void FailAll(const absl::Status& status) override;
  Load load() const override;

 private:
  struct Sequence {
    SequenceWork work;  // Its prompt grows by each token that is delivered.
    std::shared_ptr<Answer> answer;
    TextStream text;
    size_t tokens_left;
    std::optional<KvSequence> kv;  // Set while it is running.
    int strikes = 0;

    size_t unread() const { return work.prompt.size() - kv->length(); }
  };
  using Sequences = std::list<Sequence>;

  void Admit();
  void AddLane(Sequences::iterator sequence, size_t tokens);
  // Returns whether that was its last token.
  bool Deliver(Sequence& sequence, std::span<const float> logits);

  // Each from smallest to largest.
  std::vector<DecoderProgram> prefills_;
  std::vector<DecoderProgram> decodes_;
  Sampler sampler_;
  KvAllocator kv_;
  Sequences waiting_;
  Sequences running_;  // In the order of their next turn.
  bool prefilled_last_ = false;

  // The job that is planned. All go by lane.
  const DecoderProgram* program_ = nullptr;
  std::vector<Sequences::iterator> members_;
  std::vector<KvReservation> reservations_;
  std::vector<LaneInput> lanes_;
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_DECODER_SCHEDULER_H_
