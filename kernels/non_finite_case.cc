#include "kernels/non_finite_case.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "absl/log/check.h"
#include "base/status.h"
#include "kernels/case_results.h"
#include "kernels/general_case.h"
#include "kernels/random_case.h"
#include "kernels/state_case.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

using enum NonFiniteCase::Reach;

constexpr uint32_t kHeadWidth = 40;
constexpr uint32_t kVariants = 6;

struct Entry {
  uint32_t op;
  size_t operand;
  NonFiniteCase::Reach reach;
  size_t column = 0;  // In the operand's row.
};

// In a row of qkv.
constexpr size_t kQuery = 1;
constexpr size_t kKey = kHeadWidth + 2;
constexpr size_t kValue = 2 * kHeadWidth + 35;

// paged_attention runs on the results of store_kv, so it shares that op's entries.
constexpr auto kEntries = std::to_array<Entry>({
    {BERTH_OP_EMBED, BERTH_EMBED_ADDEND, kSome},
    {BERTH_OP_GATHER, BERTH_GATHER_X, kSome},
    {BERTH_OP_RMS_NORM, BERTH_NORM_X, kAll},
    {BERTH_OP_RMS_NORM, BERTH_NORM_X, kOverflow},
    {BERTH_OP_LAYER_NORM, BERTH_NORM_X, kAll},
    {BERTH_OP_LAYER_NORM, BERTH_NORM_X, kOverflow},
    {BERTH_OP_MATMUL, BERTH_MATMUL_X, kAll, 1},
    {BERTH_OP_MATMUL, BERTH_MATMUL_X, kAll, 69},  // In a block that is not whole.
    {BERTH_OP_MATMUL, BERTH_MATMUL_RESIDUAL, kSome},
    {BERTH_OP_GATED_MATMUL, BERTH_GATED_X, kAll, 30},
    {BERTH_OP_STORE_KV, BERTH_STORE_QKV, kAll, kQuery},
    {BERTH_OP_STORE_KV, BERTH_STORE_QKV, kAll, kKey},
    {BERTH_OP_STORE_KV, BERTH_STORE_QKV, kSome, kValue},
    {BERTH_OP_STORE_KV, BERTH_STORE_ROTATION, kAll},
    {BERTH_OP_ALL_REDUCE_NORM, BERTH_REDUCE_PART, kAll},
    {BERTH_OP_ALL_REDUCE_NORM, BERTH_REDUCE_RESIDUAL, kAll},
    {BERTH_OP_ALL_REDUCE_NORM, BERTH_REDUCE_RESIDUAL, kOverflow},
    {BERTH_OP_ATTENTION, BERTH_ATTENTION_QKV, kAll, kQuery},
    {BERTH_OP_ATTENTION, BERTH_ATTENTION_QKV, kAll, kKey},
    {BERTH_OP_ATTENTION, BERTH_ATTENTION_QKV, kSome, kValue},
    {BERTH_OP_POOL, BERTH_POOL_X, kSome},
    {BERTH_OP_POOL, BERTH_POOL_X, kOverflow},
    {BERTH_OP_CONCAT, BERTH_CONCAT_LEFT, kSome},
    {BERTH_OP_CONCAT, BERTH_CONCAT_RIGHT, kSome},
    {BERTH_OP_ROUTE, BERTH_ROUTE_SCORES, kAll},
    {BERTH_OP_ROUTE, BERTH_ROUTE_SCORES, kAll, 5},
    {BERTH_OP_EXPERT_GATED_MATMUL, BERTH_EXPERT_X, kAll, 17},
    {BERTH_OP_EXPERT_GATED_MATMUL, BERTH_EXPERT_CHOICES, kAll},
    {BERTH_OP_EXPERT_MATMUL, BERTH_EXPERT_X, kAll, 17},
    {BERTH_OP_EXPERT_MATMUL, BERTH_EXPERT_CHOICES, kAll},
    {BERTH_OP_MIX, BERTH_MIX_X, kSome},
    {BERTH_OP_MIX, BERTH_MIX_GATES, kAll},
    {BERTH_OP_MIX, BERTH_MIX_RESIDUAL, kSome},
    {BERTH_OP_GROUPED_MATMUL, BERTH_GROUPED_X, kAll, 17},
    {BERTH_OP_ROTATE_HEADS, BERTH_ROTATE_X, kSome},
    {BERTH_OP_ROTATE_HEADS, BERTH_ROTATE_ROTATION, kSome},
    {BERTH_OP_SINKHORN, BERTH_UNARY_X, kAll},
});

// Makes every row of the command live, unmasked and served by an expert.
void UseEveryRow(OpCase& op_case, const Command& command, uint32_t lane_rows) {
  const auto indices = [&](size_t operand) {
    return op_case.View<int32_t>(command.operands[operand]);
  };
  if (command.op == BERTH_OP_GATHER) {
    std::iota(indices(BERTH_GATHER_IDS).begin(), indices(BERTH_GATHER_IDS).end(), 0);
  } else if (command.op == BERTH_OP_ATTENTION) {
    std::ranges::fill(indices(BERTH_ATTENTION_MASK), 1);
  } else if (command.op == BERTH_OP_POOL) {
    std::ranges::fill(indices(BERTH_POOL_MASK), 1);
  } else if (command.op == BERTH_OP_STORE_KV) {
    for (uint32_t row = 0; int32_t& position : indices(BERTH_STORE_POSITIONS))
      position = static_cast<int32_t>(row++ % lane_rows);
  } else if (IsExpertOp(command.op)) {
    std::ranges::fill(indices(BERTH_EXPERT_SLOTS), 0);
    std::ranges::fill(op_case.View<float>(command.operands[BERTH_EXPERT_CHOICES]), 0);
  }
}

OpCase CaseFor(const Entry& entry, uint32_t type, uint32_t variant, uint32_t lane_rows) {
  const Letters letters = {{'r', 2 * lane_rows},
                           {'n', entry.op == BERTH_OP_GATHER ? 2 * lane_rows : 20},
                           {'k', 70},
                           {'d', kHeadWidth},
                           {'l', 2},
                           {'t', lane_rows},
                           {'g', 1},
                           {'m', 1},
                           {'s', 16},
                           {'p', 2},
                           {'c', 1},
                           {'e', 6},
                           {'w', 2}};
  OpCase op_case = CaseOf(entry.op, type, letters, variant);
  Command& command = op_case.commands()[0];
  UseEveryRow(op_case, command, lane_rows);
  const berth_op_signature& op = *berth_find_op(entry.op);
  const bool is_bare = variant % 2 == 1 || entry.reach == kOverflow;
  for (size_t i = 1; is_bare && i < command.operands.size(); ++i) {
    if (op.operands[i].optional && i != entry.operand) command.operands[i] = {};
  }
  for (size_t i = 0; i < command.attributes.size(); ++i) {
    const berth_attribute_kind kind = op.attributes[i].kind;
    if (kind == BERTH_ATTRIBUTE_FLAG) command.attributes[i] = variant >> i & 1;
    if (kind == BERTH_ATTRIBUTE_ACTIVATION)
      command.attributes[i] = std::min<uint32_t>(variant, BERTH_ACTIVATION_RELU);
  }
  return op_case;
}

}  // namespace

std::vector<NonFiniteCase> NonFiniteCase::AllForGeneral(uint32_t op, uint32_t type) {
  // Where there are products, a sum's order can decide between an infinity and a NaN.
  const bool multiplies = op == BERTH_OP_CONVOLUTION || op == BERTH_OP_DENSE_ATTENTION;
  std::vector<NonFiniteCase> cases;
  for (uint32_t variant = 0; variant < (op == BERTH_OP_ELEMENTWISE ? 90 : 16); ++variant) {
    OpCase op_case = CaseOf(op, type, {}, variant);
    const Command command = op_case.commands()[0];
    for (size_t i = 0; i < command.operands.size(); ++i) {
      const berth_operand& operand = command.operands[i];
      if (operand.space != BERTH_SPACE_WORKSPACE || operand.tensor.type != BERTH_TYPE_F32 ||
          i >= static_cast<size_t>(std::countr_zero(ResultMask(op))))
        continue;
      // A value whose key has a bias of minus infinity may be skipped, or multiplied by 0.
      if (op == BERTH_OP_DENSE_ATTENTION && i == BERTH_DENSE_VALUES &&
          command.has(BERTH_DENSE_BIAS))
        continue;
      const size_t element = op_case.random()() % ElementCount(operand.tensor);
      cases.push_back(
          NonFiniteCase(op_case, multiplies ? kNanAsReference : kAnyAsReference, i, element, 0));
    }
  }
  return cases;
}

std::vector<NonFiniteCase> NonFiniteCase::AllForState(uint32_t op, uint32_t type) {
  const Letters letters = {{'l', 2}, {'t', 6},  {'g', 1}, {'m', 2}, {'d', kHeadWidth},
                           {'k', 9}, {'e', 70}, {'c', 2}, {'w', 2}};
  std::vector<NonFiniteCase> cases;
  for (uint32_t variant = 0; variant < 4; ++variant) {
    const OpCase op_case = CaseOf(op, type, letters, variant);
    for (size_t index = 0; index < op_case.commands().size(); ++index) {
      const Command& command = op_case.commands()[index];
      for (size_t i = 0; i < command.operands.size(); ++i) {
        if (!command.has(i) || berth_find_op(command.op)->operands[i].role != BERTH_ROLE_VALUES)
          continue;
        // In the first lane's fourth row, which ends a block.
        const size_t element = 3 * ElementCount(command.tensor(i)) / command.dimension(i, 0);
        cases.push_back(NonFiniteCase(op_case, kWhereReference, i, element, 0));
        cases.back().command_ = index;
      }
    }
  }
  return cases;
}

std::vector<NonFiniteCase> NonFiniteCase::AllFor(uint32_t op, uint32_t type) {
  if (IsGeneralOp(op)) return AllForGeneral(op, type);
  if (IsStateOp(op)) return AllForState(op, type);
  if (op == BERTH_OP_ALL_TO_ALL) return {};  // It does no arithmetic.
  if (UsesKv(op)) op = BERTH_OP_STORE_KV;
  for (size_t i = 0; const berth_operand_signature& operand : OperandsOf(*berth_find_op(op))) {
    const auto covers = [&](const Entry& entry) { return entry.op == op && entry.operand == i; };
    CHECK(operand.role != BERTH_ROLE_VALUES || std::ranges::any_of(kEntries, covers))
        << "`" << operand.name << "` of " << berth_find_op(op)->name << " has no entry";
    ++i;
  }
  std::vector<NonFiniteCase> cases;
  for (const Entry& entry : kEntries) {
    for (uint32_t variant = 0; entry.op == op && variant < kVariants; ++variant) {
      const uint32_t lane_rows = variant % 3 == 2 ? 19 : 2;
      OpCase op_case = CaseFor(entry, type, variant, lane_rows);
      // A pool has one result for each lane, and may take only the lane's first row.
      const size_t row = op == BERTH_OP_POOL ? 0 : lane_rows - 1;
      const size_t width =
          ElementCount(op_case.commands()[0].tensor(entry.operand)) / (2 * lane_rows);
      cases.push_back(NonFiniteCase(std::move(op_case), entry.reach, entry.operand,
                                    row * width + entry.column, row));
    }
  }
  return cases;
}

std::span<const float> NonFiniteCase::values() const {
  // Careless rounding makes the second NaN a zero.
  static constexpr std::array<float, 4> kNotFinite = {NAN, std::bit_cast<float>(UINT32_MAX),
                                                      INFINITY, -INFINITY};
  static constexpr std::array<float, 1> kHuge = {1e30F};
  if (reach_ == kNanAsReference) return std::span(kNotFinite).first(2);
  return reach_ == kOverflow ? std::span<const float>(kHuge) : kNotFinite;
}

void NonFiniteCase::Spoil(OpCase& op_case, float value) const {
  op_case.View<float>(op_case.commands()[command_].operands[operand_])[element_] = value;
}

absl::Status NonFiniteCase::Judge(std::span<const float> workspace, float value) const {
  if (reach_ == kNanAsReference || reach_ == kAnyAsReference) {
    OpCase spoiled = op_case_;
    Spoil(spoiled, value);
    return Annotate(CompareResults(op_case_.commands(), workspace,
                                   ReferenceResults(std::move(spoiled)), /*tolerance=*/1e-2F),
                    absl::StrCat("with ", value, " in operand ", operand_));
  }
  const Command& first = op_case_.commands()[command_];
  const Command& last = op_case_.commands().back();
  const berth_operand& result = last.operands[ResultIndex(last.op)];
  const std::span all =
      workspace.subspan(result.location / sizeof(float), ElementCount(result.tensor));
  const size_t width = all.size() / result.tensor.dimensions[0];
  const std::span row = all.subspan(row_ * width, width);
  const auto is_finite = [](float element) { return std::isfinite(element); };
  const auto broken = [&](std::string_view what) {
    return Invalid("with ", value, " in element ", element_, " of `",
                   berth_find_op(first.op)->operands[operand_].name, "`, ", what,
                   ", in: ", Disassemble(first));
  };
  if (reach_ == kWhereReference) {
    OpCase spoiled = op_case_;
    Spoil(spoiled, value);
    const std::vector<float> expected = ReferenceResults(std::move(spoiled));
    const std::span wanted =
        std::span(expected).subspan(result.location / sizeof(float), all.size());
    if (!std::ranges::equal(all, wanted, {}, is_finite, is_finite))
      return broken("other results are finite than those of the reference kernels");
  }
  if (reach_ == kOverflow && row[0] == 0) return broken("the row became zeros");
  if (reach_ == kSome && std::ranges::all_of(row, is_finite)) return broken("the row is finite");
  if (reach_ == kAll && std::ranges::any_of(row, is_finite)) return broken("a result is finite");
  if (!std::ranges::all_of(all.last(all.size() / 2), is_finite))
    return broken("the other lane is not finite");
  return absl::OkStatus();
}

}  // namespace berth
