// Whole models against their goldens: the installed tiny ones, and the subject's own.

#include <algorithm>
#include <set>

#include "base/host.h"
#include "kernels/tensor.h"
#include "tests/conformance/slot.h"

namespace berth::conformance {
namespace {

void PassesItsGolden(Rig& rig, const std::filesystem::path& path) {
  Workload workload = FromCalbin(path);
  std::vector<uint32_t> chips = rig.LinkedChips(rig.chip());
  if (chips.size() < workload.chips.size()) Unsupported("the chip has too few links");
  chips.resize(workload.chips.size());
  for (const Workload::Program& program : workload.programs) {
    for (const std::vector<ProgramImage>& images : program.segments) {
      for (const Command& command : images[0].commands) {
        if (Accepts(rig, command)) continue;
        Unsupported(absl::StrCat("the chip lacks ", berth_find_op(command.op)->name, "_",
                                 FindElementType(KernelType(command))->name));
      }
    }
  }
  Loaded loaded(rig, std::move(workload), chips);
  for (int pass = 0; pass < 2; ++pass) loaded.RunAllSteps();
}

std::vector<Case> ModelCases(const Subject& subject) {
  std::vector<Case> cases;
  if (!subject.model.empty()) {
    cases.push_back({"Queues", "TheModelPassesItsGoldens", "Q1",
                     [](Rig& rig) { PassesItsGolden(rig, rig.subject().model); }});
  }
  const std::filesystem::path folder = InstallationFolder() / "share/berth/conformance";
  std::error_code ignored;
  const std::set<std::filesystem::path> paths(std::filesystem::directory_iterator(folder, ignored),
                                              {});
  for (const std::filesystem::path& path : paths) {
    cases.push_back({"Models", path.stem(), "O6", [=](Rig& rig) { PassesItsGolden(rig, path); }});
  }
  if (paths.empty()) {
    cases.push_back({"Models", "AreInstalled", "O6", [=](Rig&) {
                       Violate("", "the suite's own models are missing from " + folder.native());
                     }});
  }
  return cases;
}
[[maybe_unused]] const bool kHasModelCases = AddCases(ModelCases);

}  // namespace
}  // namespace berth::conformance
