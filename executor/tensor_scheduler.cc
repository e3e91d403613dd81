#include "executor/tensor_scheduler.h"

#include <algorithm>

#include "calbin/conversions.h"
#include "executor/tensor_ports.h"

namespace berth {
namespace {

using Stage = RequestHistory::Stage;

const TensorWork& WorkOf(const Request& request) { return std::get<TensorWork>(request.work); }

bool RunsAlone(const Request& request) {
  return request.ticket.is_suspect() || !WorkOf(request).has_finite_input;
}

}  // namespace

TensorScheduler::TensorScheduler(const manifest::Manifest& manifest)
    : manifest_(manifest), buckets_(manifest.programs_size()) {
  for (int i = 0; i < manifest.programs_size(); ++i) {
    const manifest::Program& program = manifest.programs(i);
    buckets_[program.has_batch() ? program.batch().program() : i].programs.emplace(LanesOf(program),
                                                                                   i);
  }
}

void TensorScheduler::Add(Request request) {
  const Rank rank = request.ticket.RankBy(kPatienceToStart, ++turns_);
  Queue& queue = buckets_[WorkOf(request).program].queue;
  queue.emplace(rank, std::move(request));
}

void TensorScheduler::DropStale(Time now) {
  for (Bucket& bucket : buckets_) {
    totals_.dropped += std::erase_if(
        bucket.queue, [&](const auto& item) { return item.second.ticket.EndIfStale(now); });
  }
}

TensorScheduler::Bucket* TensorScheduler::NextBucket(Time now) {
  Bucket* next = nullptr;
  for (Bucket& bucket : buckets_) {
    Queue& queue = bucket.queue;
    while (!queue.empty() && queue.begin()->second.ticket.EndIfStale(now)) {
      queue.erase(queue.begin());
      ++totals_.dropped;
    }
    if (!queue.empty() && (next == nullptr || queue.begin()->first < next->queue.begin()->first)) {
      next = &bucket;
    }
  }
  return next;
}

std::optional<Scheduler::Job> TensorScheduler::Plan(size_t slot, Time now) {
  Bucket* bucket = NextBucket(now);
  if (bucket == nullptr) return std::nullopt;
  Queue& queue = bucket->queue;
  const size_t most = bucket->programs.rbegin()->first;
  // While the chip is busy anyway, a batch may as well fill up.
  if (load().running > 0 && queue.size() < most) return std::nullopt;

  size_t count = 0;
  for (auto next = queue.begin(); next != queue.end() && count < most; ++next, ++count) {
    if (RunsAlone(next->second)) break;
  }
  count = std::max<size_t>(count, 1);
  // An empty lane costs as much as a full one, so at most a quarter may be empty.
  auto program = bucket->programs.lower_bound(count);
  if (4 * count < 3 * program->first) count = (--program)->first;

  Flight& flight = flights_[slot];
  flight.program = program->second;
  Job job = {
      .program = flight.program, .lanes = count, .ready = queue.begin()->second.ticket.ready};
  while (flight.members.size() < count) {
    Ticket& ticket = flight.members.emplace_back(queue.extract(queue.begin())).mapped().ticket;
    ticket.start_by = Time::max();
    ticket.Enter(Stage::kRunning);
    job.requests.push_back(ticket.answer->trace().serial());
    ++totals_.admissions;
    totals_.admission_wait += now - ticket.ready;
  }
  return job;
}

void TensorScheduler::WriteInput(size_t slot, MutableBytes input) const {
  const Flight& flight = flights_[slot];
  for (size_t lane = 0; lane < flight.members.size(); ++lane) {
    WriteLane(manifest_, WorkOf(flight.members[lane].mapped()), flight.program, lane, input);
  }
}

std::vector<HostTensor> TensorScheduler::Outputs(const Flight& flight, size_t lane,
                                                 Bytes output) const {
  return ReadLane(manifest_, WorkOf(flight.members[lane].mapped()), flight.program, lane, output);
}

bool TensorScheduler::IsLaneFinite(const Flight& flight, size_t lane, Bytes output) const {
  const TensorWork& work = WorkOf(flight.members[lane].mapped());
  if (!work.has_finite_input) return true;
  const std::vector<HostTensor> results = Outputs(flight, lane, output);
  for (size_t i = 0; i < results.size(); ++i) {
    const manifest::Port& port = manifest_.programs(work.program).outputs(work.outputs[i].first);
    const bool must_be_finite = work.read_logits || !port.allows_non_finite();
    if (must_be_finite ? !results[i].IsFinite() : !work.has_given_nan && results[i].HasNan())
      return false;
  }
  return true;
}

bool TensorScheduler::IsFinite(size_t slot, Bytes output) const {
  for (size_t lane = 0; lane < flights_[slot].members.size(); ++lane) {
    if (!IsLaneFinite(flights_[slot], lane, output)) return false;
  }
  return true;
}

void TensorScheduler::Commit(size_t slot, Bytes output, Time /*now*/) {
  Flight& flight = flights_[slot];
  for (size_t lane = 0; lane < flight.members.size(); ++lane) {
    Request& request = flight.members[lane].mapped();
    request.ticket.answer->Add({.outputs = Outputs(flight, lane, output),
                                .read_logits = WorkOf(request).read_logits,
                                .is_last = true});
    if (request.ticket.answer->has_ended()) continue;
    request.ticket.Enter(Stage::kHeld);
    held_.push_back(std::move(flight.members[lane]));
  }
  flight.members.clear();
}

void TensorScheduler::RollBack(size_t slot, const absl::Status& blame) {
  for (Queue::node_type& node : flights_[slot].members) {
    Queue& queue = buckets_[WorkOf(node.mapped()).program].queue;
    if (node.mapped().ticket.Strike(blame)) continue;
    node.mapped().ticket.Enter(Stage::kRecovering);
    queue.insert(std::move(node));
  }
  flights_[slot].members.clear();
}

void TensorScheduler::RollBackNonFinite(size_t slot, Bytes output, const absl::Status& blame) {
  Flight& flight = flights_[slot];
  for (size_t lane = 0; lane < flight.members.size(); ++lane) {
    Request& request = flight.members[lane].mapped();
    if (!IsLaneFinite(flight, lane, output)) {
      if (request.ticket.Strike(blame)) continue;
      std::get<TensorWork>(request.work).has_given_nan = true;
    }
    Queue& queue = buckets_[WorkOf(request).program].queue;
    queue.insert(std::move(flight.members[lane]));
  }
  flight.members.clear();
}

void TensorScheduler::ReleaseAnswers() {
  for (const auto& node : std::exchange(held_, {})) node.mapped().ticket.answer->Release();
}

void TensorScheduler::ForgetKv() {
  for (Queue::node_type& node : std::exchange(held_, {})) {
    node.mapped().ticket.answer->Retract();
    node.mapped().ticket.Enter(Stage::kRecovering);
    Queue& queue = buckets_[WorkOf(node.mapped()).program].queue;
    queue.insert(std::move(node));
  }
  // The model has left its chips, so a NaN that it gave there says nothing of the request.
  for (Bucket& bucket : buckets_) {
    for (auto& [rank, request] : bucket.queue)
      std::get<TensorWork>(request.work).has_given_nan = false;
  }
}

std::vector<Request> TensorScheduler::Surrender() {
  ForgetKv();
  std::vector<Request> requests;
  for (Bucket& bucket : buckets_) {
    for (auto& [rank, request] : std::exchange(bucket.queue, {}))
      requests.push_back(std::move(request));
  }
  return requests;
}

Scheduler::Load TensorScheduler::load() const {
  Load load = totals_;
  load.held = held_.size();
  for (const Bucket& bucket : buckets_) load.waiting += bucket.queue.size();
  for (const Flight& flight : flights_) load.running += flight.members.size();
  return load;
}

}  // namespace berth
