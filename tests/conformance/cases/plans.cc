// What create_plan() must refuse. Each flaw is tried in every span of a plan, one at a time.

#include <algorithm>
#include <functional>

#include "tests/conformance/slot.h"

namespace berth::conformance {
namespace {

// One span that a program needs. A native program does not say which parameters it uses, so all of
// those count as one.
struct Place {
  std::string name;
  std::function<std::vector<berth_span*>(PlanPart&)> spans;
  bool is_transfer = false;
};

std::vector<Place> PlacesOf(const Workload& workload, const PlanPart& part) {
  const auto one = [](berth_span PlanPart::* member) {
    return [member](PlanPart& own) { return std::vector{&(own.*member)}; };
  };
  std::vector<Place> places = {
      {"the input", one(&PlanPart::input)},
      {"the output", one(&PlanPart::output)},
      {"an upload", [](PlanPart& own) { return std::vector{&own.uploads[0].device}; }, true},
      {"a download", [](PlanPart& own) { return std::vector{&own.downloads[0].device}; }, true}};
  if (part.workspace.size > 0) places.push_back({"the workspace", one(&PlanPart::workspace)});
  const ProgramImage& image = workload.programs[0].segments[0][0];
  if (!image.native_binary.empty() && !part.parameters.empty()) {
    places.push_back({"the parameters", [](PlanPart& own) {
                        std::vector<berth_span*> spans;
                        for (berth_span& span : own.parameters) spans.push_back(&span);
                        return spans;
                      }});
  }
  for (const Command& command : image.commands) {
    for (const berth_operand& operand : command.operands) {
      const bool is_kv = IsKv(operand);
      const std::string name = absl::StrCat(is_kv ? "KV " : "parameter ", operand.location);
      if ((!is_kv && operand.space != BERTH_SPACE_PARAMETER) ||
          std::ranges::count(places, name, &Place::name) > 0)
        continue;
      places.push_back({name, [is_kv, id = operand.location](PlanPart& own) {
                          return std::vector{&(is_kv ? own.kv : own.parameters)[id]};
                        }});
    }
  }
  return places;
}

void MustRefuse(Rig& rig, const PlanPart& part, berth_status status, const std::string& flaw) {
  berth_plan* plan = nullptr;
  TryCreatePlan(rig, {part}, &plan).MustBe({status}, flaw);
}

// `spoil` gets each place's spans in turn.
void MustRefuseEach(Rig& rig, std::span<const Place> places, const PlanPart& good,
                    const std::function<void(berth_span&)>& spoil, std::string_view flaw) {
  for (const Place& place : places) {
    PlanPart part = good;
    for (berth_span* span : place.spans(part)) spoil(*span);
    MustRefuse(rig, part, BERTH_INVALID_ARGUMENT, absl::StrCat("with ", place.name, " ", flaw));
  }
}

// Gives each place in turn the spans that it has in `other`.
void MustRefuseEachOf(Rig& rig, const Workload& workload, const PlanPart& good, PlanPart other,
                      berth_status status, std::string_view flaw) {
  for (const Place& place : PlacesOf(workload, good)) {
    PlanPart part = good;
    for (size_t i = 0; berth_span* span : place.spans(part)) *span = *place.spans(other)[i++];
    MustRefuse(rig, part, status, absl::StrCat("with ", place.name, " ", flaw));
  }
}

CONFORMANCE_CASE_AND_AFTER_RESETS(Queues, RefusesPlansThatWouldOverrun, Q9) {
  for (const Workload& workload : WorkloadsOfEachKind(rig)) {
    Loaded loaded(rig, workload);
    Slot slot(loaded);
    const PlanPart good = slot.Parts()[0];
    const std::vector<Place> places = PlacesOf(workload, good);
    std::vector<Place> regions = places;
    std::erase_if(regions, [](const Place& place) { return place.is_transfer; });
    MustRefuseEach(rig, regions, good, [](berth_span& span) { --span.size; }, "too small");
    MustRefuseEach(rig, regions, good, [](berth_span& span) { span = {}; }, "empty");
    MustRefuseEach(
        rig, places, good, [](berth_span& span) { span.offset += uint64_t{1} << 32; },
        "outside its allocation");
    if (std::ranges::any_of(places, [](const Place& place) {
          return place.name.find("parameter") != std::string::npos;
        })) {
      PlanPart part = good;
      part.parameters.clear();
      MustRefuse(rig, part, BERTH_INVALID_ARGUMENT, "with no parameters");
    }
    berth_plan* plan = nullptr;
    TryCreatePlan(rig, {}, &plan).MustBe({BERTH_INVALID_ARGUMENT}, "with no part");
    slot.Run();
  }
}

CONFORMANCE_CASE_AND_AFTER_RESETS(Queues, TransfersStayInTheirHostMemory, Q9) {
  Loaded loaded(rig, AnyWorkload(rig));
  const Slot slot(loaded);
  for (const auto transfers : {&PlanPart::uploads, &PlanPart::downloads}) {
    const std::string name =
        transfers == &PlanPart::uploads ? "with an upload " : "with a download ";
    PlanPart part = slot.Parts()[0];
    berth_transfer& transfer = (part.*transfers)[0];
    transfer.host_offset = slot.host_bytes() - transfer.device.size;
    SCOPED_TRACE(name + "at the end of its host memory");
    CreatePlan(rig, {part});
    for (const uint64_t offset :
         {transfer.host_offset + 4, slot.host_bytes() + 4, uint64_t{1} << 32, UINT64_MAX - 3}) {
      transfer.host_offset = offset;
      MustRefuse(rig, part, BERTH_INVALID_ARGUMENT, absl::StrCat(name, "at ", offset));
    }
    transfer = {.device = transfer.device};
    MustRefuse(rig, part, BERTH_INVALID_ARGUMENT, name + "that has no host memory");
  }
}

CONFORMANCE_CASE_AND_AFTER_RESETS(Chips, CannotAddressEachOthersMemory, C2) {
  const uint32_t chips = rig.inventory().info.chip_count;
  if (chips < 2) Unsupported("the driver has one chip");
  for (const Workload& workload : WorkloadsOfEachKind(rig)) {
    Loaded own(rig, workload);
    Loaded other(rig, workload, {(rig.chip() + 1) % chips});
    const Slot own_slot(own);
    const Slot other_slot(other);
    // To a worker process, another worker's objects look stale.
    const bool shares_worker =
        !rig.is_isolated() ||
        std::ranges::count(rig.Reach(rig.chip(), BERTH_RESET_WORKER), other.chips()[0]) > 0;
    MustRefuseEachOf(rig, workload, own_slot.Parts()[0], other_slot.Parts()[0],
                     shares_worker ? BERTH_INVALID_ARGUMENT : BERTH_ABORTED, "on another chip");
  }
}

CONFORMANCE_CASE(Reset, OneStaleObjectSpoilsAPlan, R4) {
  for (const Workload& workload : WorkloadsOfEachKind(rig)) {
    for (const uint32_t level : rig.ResetLevels(BERTH_RESET_CONFIGURATION)) {
      Loaded old(rig, workload);
      const Slot old_slot(old);
      CALL(rig, reset, rig.chip(), level).Must();
      Loaded fresh(rig, workload);
      Slot slot(fresh);
      const std::string flaw = absl::StrCat("from before a reset of level ", level);
      MustRefuseEachOf(rig, workload, slot.Parts()[0], old_slot.Parts()[0], BERTH_ABORTED, flaw);
      PlanPart part = slot.Parts()[0];
      part.program = old_slot.Parts()[0].program;
      MustRefuse(rig, part, BERTH_ABORTED, "with a program " + flaw);
      slot.Run();
    }
  }
}

}  // namespace
}  // namespace berth::conformance
