#include <algorithm>
#include <cmath>
#include <set>

#include "base/status.h"
#include "diagnosis/checks.h"
#include "diagnosis/test_job.h"
#include "kernels/case_results.h"
#include "kernels/general_case.h"
#include "kernels/random_case.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

// So many cover all of an op's functions, types and flags.
constexpr uint32_t kSeeds = 30;

TestJob::Program ProgramOf(const OpCase& op_case) {
  TestJob::Program program = {op_case.commands(), op_case.region_sizes().workspace};
  for (const Command& command : program.commands) {
    if (UsesKv(command.op)) program.kv_pages = kCasePageCount;
    for (const berth_operand& operand : command.operands) {
      if (operand.space != BERTH_SPACE_PARAMETER && operand.space != BERTH_SPACE_CONSTANT) continue;
      program.parameters[operand.location] = {op_case.parameter_tensors()[operand.location],
                                              op_case.parameter(operand.location)};
    }
  }
  return program;
}

// The tolerance is wider than the conformance suite's: this looks for damage, not for rounding.
absl::Status Judge(std::span<const Command> commands, Bytes block,
                   std::span<const float> expected) {
  constexpr float kTolerance = 0.01F;
  std::vector actual(ViewAs<float>(block).begin(), ViewAs<float>(block).end());
  // In the result of an op with a row count, the rows that the reference kernels leave alone are
  // unspecified.
  for (size_t i = 0; HasRowCount(commands[0].op) && i < actual.size(); ++i) {
    if (std::isnan(expected[i])) actual[i] = expected[i];
  }
  const absl::Status verdict = CompareResults(commands, actual, expected, kTolerance);
  return verdict.ok() ? verdict : absl::DataLossError(verdict.message());
}

// Takes out the commands that the chip lacks. It leaves none if the rest would need those.
absl::Status KeepSupported(const Chip& chip, std::vector<Command>& commands) {
  const bool are_independent = IsGeneralOp(commands[0].op);
  absl::Status trouble;
  const size_t lacking = std::erase_if(commands, [&](const Command& command) {
    const absl::Status answer = chip.driver->CheckSupport(chip.index, command);
    if (!absl::IsUnimplemented(answer)) trouble.Update(answer);
    return !answer.ok();
  });
  if (lacking > 0 && !are_independent) commands.clear();
  return trouble;
}

// Returns how many commands it has run.
absl::StatusOr<size_t> CheckKernel(const Bench& bench, uint32_t op, uint32_t type) {
  size_t count = 0;
  for (uint32_t seed = 1; seed <= kSeeds && (count == 0 || bench.is_long()); ++seed) {
    OpCase op_case = RandomCase(op, type, seed);
    if (op == BERTH_OP_STORE_KV) op_case.commands().resize(1);
    BERTH_RETURN_IF_ERROR(KeepSupported(bench.chip, op_case.commands()));
    if (op_case.commands().empty()) continue;
    const auto job = TestJob::Create({&bench.chip, 1}, ProgramOf(op_case), bench.room);
    if (absl::IsResourceExhausted(job.status())) continue;
    BERTH_RETURN_IF_ERROR(job.status());
    std::ranges::copy(AsBytes(op_case.workspace()), (*job)->sent(0).begin());
    BERTH_RETURN_IF_ERROR((*job)->Run(bench).status());
    BERTH_RETURN_IF_ERROR(
        Judge(op_case.commands(), (*job)->received(0), ReferenceResults(op_case)));
    count += op_case.commands().size();
  }
  return count;
}

absl::Status CheckLink(const Bench& bench, const Chip& peer, uint32_t seed, std::string& part) {
  part = absl::StrCat("the link between ", bench.chip.id, " and ", peer.id);
  const std::array chips = {bench.chip, peer};
  // The reference gives both chips the same part. Twice that part and zeros have the same sum.
  const size_t sender = seed % 2;
  OpCase op_case = CaseOf(BERTH_OP_ALL_REDUCE_NORM, BERTH_TYPE_F32, {{'r', 16}, {'d', 512}}, seed);
  std::vector<float> expected = ReferenceResults(op_case);
  BERTH_ASSIGN_OR_RETURN(const auto job, TestJob::Create(chips, ProgramOf(op_case),
                                                         std::min(bench.room, Bench::kPeerRoom)));
  const berth_operand& own = op_case.commands()[0].operands[BERTH_REDUCE_PART];
  const auto part_in = [&](MutableBytes block) {
    return MutableViewAs<float>(block.subspan(own.location, TensorBytes(own.tensor)));
  };
  for (size_t i = 0; i < chips.size(); ++i) {
    std::ranges::copy(AsBytes(op_case.workspace()), job->sent(i).begin());
    for (float& value : part_in(job->sent(i))) value *= i == sender ? 2 : 0;
  }
  BERTH_RETURN_IF_ERROR(job->Run(bench).status());
  for (const size_t i : {sender, 1 - sender}) {
    // The sender's own result needs nothing from the link but zeros.
    part = i == sender ? "the op all_reduce_norm on " + chips[i].id
                       : absl::StrCat("the link from ", chips[sender].id, " to ", chips[i].id);
    std::ranges::copy(part_in(job->sent(i)), part_in(AsMutableBytes(expected)).begin());
    const absl::Status verdict = Judge(op_case.commands(), job->received(i), expected);
    if (!verdict.ok() && i == sender && i != 0)
      return Unimplemented(peer.id, " gives wrong results by itself. Diagnose that chip");
    BERTH_RETURN_IF_ERROR(verdict);
  }
  return absl::OkStatus();
}

}  // namespace

Finding CheckOps(const Bench& bench, std::string& part) {
  std::set<uint32_t> ops;
  size_t commands = 0;
  for (uint32_t op = 1; berth_find_op(op) != nullptr; ++op) {
    if (berth_find_op(op)->collective) continue;
    for (const uint32_t type : KernelTypesOf(op)) {
      part = absl::StrCat("the op ", berth_find_op(op)->name, " for ", FindElementType(type)->name);
      BERTH_ASSIGN_OR_RETURN(const size_t count, CheckKernel(bench, op, type));
      if (count > 0) ops.insert(op);
      commands += count;
    }
  }
  if (ops.empty()) return Unimplemented("the chip has none of Berth's ops, or no room for them");
  return absl::StrCat(commands, " commands of ", ops.size(), " ops match the reference kernels");
}

Finding CheckLinks(const Bench& bench, std::string& part) {
  if (bench.peers.empty()) return Unimplemented("no linked chip is free for the test");
  for (const Chip& peer : bench.peers) {
    // The peer sends first, so that a fault of its own is not taken for the link's.
    for (uint32_t seed = 1; seed <= (bench.is_long() ? kSeeds : 2); ++seed)
      BERTH_RETURN_IF_ERROR(CheckLink(bench, peer, seed, part));
  }
  return absl::StrCat("both ways, with ", bench.peers.size(),
                      bench.peers.size() == 1 ? " chip" : " chips");
}

}  // namespace berth
