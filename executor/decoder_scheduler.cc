#include "executor/decoder_scheduler.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace berth {
namespace {

using Phase = Scheduler::Job::Phase;
using Stage = RequestHistory::Stage;

// How long the next job waits for a token to be sampled. Without the wait, a batch would fall
// apart.
constexpr auto kSamplingPatience = std::chrono::milliseconds(2);

// Reading the weights for a decode job costs about as much as this many of its lanes do.
constexpr float kWeightsInLanes = 2;

size_t Capacity(const DecoderProgram& program) {
  return size_t{program.shape().lanes} * program.shape().tokens;
}

Phase PhaseOf(const DecoderProgram& program) {
  return program.shape().tokens == 1 ? Phase::kDecode : Phase::kPrefill;
}

std::vector<DecoderProgram> ProgramsFor(Phase phase, const manifest::Manifest& manifest,
                                        bool chooses = false) {
  std::vector<DecoderProgram> programs;
  for (int i = 0; i < manifest.programs_size(); ++i) {
    const DecoderProgram program = DecoderProgram::Find(manifest, i).value();
    if (PhaseOf(program) == phase && program.chooses() == chooses) programs.push_back(program);
  }
  std::ranges::sort(programs, {}, Capacity);
  return programs;
}

// The smallest that holds `rows`, or else the largest.
const DecoderProgram& Fit(const std::vector<DecoderProgram>& programs, size_t rows) {
  const auto found = std::ranges::lower_bound(programs, rows, {}, Capacity);
  return found != programs.end() ? *found : programs.back();
}

}  // namespace

DecoderScheduler::DecoderScheduler(const manifest::Manifest& manifest, uint32_t kv_pages,
                                   size_t sampling_threads, size_t most_drafts)
    : prefills_(ProgramsFor(Phase::kPrefill, manifest)),
      decodes_(ProgramsFor(Phase::kDecode, manifest)),
      choosers_(ProgramsFor(Phase::kDecode, manifest, /*chooses=*/true)),
      chunk_(prefills_.empty() ? 0 : Capacity(prefills_.back())),
      most_drafts_(most_drafts),
      kv_(manifest, kv_pages),
      budget_(chunk_),
      sampling_pool_(sampling_threads) {}

void DecoderScheduler::Add(Request request) {
  being_sampled_.reserve(std::bit_ceil(waiting_.size() + running_.size() + 1));
  auto entry = std::make_unique<Entry>(std::move(request));
  entry->seniority = entry->ticket.RankBy(kPatienceToStart, ++turns_);
  if (most_drafts_ > 0) entry->drafter.emplace();
  entry->draft.reserve(most_drafts_);
  Queue arrivals;
  Enqueue(arrivals.extract(arrivals.emplace(Rank(), std::move(entry)).first));
}

void DecoderScheduler::DropStale(Time now) {
  ResumeSampled();
  for (Queue* queue : {&waiting_, &long_prefills_, &short_prefills_, &decoding_}) {
    totals_.dropped += std::erase_if(*queue, [&](const auto& item) {
      if (!item.second->ticket.EndIfStale(now)) return false;
      ReleaseKv(*item.second);
      return true;
    });
  }
}

DecoderScheduler::Entry* DecoderScheduler::Front(Queue& queue, Time now) {
  for (; !queue.empty(); queue.erase(queue.begin())) {
    Entry& entry = *queue.begin()->second;
    if (!entry.ticket.EndIfStale(now)) return &entry;
    ReleaseKv(entry);
    ++totals_.dropped;
  }
  return nullptr;
}

DecoderScheduler::Node DecoderScheduler::Dequeue(Entry& entry) {
  return std::exchange(entry.queue, nullptr)->extract(entry.place);
}

void DecoderScheduler::Enqueue(Node node) {
  Entry& entry = *node.mapped();
  node.key() = entry.seniority;
  if (entry.kv == nullptr) {
    entry.queue = &waiting_;
  } else if (entry.unread() > 1 && chunk_ > 0) {
    entry.queue = entry.unread() > chunk_ ? &long_prefills_ : &short_prefills_;
  } else {
    entry.queue = &decoding_;
    node.key() = entry.ticket.RankBy(kPatienceForAToken, ++turns_);
  }
  entry.place = entry.queue->insert(std::move(node)).position;
}

void DecoderScheduler::ReleaseKv(Entry& entry) {
  if (entry.kv == nullptr) return;
  entry.kv->Publish(entry.work.prompt);
  entry.kv.reset();
  running_.erase(entry.seniority);
}

void DecoderScheduler::Resume(Node node, bool has_ended) {
  Entry& entry = *node.mapped();
  if (const size_t accepted = std::exchange(entry.accepted, 0); accepted > 0) {
    totals_.accepted_tokens += accepted;
    entry.kv->Extend(accepted);
    if (kv_.has_groups()) entry.kv->Publish(entry.work.prompt);
  }
  if (!has_ended) return Enqueue(std::move(node));
  ReleaseKv(entry);
  if (entry.ticket.answer->has_ended()) return;
  entry.ticket.Enter(Stage::kHeld);
  held_.push_back(std::move(node));
}

void DecoderScheduler::ResumeSampled() {
  for (Node& node : being_sampled_) {
    if (const std::optional<bool> has_ended = sampling_pool_.Result(node.mapped()->sampling))
      Resume(std::exchange(node, {}), *has_ended);
  }
  std::erase_if(being_sampled_, [](const Node& node) { return node.empty(); });
}

// Strictly in order, so that small requests cannot keep a large one out.
void DecoderScheduler::Admit(Time now) {
  while (Entry* next = Front(waiting_, now)) {
    next->kv = kv_.Admit(next->work.owner, next->work.prompt, next->greatest_length());
    if (next->kv == nullptr) {
      const Entry& last = *running_.rbegin()->second;
      const bool outranks = next->seniority < last.seniority &&
                            next->ticket.urgency.priority < last.ticket.urgency.priority;
      if (outranks && PreemptLast()) continue;
      return;
    }
    CountReuse(*next, next->kv->length());
    ++totals_.admissions;
    totals_.admission_wait += now - std::exchange(next->ticket.ready, now);
    next->ticket.start_by = Time::max();
    running_.emplace(next->seniority, next);
    Enqueue(Dequeue(*next));
  }
}

bool DecoderScheduler::PreemptLast() {
  Entry& last = *running_.rbegin()->second;
  if (last.queue == nullptr) return false;
  ReleaseKv(last);
  last.ticket.Enter(Stage::kPreempted);
  Enqueue(Dequeue(last));
  ++totals_.preemptions;
  return true;
}

void DecoderScheduler::CountReuse(Entry& entry, size_t tokens) {
  entry.NoteReuse(tokens);
  totals_.reused_tokens += tokens;
}

std::optional<Scheduler::Job> DecoderScheduler::Plan(size_t slot, Time now) {
  Flight& flight = flights_[slot];
  ResumeSampled();
  while (flight.lanes.empty()) {
    const uint64_t departures = totals_.preemptions + totals_.dropped;
    Admit(now);
    PlanPrefill(flight, now);
    if (flight.lanes.empty()) PlanDecode(flight, now);
    // A sequence that left meanwhile may have been what others waited for.
    if (!flight.lanes.empty() || departures != totals_.preemptions + totals_.dropped) continue;
    // With no job to wait for, the caller would ask again at once.
    if (!being_sampled_.empty() && flights_[1 - slot].lanes.empty())
      sampling_pool_.AwaitAllBut(being_sampled_.size() - 1, kSamplingPatience);
    return std::nullopt;
  }
  Job job = {.program = flight.program->index(),
             .lanes = flight.lanes.size(),
             .tokens = flight.members.size() * flight.lanes[0].tokens.size(),
             .phase = PhaseOf(*flight.program),
             .ready = flight.members[0].mapped()->ticket.ready};
  for (const Node& member : flight.members)
    job.requests.push_back(member.mapped()->ticket.answer->trace().serial());
  return job;
}

void DecoderScheduler::PlanPrefill(Flight& flight, Time now) {
  Entry* const brief = Front(short_prefills_, now);
  Entry* const lengthy = Front(long_prefills_, now);
  Entry* next = brief != nullptr ? brief : lengthy;
  if (next == nullptr) return;
  if (brief != nullptr && lengthy != nullptr) {
    const bool outranks = lengthy->ticket.urgency.priority < brief->ticket.urgency.priority;
    if (short_turns_ >= (outranks ? 1 : kMaxShortTurns)) next = lengthy;
  }
  // Another sequence may have computed its prefix since it was admitted.
  CountReuse(*next, next->kv->Reuse(next->work.prompt));
  const size_t tokens = next->kv->NextChunk(std::min(next->unread(), chunk_));
  flight.program = &Fit(prefills_, tokens);
  if (!budget_.TrySpend(Capacity(*flight.program), DecoderCount())) return;
  short_turns_ = next == brief && lengthy != nullptr ? short_turns_ + 1 : 0;
  // Admission gave it the pages for these.
  AddLane(flight, *next, tokens, next->kv->Reserve(tokens).value());
}

void DecoderScheduler::PlanDecode(Flight& flight, Time now) {
  const size_t most = Capacity(decodes_.back());
  // A step reads every weight however few lanes it has, so two part-filled steps cost
  // more than their overlap gains.
  const bool is_second = std::ranges::any_of(flights_, [](const Flight& other) {
    return !other.lanes.empty() && PhaseOf(*other.program) == Phase::kDecode;
  });
  if (is_second && decoding_.size() < most) return;

  while (flight.lanes.size() < most) {
    Entry* next = Front(decoding_, now);
    if (next == nullptr || (next->ticket.is_suspect() && !flight.lanes.empty())) break;
    if (std::optional<KvReservation> reservation = next->kv->Reserve(1)) {
      AddLane(flight, *next, 1, *std::move(reservation));
      if (next->ticket.is_suspect()) break;
    } else if (!PreemptLast()) {
      break;  // It stays first in line, so nothing more decodes until it has a page.
    }
  }
  if (most_drafts_ > 0) AddDrafts(flight);
  flight.program = &Fit(decodes_, flight.lanes.size());
  const auto chooser = std::ranges::find(choosers_, Capacity(*flight.program), Capacity);
  const auto needs_logits = [](const Node& member) { return member.mapped()->needs_logits(); };
  if (chooser != choosers_.end() && std::ranges::none_of(flight.members, needs_logits))
    flight.program = &*chooser;
  budget_.CountDecode(flight.members.size());
}

void DecoderScheduler::AddDrafts(Flight& flight) const {
  // A lane pays if it gives more tokens for its time than the job as a whole does. So the more
  // sequences share the weights' cost, the surer a draft must be.
  const auto members = static_cast<float>(flight.members.size());
  const float least_chance = members / (members + kWeightsInLanes);
  size_t spare = Capacity(decodes_.back()) - flight.members.size();
  for (size_t added = 0; const Node& member : flight.members) {
    Entry& entry = *member.mapped();
    entry.lane += added;
    if (entry.ticket.is_suspect() || entry.unread() > 1) continue;
    const size_t most =
        std::min({most_drafts_, spare, entry.kv->SpareInPage(), entry.tokens_left - 1});
    entry.drafter->Draft(entry.work.prompt, most, least_chance, entry.draft);
    for (size_t i = 0; i < entry.draft.size(); ++i) {
      LaneInput lane = flight.lanes[entry.lane + i];
      lane.tokens = {&entry.draft[i], 1};
      ++lane.first_position;
      flight.lanes.insert(flight.lanes.begin() + static_cast<ptrdiff_t>(entry.lane + i + 1), lane);
    }
    added += entry.draft.size();
    spare -= entry.draft.size();
  }
}

void DecoderScheduler::AddLane(Flight& flight, Entry& entry, size_t tokens,
                               KvReservation reservation) {
  const size_t length = entry.kv->length();
  entry.ticket.Enter(Stage::kRunning);
  entry.lane = flight.lanes.size();
  entry.draft.clear();
  flight.lanes.push_back({.tokens = std::span(entry.work.prompt).subspan(length, tokens),
                          .first_position = static_cast<int32_t>(length),
                          .pages = reservation.pages(),
                          .wants_logits = tokens == entry.unread()});
  std::ranges::copy(reservation.tables(), flight.lanes.back().tables.begin());
  flight.reservations.push_back(std::move(reservation));
  flight.members.push_back(Dequeue(entry));
}

size_t DecoderScheduler::DecoderCount() const {
  size_t count = decoding_.size() + being_sampled_.size();
  for (const Flight& flight : flights_) {
    for (const Node& member : flight.members)
      count += flight.lanes[member.mapped()->lane].wants_logits ? 1 : 0;
  }
  return count;
}

void DecoderScheduler::WriteInput(size_t slot, MutableBytes input) const {
  flights_[slot].program->WriteInput(flights_[slot].lanes, input);
}

bool DecoderScheduler::IsFinite(size_t slot, Bytes output) const {
  const Flight& flight = flights_[slot];
  return std::ranges::all_of(flight.members, [&](const Node& member) {
    const Entry& entry = *member.mapped();
    return !flight.lanes[entry.lane].wants_logits || HasFiniteLogits(flight, entry, output);
  });
}

bool DecoderScheduler::HasFiniteLogits(const Flight& flight, const Entry& entry, Bytes output) {
  if (!flight.lanes[entry.lane].wants_logits) return false;
  return flight.program->chooses() ? flight.program->Choice(output, entry.lane).has_value()
                                   : AllFinite(flight.program->Logits(output, entry.lane));
}

void DecoderScheduler::Commit(size_t slot, Bytes output, Time now) {
  Flight& flight = flights_[slot];
  const size_t stragglers = sampling_pool_.unfinished();
  for (size_t i = 0; i < flight.members.size(); ++i) {
    Entry& entry = *flight.members[i].mapped();
    std::move(flight.reservations[i]).Commit();
    // Publishing allocates, so decoded pages wait until their sequence lets go of them, if they
    // can.
    if (PhaseOf(*flight.program) == Phase::kPrefill || kv_.has_groups())
      entry.kv->Publish(entry.work.prompt);
    entry.ticket.ready = now;
    totals_.drafted_tokens += entry.draft.size();
    const bool wants_token = flight.lanes[entry.lane].wants_logits;
    if (flight.program->chooses()) {
      Resume(
          std::move(flight.members[i]),
          wants_token && entry.DeliverChoice(flight.program->Choice(output, entry.lane).value()));
      continue;
    }
    const std::span logits = flight.program->Logits(output, entry.lane, 1 + entry.draft.size());
    if (wants_token && sampling_pool_.size() > 0 && !entry.is_greedy()) {
      sampling_pool_.Start(entry.sampling, entry, logits);
      being_sampled_.push_back(std::move(flight.members[i]));
    } else {
      Resume(std::move(flight.members[i]), wants_token && entry.Deliver(logits, sampler_));
    }
  }
  sampling_pool_.AwaitAllBut(stragglers, kSamplingPatience);
  ResumeSampled();
  flight.reservations.clear();
  flight.lanes.clear();
  flight.members.clear();
}

void DecoderScheduler::RollBack(size_t slot, const absl::Status& blame) {
  Flight& flight = flights_[slot];
  flight.reservations.clear();
  flight.lanes.clear();
  for (Node& node : flight.members) {
    if (node.mapped()->ticket.Strike(blame)) {
      ReleaseKv(*node.mapped());
    } else {
      Enqueue(std::move(node));
    }
  }
  flight.members.clear();
}

void DecoderScheduler::RollBackNonFinite(size_t slot, Bytes output, const absl::Status& blame) {
  Flight& flight = flights_[slot];
  flight.reservations.clear();
  for (Node& member : flight.members) {
    Entry& entry = *member.mapped();
    if (!HasFiniteLogits(flight, entry, output)) {
      // The cause may be in any of its pages: a chunk without logits is published unchecked.
      entry.kv->Unpublish();
      entry.kv.reset();
      running_.erase(entry.seniority);
      if (entry.ticket.Strike(blame)) continue;
      entry.ticket.Enter(Stage::kRecovering);
    }
    Enqueue(std::move(member));
  }
  flight.lanes.clear();
  flight.members.clear();
}

void DecoderScheduler::ReleaseAnswers() {
  for (const auto& [seniority, entry] : running_) entry->ticket.answer->Release();
  for (const auto& [seniority, entry] : waiting_) entry->ticket.answer->Release();
  for (const Node& node : std::exchange(held_, {})) node.mapped()->ticket.answer->Release();
}

void DecoderScheduler::ForgetKv() {
  for (; !being_sampled_.empty(); ResumeSampled()) sampling_pool_.AwaitAllBut(0, kSamplingPatience);
  for (const auto& [seniority, entry] : std::exchange(running_, {})) {
    entry->kv.reset();
    if (entry->ticket.stage == Stage::kRunning) entry->ticket.Enter(Stage::kRecovering);
    Enqueue(Dequeue(*entry));
  }
  for (Node& node : std::exchange(held_, {})) {
    node.mapped()->ticket.Enter(Stage::kRecovering);
    Enqueue(std::move(node));
  }
  for (const auto& [seniority, entry] : waiting_) entry->Rewind();
  kv_.ForgetPrefixes();
}

std::vector<Request> DecoderScheduler::Surrender() {
  ForgetKv();
  std::vector<Request> requests;
  for (const auto& [rank, entry] : std::exchange(waiting_, {}))
    requests.push_back(std::move(*entry).ToRequest());
  return requests;
}

Scheduler::Load DecoderScheduler::load() const {
  Load load = totals_;
  load.waiting = waiting_.size();
  load.running = running_.size();
  load.held = held_.size();
  load.short_prefills = short_prefills_.size();
  load.long_prefills = long_prefills_.size();
  load.decodes = decoding_.size();
  load.kv_pages_used = kv_.pages_in_use();
  load.kv_pages_cached = kv_.pages_cached();
  return load;
}

}  // namespace berth
