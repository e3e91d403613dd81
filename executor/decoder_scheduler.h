#ifndef BERTH_EXECUTOR_DECODER_SCHEDULER_H_
#define BERTH_EXECUTOR_DECODER_SCHEDULER_H_

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "calbin/decoder.h"
#include "executor/kv_pages.h"
#include "executor/prefill_budget.h"
#include "executor/sampling_pool.h"
#include "executor/scheduler.h"
#include "executor/sequence.h"

namespace berth {

// Schedules SequenceWork, as docs/scheduling.md describes.
//
// A sequence is in one queue, in one job, or being sampled. It waits for KV room, goes through the
// long and the short prefill queue, and then circles between the decode queue and jobs. That moves
// map nodes about, so a decode step allocates nothing.
class DecoderScheduler final : public Scheduler {
 public:
  // How many short prompts in a row may pass a long one.
  static constexpr int kMaxShortTurns = 4;

  // `manifest` must be a verified decoder's. `kv_pages` does not count the golden's.
  // Without `sampling_threads`, Commit() samples every token itself. A decode job checks up to
  // `most_drafts` drafted tokens of each sequence, which needs CheckCanSpeculate() to pass.
  DecoderScheduler(const manifest::Manifest& manifest, uint32_t kv_pages,
                   size_t sampling_threads = 0, size_t most_drafts = 0);

  void Add(Request request) override;
  void DropStale(Time now) override;
  std::optional<Job> Plan(size_t slot, Time now) override;
  void WriteInput(size_t slot, MutableBytes input) const override;
  bool IsFinite(size_t slot, Bytes output) const override;
  void Commit(size_t slot, Bytes output, Time now) override;
  void RollBack(size_t slot, const absl::Status& blame) override;
  void RollBackNonFinite(size_t slot, Bytes output, const absl::Status& blame) override;
  void ReleaseAnswers() override;
  void ForgetKv() override;
  std::vector<Request> Surrender() override;
  Load load() const override;

 private:
  struct Entry;
  using Queue = std::map<Rank, std::unique_ptr<Entry>>;
  using Node = Queue::node_type;

  struct Entry : Sequence {
    using Sequence::Sequence;

    Rank seniority;          // Its rank on arrival, for all but the decode queue.
    Queue* queue = nullptr;  // Null while it is in a job or being sampled.
    Queue::iterator place;
    size_t lane = 0;  // Its first in its job. Those of its draft follow.
    SamplingPool::Task sampling;
  };

  // One slot's job. The vectors go by member, but for `lanes`.
  struct Flight {
    const DecoderProgram* program = nullptr;
    std::vector<Node> members;
    std::vector<KvReservation> reservations;
    std::vector<LaneInput> lanes;
  };

  // The queue's first sequence that is not stale, or null.
  Entry* Front(Queue& queue, Time now);
  static Node Dequeue(Entry& entry);
  // Into the queue that its KV calls for.
  void Enqueue(Node node);
  void ReleaseKv(Entry& entry);

  // Takes a sequence that has had its token, or needed none, on to its next step.
  void Resume(Node node, bool has_ended);
  void ResumeSampled();

  void Admit(Time now);
  // Sends the least senior of the running sequences back to wait, unless it is in a job.
  bool PreemptLast();
  void CountReuse(Entry& entry, size_t tokens);
  void PlanPrefill(Flight& flight, Time now);
  void PlanDecode(Flight& flight, Time now);
  static void AddLane(Flight& flight, Entry& entry, size_t tokens, KvReservation reservation);
  // Gives a decode job's spare lanes to drafts.
  void AddDrafts(Flight& flight) const;
  // Whether the member's own lane gave what it wanted. Its draft's lanes do not count.
  static bool HasFiniteLogits(const Flight& flight, const Entry& entry, Bytes output);
  // Those that have had a token, or will once the jobs in flight end.
  size_t DecoderCount() const;

  // Each from smallest to largest.
  const std::vector<DecoderProgram> prefills_;
  const std::vector<DecoderProgram> decodes_;
  const std::vector<DecoderProgram> choosers_;  // Copies of some that give tokens, not logits.
  const size_t chunk_;                          // The tokens of the largest prefill.
  const size_t most_drafts_;
  Sampler sampler_;
  KvAllocator kv_;
  PrefillBudget budget_;
  int short_turns_ = 0;
  uint64_t turns_ = 0;
  Load totals_;

  Queue waiting_;
  Queue long_prefills_;
  Queue short_prefills_;
  Queue decoding_;
  std::map<Rank, Entry*> running_;  // All that hold KV, by seniority.
  std::array<Flight, kMaxSlots> flights_;
  std::vector<Node> being_sampled_;
  std::vector<Node> held_;      // See Load::held. They have no KV.
  SamplingPool sampling_pool_;  // Last, so that its threads end before any sequence does.
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_DECODER_SCHEDULER_H_
