#include "tests/conformance/slot.h"

#include <algorithm>
#include <thread>

#include "base/arithmetic.h"
#include "calbin/verifier.h"

namespace berth::conformance {
namespace {

// Before the input, between the two regions and after the output, on the host.
constexpr uint64_t kMargin = kPortAlignment;
constexpr int kSubmitTries = 1000;

}  // namespace

Reply TryCreatePlan(Rig& rig, std::vector<PlanPart> parts, berth_plan** plan) {
  std::vector<Extended<berth_plan_part>> views(parts.size());
  std::vector<const berth_plan_part*> pointers;
  for (const PlanPart& part : parts) {
    pointers.push_back(&(views[pointers.size()] = rig.Wrap(part.View())).value);
  }
  const auto desc = rig.Wrap<berth_plan_desc>(
      {.parts = pointers.data(), .part_count = static_cast<uint32_t>(pointers.size())});
  Reply reply = CALL(rig, create_plan, &desc.value, plan);
  for (PlanPart& part : parts) {
    Wipe(part.parameters);
    Wipe(part.kv);
    Wipe(part.uploads);
    Wipe(part.downloads);
  }
  Wipe(views);
  return reply;
}

Owned<berth_plan> CreatePlan(Rig& rig, std::vector<PlanPart> parts) {
  berth_plan* plan = nullptr;
  TryCreatePlan(rig, std::move(parts), &plan).Must();
  return rig.Own("destroy_plan", rig.api().destroy_plan, plan);
}

Slot::Slot(Loaded& loaded, size_t program)
    : loaded_(loaded),
      rig_(loaded.rig()),
      index_(program),
      program_(loaded.workload().programs[program]),
      output_offset_(2 * kMargin + RoundUp(program_.segments[0][0].regions.input, kMargin)),
      host_(Mapping::Shareable(output_offset_ + program_.host_output_bytes() + kMargin).value()) {
  const RegionSizes& sizes = program_.segments[0][0].regions;
  const auto range = rig_.Wrap<berth_host_range>({.address = host_.bytes().data(),
                                                  .size = host_.bytes().size(),
                                                  .descriptor = host_.descriptor()});
  for (const uint32_t chip : loaded.chips()) {
    berth_host_memory* memory = nullptr;
    CALL(rig_, register_host_memory, chip, &range.value, &memory).Must();
    registrations_.push_back(
        rig_.Own("unregister_host_memory", rig_.api().unregister_host_memory, memory));
    inputs_.emplace_back(rig_, chip, sizes.input, "the input");
    outputs_.emplace_back(rig_, chip, sizes.output, "the output");
  }
  for (size_t i = 0; i < program_.segments.size(); ++i)
    plans_.push_back(CreatePlan(rig_, Parts(i)));
}

std::vector<PlanPart> Slot::Parts(size_t segment) const {
  std::vector<PlanPart> parts;
  for (size_t chip = 0; chip < registrations_.size(); ++chip) {
    PlanPart& part = parts.emplace_back(loaded_.PartFor(index_, segment, chip));
    part.input = inputs_[chip].span();
    part.output = outputs_[chip].span();
    if (segment == 0) part.uploads = {{registrations_[chip].get(), kMargin, part.input}};
  }
  if (segment + 1 < program_.segments.size()) return parts;
  for (const auto& [chip, offset, size, host_offset] : program_.downloads) {
    const berth_span& output = parts[chip].output;
    parts[chip].downloads.push_back({registrations_[chip].get(),
                                     output_offset_ + host_offset,
                                     {output.memory, output.offset + offset, size}});
  }
  return parts;
}

void Slot::Prepare(size_t step) {
  step_ = step % loaded_.workload().steps.size();
  segment_ = 0;
  std::ranges::fill(host_.bytes(), static_cast<std::byte>(kPoison));
  std::ranges::copy(AsBytes(loaded_.workload().steps[step_].input), &host_.bytes()[kMargin]);
  std::ranges::for_each(outputs_, &GuardedSpan::Poison);
}

Reply Slot::TrySubmit() { return rig_.Submit(plans_[segment_].get(), AsBytes(output()), job_); }

void Slot::Submit() {
  Reply reply = TrySubmit();
  for (int i = 0; i < kSubmitTries && reply.status == BERTH_UNAVAILABLE; ++i) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    reply = TrySubmit();
  }
  reply.Must();
}

void Slot::Start(size_t step) {
  Prepare(step);
  Submit();
}

std::string Slot::Run(size_t step) {
  Start(step);
  while (segment_ + 1 < plans_.size()) {
    Await().Must();
    ++segment_;
    Submit();
  }
  Finish();
  return std::string(output());
}

void Slot::Check(const Ending& ending) {
  ending.Must();
  loaded_.CheckGuards();
  std::ranges::for_each(inputs_, &GuardedSpan::CheckGuards);
  std::ranges::for_each(outputs_, &GuardedSpan::CheckGuards);
  const Workload::Step& step = loaded_.workload().steps[step_];
  if (const absl::Status verdict = step.judge(AsBytes(ending.output)); !verdict.ok()) {
    Linger();
    if (output() != ending.output) Violate("Q1", "a job's output changed after its completion");
    Violate("", absl::StrCat("step ", step_, ": ", verdict.message()));
  }
  CheckHostMemory();
  rig_.CountCorrectJob();
}

std::string_view Slot::output() const {
  return {ViewAs<char>(host_.bytes()).data() + output_offset_, program_.host_output_bytes()};
}

void Slot::CheckHostMemory() const {
  std::string expected(host_.bytes().size(), kPoison);
  const std::string& input = loaded_.workload().steps[step_].input;
  expected.replace(kMargin, input.size(), input);
  for (const Workload::Download& download : program_.downloads) {
    expected.replace(output_offset_ + download.host_offset, download.size, output(),
                     download.host_offset, download.size);
  }
  if (!std::ranges::equal(host_.bytes(), AsBytes(expected))) {
    Violate("M7", "a job wrote host memory outside its downloads");
  }
}

std::list<Slot> AllSlots(Loaded& loaded, uint32_t most) {
  std::list<Slot> slots;
  const uint32_t count = loaded.rig().info(loaded.chips()[0]).max_jobs_in_flight;
  while (slots.size() < std::min(count, most)) slots.emplace_back(loaded);
  return slots;
}

std::chrono::nanoseconds TimeAndPrepare(std::list<Slot>& slots) {
  slots.front().Prepare(0);
  const auto start = std::chrono::steady_clock::now();
  slots.front().TrySubmit().Must();
  slots.front().Await().Must();
  const auto time = std::chrono::steady_clock::now() - start;
  for (Slot& slot : slots) slot.Prepare(0);
  return time;
}

void SubmitAll(std::list<Slot>& slots, std::chrono::nanoseconds pause) {
  for (Slot& slot : slots) slot.TrySubmit().Must();
  std::this_thread::sleep_for(pause);
}

}  // namespace berth::conformance
