#include "kernels/cpu/instruction_set.h"

#include <cstdlib>

#include "absl/strings/str_join.h"
#include "base/status.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/instruction_set.cc"
#include "hwy/foreach_target.h"
// The headers that are compiled for each instruction set come after that one.
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace berth::cpu::HWY_NAMESPACE {

InstructionSet Describe() { return {hwy::TargetName(HWY_TARGET), kPanelRows, kHasVnni}; }

}  // namespace berth::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace berth::cpu {
namespace {

HWY_EXPORT(Describe);

const std::vector<int64_t>& AvailableTargets() {
  static const std::vector<int64_t> kTargets = hwy::SupportedAndGeneratedTargets();
  return kTargets;
}

}  // namespace

InstructionSet CurrentInstructionSet() { return HWY_DYNAMIC_DISPATCH(Describe)(); }

std::vector<std::string> AvailableInstructionSets() {
  std::vector<std::string> names;
  for (const int64_t target : AvailableTargets()) names.emplace_back(hwy::TargetName(target));
  return names;
}

absl::Status UseInstructionSet(std::string_view name) {
  for (const int64_t target : AvailableTargets()) {
    if (name != hwy::TargetName(target)) continue;
    hwy::SetSupportedTargetsForTest(target);
    return absl::OkStatus();
  }
  return Invalid("this host's instruction sets are ",
                 absl::StrJoin(AvailableInstructionSets(), ", "));
}

absl::Status UseInstructionSetOfEnvironment() {
  const char* name = std::getenv("BERTH_INSTRUCTIONS");
  return name != nullptr && *name != '\0' ? Annotate(UseInstructionSet(name), "BERTH_INSTRUCTIONS")
                                          : absl::OkStatus();
}

}  // namespace berth::cpu
#endif  // HWY_ONCE
