#include "kernels/random_case.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "absl/log/log.h"
#include "kernels/general_case.h"
#include "kernels/state_case.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

constexpr uint32_t kManyRows = 75;
constexpr uint32_t kGeneralCommands = 3;

Letters RandomLetters(std::mt19937& random) {
  const auto pick = [&](std::initializer_list<uint32_t> choices) {
    return choices.begin()[random() % choices.size()];
  };
  return {{'r', pick({1, 2, 3, 4, 5, 6, 7, 13, 29})},
          {'n', pick({1, 7, 16, 33, 64, 101})},
          {'k', pick({1, 15, 32, 33, 70, 256})},
          {'d', pick({1, 6, 16, 27, 64, 80, 128})},
          {'l', pick({1, 2, 3})},
          {'t', pick({1, 5, 70})},
          {'g', pick({1, 2, 3})},
          {'m', pick({1, 2, 3, 7})},
          {'s', pick({7, 16, 64, 65})},
          {'p', 11},
          {'c', pick({1, 2, 4})},
          {'e', pick({1, 3, 6, 70})},
          {'w', pick({1, 3, 5})}};
}

// From -1 to one past the last, so that some are out of range.
void DrawAround(std::span<int32_t> indices, size_t count, std::mt19937& random) {
  for (int32_t& index : indices) index = static_cast<int32_t>(random() % (count + 2)) - 1;
}

// Each lane has its own scattered pages. One is full, and the others end early or are empty.
void DrawLanes(OpCase& op_case, const Command& store) {
  std::mt19937& random = op_case.random();
  std::vector<int32_t> pages(kCasePageCount);
  std::iota(pages.begin(), pages.end(), 0);
  std::ranges::shuffle(pages, random);
  const std::span table = op_case.View<int32_t>(store.operands[BERTH_STORE_PAGES]);
  std::copy_n(pages.begin(), table.size(), table.begin());

  const std::span positions = op_case.View<int32_t>(store.operands[BERTH_STORE_POSITIONS]);
  const size_t lanes = store.dimension(BERTH_STORE_POSITIONS, 0);
  const size_t rows = store.dimension(BERTH_STORE_POSITIONS, 1);
  const size_t full = random() % lanes;
  std::ranges::fill(positions, -1);
  for (size_t lane = 0; lane < lanes; ++lane) {
    const std::span live =
        positions.subspan(lane * rows, lane == full ? rows : random() % (rows + 1));
    std::iota(live.begin(), live.end(), 0);
  }
}

void DrawChoices(OpCase& op_case, const Command& command) {
  size_t experts = command.dimension(BERTH_EXPERT_WEIGHT, 0);
  if (command.has(BERTH_EXPERT_SLOTS)) {
    const std::span slots = op_case.View<int32_t>(command.operands[BERTH_EXPERT_SLOTS]);
    DrawAround(slots, std::exchange(experts, slots.size()), op_case.random());
  }
  for (float& choice : op_case.View<float>(command.operands[BERTH_EXPERT_CHOICES]))
    choice = static_cast<float>(op_case.random()() % (experts + 2)) - 1;
}

void DrawIndices(OpCase& op_case, const Command& command) {
  const auto indices = [&](size_t operand) {
    return command.has(operand) ? op_case.View<int32_t>(command.operands[operand])
                                : std::span<int32_t>();
  };
  std::mt19937& random = op_case.random();
  DrawAround(indices(BERTH_ROW_COUNT), command.dimension(ResultIndex(command.op), 0) + 1, random);
  switch (command.op) {
    case BERTH_OP_EMBED:
      return DrawAround(indices(BERTH_EMBED_IDS), command.dimension(BERTH_EMBED_TABLE, 0), random);
    case BERTH_OP_GATHER:
      return DrawAround(indices(BERTH_GATHER_IDS), command.dimension(BERTH_GATHER_X, 0), random);
    case BERTH_OP_ATTENTION:
      return DrawAround(indices(BERTH_ATTENTION_MASK), 1, random);
    case BERTH_OP_POOL:
      return DrawAround(indices(BERTH_POOL_MASK), 1, random);
    case BERTH_OP_STORE_KV:
      return DrawLanes(op_case, command);
    case BERTH_OP_EXPERT_GATED_MATMUL:
    case BERTH_OP_EXPERT_MATMUL:
      return DrawChoices(op_case, command);
    case BERTH_OP_CONCAT:
    case BERTH_OP_ROUTE:
    case BERTH_OP_MIX:
    case BERTH_OP_PAGED_ATTENTION:  // It has those of store_kv.
    case BERTH_OP_RMS_NORM:
    case BERTH_OP_LAYER_NORM:
    case BERTH_OP_MATMUL:
    case BERTH_OP_GATED_MATMUL:
    case BERTH_OP_ALL_REDUCE_NORM:
    case BERTH_OP_GROUPED_MATMUL:
    case BERTH_OP_ROTATE_HEADS:
    case BERTH_OP_SINKHORN:
    case BERTH_OP_ALL_TO_ALL:
      return;
    default:
      LOG(FATAL) << "The op " << berth_find_op(command.op)->name << " has no cases.";
  }
}

// Where the letters and attributes of OpCase::Add() would not fit together.
void AddCommand(OpCase& op_case, uint32_t op, uint32_t type, Letters letters) {
  std::mt19937& random = op_case.random();
  if (op != BERTH_OP_ROTATE_HEADS) {
    Command& command = op_case.Add(op, letters, type);
    if (op == BERTH_OP_ALL_TO_ALL)
      command.attributes[0] = static_cast<double>(random() % letters['c']);
    return;
  }
  const uint32_t width = letters['d'] = std::max(letters['d'], 2U);
  letters['q'] = 2 + random() % (width / 2) * 2;
  Command& command = op_case.Add(op, letters, type);
  command.attributes[BERTH_FIRST_ROTATED] =
      static_cast<double>(random() % (width - letters['q'] + 1));
  for (const size_t flag : {BERTH_ADJACENT, BERTH_INVERSE})
    command.attributes[flag] = static_cast<double>(random() % 2);
}

// Narrows a command of one lane to one of its rows.
Command OneRow(Command command, size_t row) {
  const berth_op_signature& op = *berth_find_op(command.op);
  for (size_t i = 0; i < command.operands.size(); ++i) {
    berth_operand& operand = command.operands[i];
    const std::string_view shape = op.operands[i].shape;
    if (!command.has(i) || !(shape.starts_with("r") || shape.starts_with("lt") || shape == "l,t")) {
      continue;
    }
    operand.tensor.dimensions[shape == "l,t" ? 1 : 0] = 1;
    operand.location += row * TensorBytes(operand.tensor);
  }
  return command;
}

}  // namespace

OpCase CaseOf(uint32_t op, uint32_t type, const Letters& letters, uint32_t seed) {
  OpCase op_case(seed);
  if (IsGeneralOp(op)) {
    AddGeneralCommand(op_case, op, type, seed);
    return op_case;
  }
  if (IsStateOp(op)) {
    AddStateCommands(op_case, op, type, letters, seed);
    Redraw(op_case);
    return op_case;
  }
  AddCommand(op_case, UsesKv(op) ? uint32_t{BERTH_OP_STORE_KV} : op, type, letters);
  if (UsesKv(op)) {
    Command& attention = op_case.Add(BERTH_OP_PAGED_ATTENTION, letters, type);
    const Command& store = op_case.commands()[0];
    attention.operands[BERTH_PAGED_QUERIES] = store.operands[BERTH_STORE_QUERIES];
    attention.operands[BERTH_PAGED_POSITIONS] = store.operands[BERTH_STORE_POSITIONS];
    attention.operands[BERTH_PAGED_PAGES] = store.operands[BERTH_STORE_PAGES];
  }
  // A larger scale keeps the softmax from being nearly flat.
  if ((UsesKv(op) || op == BERTH_OP_ATTENTION) && seed % 2 == 1)
    op_case.commands().back().attributes[0] = 3;
  Redraw(op_case);
  return op_case;
}

OpCase RandomCase(uint32_t op, uint32_t type, uint32_t seed) {
  if (IsGeneralOp(op)) {
    OpCase op_case(seed);
    for (uint32_t i = 0; i < kGeneralCommands; ++i)
      AddGeneralCommand(op_case, op, type, seed * kGeneralCommands + i);
    return op_case;
  }
  std::mt19937 random(seed);
  OpCase op_case = CaseOf(op, type, RandomLetters(random), seed);
  std::vector<Command>& commands = op_case.commands();
  if (!HasRowCount(op)) return op_case;
  if (seed % 3 == 0) op_case.LimitRows(commands[0], 0);
  for (Command& command : commands) {
    command.operands[BERTH_ROW_COUNT] = commands[0].operands[BERTH_ROW_COUNT];
    for (size_t i = 1; i < ResultIndex(command.op); ++i) {
      if (berth_find_op(command.op)->operands[i].optional && random() % 2 == 0)
        command.operands[i] = {};
    }
  }
  Redraw(op_case);
  return op_case;
}

OpCase WindowCase(uint32_t type, uint32_t seed) {
  OpCase op_case = RandomCase(BERTH_OP_PAGED_ATTENTION, type, seed);
  Command& attention = op_case.commands()[1];
  if (seed % 4 != 0)
    attention.attributes[BERTH_WINDOW_LENGTH] = std::array{1, 3, 16, 21, 66}[seed % 5];
  if (seed % 4 != 1) {
    const berth_tensor& out = attention.tensor(BERTH_PAGED_OUT);
    attention.operands[BERTH_PAGED_SINKS] =
        op_case.AddParameter(MakeTensor(BERTH_TYPE_F32, {out.dimensions[1] * out.dimensions[2]}));
  }
  return op_case;
}

void Redraw(OpCase& op_case) {
  // Results go last, since one may also be a later command's values.
  for (const berth_role role : {BERTH_ROLE_VALUES, BERTH_ROLE_RESULT}) {
    for (const Command& command : op_case.commands()) {
      for (size_t i = 0; i < command.operands.size(); ++i) {
        if (command.has(i) && berth_find_op(command.op)->operands[i].role == role) {
          op_case.Fill(command.operands[i], role);
        }
      }
    }
  }
  if (IsStateOp(op_case.commands()[0].op)) return DrawStateInputs(op_case);
  for (const Command& command : op_case.commands()) {
    if (IsGeneralOp(command.op)) {
      DrawGeneralInputs(op_case, command, /*parameters=*/false);
    } else {
      DrawIndices(op_case, command);
    }
  }
}

bool HasIndependentRows(uint32_t op) {
  return !IsGeneralOp(op) && op != BERTH_OP_ATTENTION && op != BERTH_OP_POOL &&
         op != BERTH_OP_ALL_TO_ALL;
}

OpCase RowsCase(uint32_t op, uint32_t type) {
  const Letters letters = {{'r', kManyRows}, {'n', 45}, {'k', 300}, {'d', 80}, {'l', 1},
                           {'t', kManyRows}, {'g', 2},  {'m', 3},   {'s', 64}, {'p', 2},
                           {'c', 3},         {'e', 4},  {'w', 3}};
  OpCase op_case = CaseOf(op, type, letters, /*seed=*/op);
  if (IsStateOp(op)) ScanInOneSlot(op_case);
  for (float& value : op_case.workspace()) {
    if (std::isnormal(value)) value = std::sin(value * 1000);
  }
  if (IsExpertOp(op)) DrawChoices(op_case, op_case.commands()[0]);
  return op_case;
}

std::vector<Command> RowByRow(const std::vector<Command>& commands) {
  std::vector<Command> rows;
  for (size_t row = 0; row < kManyRows; ++row) {
    for (const Command& command : commands) rows.push_back(OneRow(command, row));
  }
  return rows;
}

}  // namespace berth
