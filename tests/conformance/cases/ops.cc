// Every op and type against the reference kernels.

#include <algorithm>
#include <numeric>

#include "kernels/general_case.h"
#include "kernels/non_finite_case.h"
#include "kernels/random_case.h"
#include "kernels/tensor.h"
#include "tests/conformance/slot.h"

namespace berth::conformance {
namespace {

constexpr uint32_t kShapes = 30;
constexpr size_t kMostChips = 8;

std::string KernelName(uint32_t op, uint32_t type) {
  return absl::StrCat(berth_find_op(op)->name, "_", FindElementType(type)->name);
}

void Draw(OpCase& op_case, int /*step*/) { Redraw(op_case); }

// The test is unsupported unless the chip has the commands.
OpCase Needed(Rig& rig, OpCase op_case) {
  const Command last = op_case.commands().back();
  if (!KeepAccepted(rig, op_case))
    Unsupported("the chip lacks " + KernelName(last.op, KernelType(last)));
  return op_case;
}

void MatchesTheReference(Rig& rig, uint32_t op, uint32_t type) {
  if (UsesKv(op) && HasRowCount(op)) {
    const OpCase both = RandomCase(op, type, /*seed=*/1);
    Require(Accepts(rig, both.commands()[0]) == Accepts(rig, both.commands()[1]),
            "it has just one of store_kv and paged_attention");
  }
  bool has_run = false;
  for (uint32_t seed = op * 100; seed < op * 100 + kShapes; ++seed) {
    OpCase op_case = RandomCase(op, type, seed);
    if (!KeepAccepted(rig, op_case)) continue;
    // A later step has other values, indices and row counts in the same plan. A general op has no
    // row count, and its cases have several commands.
    Workload workload = FromOpCase(std::move(op_case), /*steps=*/HasRowCount(op) ? 3 : 2, Draw);
    workload.counts_pages_by_id = !HasRowCount(op) && seed % 2 == 1;
    Loaded(rig, workload, {rig.chip()}, /*piece_rows=*/1 + seed % 40).RunAllSteps();
    has_run = true;
  }
  if (!has_run) Unsupported("the chip lacks " + KernelName(op, type));
}

// Three sequences begin at different times and grow across pages, a few rows in each job.
void ContinuesAcrossJobs(Rig& rig, uint32_t type) {
  for (const auto& [rows, page_length] :
       {std::pair(1U, 4U), std::pair(5U, 16U), std::pair(16U, 64U)}) {
    const Letters letters = {{'l', 3},  {'t', rows},        {'g', 2}, {'m', 3},
                             {'d', 64}, {'s', page_length}, {'p', 4}};
    const auto draw = [rows](OpCase& op_case, int step) {
      Redraw(op_case);
      const Command& store = op_case.commands()[0];
      const std::span pages = op_case.View<int32_t>(store.operands[BERTH_STORE_PAGES]);
      for (size_t i = 0; i < pages.size(); ++i)
        pages[i] = static_cast<int32_t>((7 * i + 3) % kCasePageCount);
      const std::span positions = op_case.View<int32_t>(store.operands[BERTH_STORE_POSITIONS]);
      for (size_t i = 0; i < positions.size(); ++i) {
        const int turn = step - 2 * static_cast<int>(i / rows);
        positions[i] = turn < 0 ? -1 : static_cast<int32_t>(turn * rows + i % rows);
      }
    };
    OpCase op_case = Needed(rig, CaseOf(BERTH_OP_PAGED_ATTENTION, type, letters, /*seed=*/rows));
    Loaded(rig, FromOpCase(std::move(op_case), /*steps=*/12, draw)).RunAllSteps();
  }
}

void SeesWindowsAndSinks(Rig& rig, uint32_t type) {
  for (uint32_t seed = 0; seed < kShapes; ++seed) {
    Workload workload = FromOpCase(Needed(rig, WindowCase(type, seed)), /*steps=*/2, Draw);
    workload.counts_pages_by_id = seed % 2 == 1;
    Loaded(rig, workload).RunAllSteps();
  }
}

void MasksWildIndices(Rig& rig, uint32_t type) {
  const Letters letters = {{'l', 7}, {'t', 1}, {'g', 2}, {'m', 2}, {'d', 64}, {'s', 64}, {'p', 2}};
  const auto draw = [](OpCase& op_case, int /*step*/) {
    Redraw(op_case);
    const Command& store = op_case.commands()[0];
    std::ranges::copy(std::array{0, 128, INT32_MAX, INT32_MIN, 0, 64, 0},
                      op_case.View<int32_t>(store.operands[BERTH_STORE_POSITIONS]).begin());
    const std::span pages = op_case.View<int32_t>(store.operands[BERTH_STORE_PAGES]);
    pages[8] = kCasePageCount;
    pages[10] = -1;
    pages[12] = INT32_MAX;
  };
  OpCase op_case = Needed(rig, CaseOf(BERTH_OP_PAGED_ATTENTION, type, letters, /*seed=*/1));
  Loaded(rig, FromOpCase(std::move(op_case), /*steps=*/1, draw)).RunAllSteps();
}

void KeepsNonFiniteValues(Rig& rig, uint32_t op) {
  bool has_run = false;
  // Each way in which activations may be converted. The other types are like q8 in that.
  for (const uint32_t type :
       {BERTH_TYPE_F32, BERTH_TYPE_F16, BERTH_TYPE_BF16, BERTH_TYPE_Q8_0, BERTH_TYPE_I8}) {
    if (std::ranges::count(KernelTypesOf(op), type) == 0) continue;
    for (const NonFiniteCase& spoiled : NonFiniteCase::AllFor(op, type)) {
      OpCase accepted = spoiled.op_case();
      if (!KeepAccepted(rig, accepted)) continue;
      const std::span<const float> values = spoiled.values();
      Workload workload =
          FromOpCase(std::move(accepted), static_cast<int>(values.size()),
                     [&](OpCase& op_case, int step) { spoiled.Spoil(op_case, values[step]); });
      for (size_t step = 0; step < values.size(); ++step) {
        workload.steps[step].judge = [&, step](Bytes output) {
          const Bytes input = AsBytes(workload.steps[step].input);
          return spoiled.Judge(
              WithResults(spoiled.op_case().commands(), output, ViewAs<float>(input)),
              values[step]);
        };
      }
      Loaded(rig, workload).RunAllSteps();
      has_run = true;
    }
  }
  if (!has_run) Unsupported(absl::StrCat("the chip lacks ", berth_find_op(op)->name));
}

CONFORMANCE_CASE(Ops, CollectivesJoinEveryChip, O4) {
  const uint32_t op = BERTH_OP_ALL_REDUCE_NORM;
  const std::vector<uint32_t> linked = rig.LinkedChips(rig.chip());
  if (linked.size() < 2) Unsupported("the chip has no links");
  for (uint32_t seed = 0; seed < kShapes; ++seed) {
    const size_t count = 2 + seed % (std::min(linked.size(), kMostChips) - 1);
    std::vector chips(linked.begin(), linked.begin() + static_cast<ptrdiff_t>(count));
    if (seed % 2 == 1) std::ranges::reverse(chips);
    // Each chip has the same command, but for a part of its own.
    OpCase op_case = Needed(rig, RandomCase(op, BERTH_TYPE_F32, seed));
    for (size_t i = 1; i < count; ++i) {
      Command command = op_case.commands()[0];
      berth_operand& part = command.operands[BERTH_REDUCE_PART];
      part = op_case.AddToWorkspace(part.tensor, BERTH_ROLE_VALUES);
      op_case.commands().push_back(command);
    }
    const berth_operand sum = op_case.commands()[0].operands[BERTH_REDUCE_SUM];
    const bool is_limited = op_case.commands()[0].has(BERTH_ROW_COUNT);
    Loaded loaded(rig, FromOpCase(std::move(op_case), /*steps=*/2, Draw, count), chips);
    Slot slot(loaded);
    for (size_t step = 0; step < 2; ++step) {
      const std::string output = slot.Run(step);
      const size_t bytes = is_limited ? 0 : TensorBytes(sum.tensor);
      for (const Workload::Download& download : loaded.workload().programs[0].downloads) {
        Require(output.substr(download.host_offset + sum.location, bytes) ==
                    output.substr(sum.location, bytes),
                "logical chips 0 and ", download.chip, " have different bits in `sum`");
      }
    }
  }
}

CONFORMANCE_CASE(Ops, AllToAllGivesEachChipItsPieces, O4) {
  std::vector<uint32_t> chips = rig.LinkedChips(rig.chip());
  if (chips.size() < 2) Unsupported("the chip has no links");
  chips.resize(std::min(chips.size(), kMostChips));
  const auto count = static_cast<uint32_t>(chips.size());
  OpCase op_case = Needed(rig, CaseOf(BERTH_OP_ALL_TO_ALL, BERTH_TYPE_F32,
                                      {{'c', count}, {'r', 5}, {'d', 27}}, /*seed=*/1));
  std::vector<Command>& commands = op_case.commands();
  commands.resize(count, Command(commands[0]));
  for (uint32_t i = 0; i < count; ++i) {
    commands[i].attributes[0] = i;
    for (const size_t operand : {BERTH_UNARY_X, BERTH_UNARY_OUT}) {
      commands[i].operands[operand] = op_case.AddToWorkspace(
          commands[i].tensor(operand), berth_find_op(BERTH_OP_ALL_TO_ALL)->operands[operand].role);
    }
  }
  Loaded(rig, FromOpCase(std::move(op_case), /*steps=*/2, Draw, count), chips).RunAllSteps();
}

CONFORMANCE_CASE(Ops, RowsAloneEqualRowsTogether, O5) {
  if (rig.inventory().info.deterministic == 0) Unsupported("the driver is not deterministic");
  bool has_run = false;
  for (const auto& [op, type] : AllKernels()) {
    if (!HasIndependentRows(op)) continue;
    OpCase op_case = RowsCase(op, type);
    if (!KeepAccepted(rig, op_case)) continue;
    Workload together = FromOpCase(std::move(op_case), /*steps=*/1, [](OpCase&, int) {});
    // Off the grid, rounding may exceed the tolerances, which other cases check.
    together.steps[0].judge = [](Bytes) { return absl::OkStatus(); };
    Workload alone = together;
    std::vector<Command>& commands = alone.programs[0].segments[0][0].commands;
    commands = RowByRow(commands);
    Loaded first(rig, together);
    Loaded second(rig, alone);
    const std::string expected = Slot(first).Run();
    Require(Slot(first).Run() == expected, "two runs of ", KernelName(op, type), " differ");
    Require(Slot(second).Run() == expected, "the rows of ", KernelName(op, type),
            " differ when each has a command of its own");
    has_run = true;
  }
  if (!has_run) Unsupported("the chip has no op");
}

std::vector<Case> KernelCases(const Subject& /*subject*/) {
  std::vector<Case> cases;
  for (uint32_t op = 1; berth_find_op(op) != nullptr; ++op) {
    for (const uint32_t type : KernelTypesOf(op)) {
      cases.push_back({"Ops", KernelName(op, type), "O1",
                       [=](Rig& rig) { MatchesTheReference(rig, op, type); }});
    }
    // The cases of the ops that read them have the first two, and the last does no arithmetic.
    if (op == BERTH_OP_STORE_KV || op == BERTH_OP_STORE_ENTRIES || op == BERTH_OP_ALL_TO_ALL)
      continue;
    cases.push_back({"Ops", absl::StrCat("NonFiniteStays_", berth_find_op(op)->name), "O7",
                     [=](Rig& rig) { KeepsNonFiniteValues(rig, op); }});
  }
  for (const uint32_t type : KernelTypesOf(BERTH_OP_PAGED_ATTENTION)) {
    const std::string_view name = FindElementType(type)->name;
    cases.push_back({"Ops", absl::StrCat("KvLastsFromJobToJob_", name), "O2",
                     [=](Rig& rig) { ContinuesAcrossJobs(rig, type); }});
    cases.push_back({"Ops", absl::StrCat("WindowsAndSinks_", name), "O1",
                     [=](Rig& rig) { SeesWindowsAndSinks(rig, type); }});
    cases.push_back({"Ops", absl::StrCat("WildIndicesAreMasked_", name), "O3",
                     [=](Rig& rig) { MasksWildIndices(rig, type); }});
  }
  return cases;
}
[[maybe_unused]] const bool kHasKernelCases = AddCases(KernelCases);

}  // namespace
}  // namespace berth::conformance
