#include "kernels/state_case.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "kernels/random_case.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

bool IsRecurrent(uint32_t op) {
  return op == BERTH_OP_CAUSAL_CONVOLUTION || op == BERTH_OP_DELTA_RULE ||
         op == BERTH_OP_POOL_BLOCKS;
}

void AddRecurrent(OpCase& op_case, uint32_t op, Letters letters, uint32_t seed) {
  const uint32_t flag = seed / 2 % 2;
  letters['h'] = letters['g'] * std::min(letters['m'], 2U);
  letters['k'] = std::min(letters['k'], 40U);
  letters['n'] = letters['d'] * (1 + flag);
  for (int turn = 0; turn < 2; ++turn) {
    Command& command = op_case.Add(op, letters, BERTH_TYPE_F32);
    if (op == BERTH_OP_POOL_BLOCKS) command.attributes[0] = flag;
    if (op != BERTH_OP_DELTA_RULE) continue;
    command.attributes[BERTH_KEY_HEADS] = letters['g'];
    command.attributes[BERTH_CYCLIC] = flag;
  }
}

// Returns the new command.
Command AddStore(OpCase& op_case, uint32_t type, const Letters& letters, double block_length) {
  Command& store = op_case.Add(BERTH_OP_STORE_ENTRIES, letters, type);
  store.attributes[0] = block_length;
  store.operands[BERTH_STATE_POSITIONS] = op_case.commands()[0].operands[BERTH_STATE_POSITIONS];
  return store;
}

void AddEntries(OpCase& op_case, uint32_t op, uint32_t type, Letters letters, uint32_t seed) {
  letters['h'] = letters['g'] * letters['m'];
  letters['e'] = std::min(letters['e'], letters['d']);
  letters['s'] = letters['u'] = std::max(letters['s'], 16U);
  letters['p'] = letters['q'] = DivideRoundingUp(letters['t'], letters['s']) + 1;
  const double block_length = std::array{1, 2, 4}[seed % 3];
  const bool selects = op == BERTH_OP_SELECT_ENTRIES;
  const Command first = AddStore(op_case, type, letters, selects ? block_length : 1);
  const bool has_blocks = !selects && seed % 4 != 0;
  const Command last = has_blocks ? AddStore(op_case, type, letters, block_length) : first;
  Command& reader = op_case.Add(selects ? op : uint32_t{BERTH_OP_LATENT_ATTENTION}, letters, type);
  reader.operands[BERTH_STATE_POSITIONS] = last.operands[BERTH_ENTRIES_OUT];
  reader.operands[BERTH_STATE_TABLE] = first.operands[BERTH_STATE_TABLE];
  reader.attributes.back() = block_length;
  if (selects) return;
  reader.attributes[BERTH_SCALE] = seed % 2 == 1 ? 3 : 0.25;
  reader.attributes[BERTH_WINDOW_LENGTH] = std::array{0, 1, 3, 18, 0}[seed % 5];
  reader.operands[BERTH_LATENT_BLOCK_PAGES] = last.operands[BERTH_STATE_TABLE];
  if (!has_blocks)
    reader.operands[BERTH_LATENT_BLOCK_PAGES] = reader.operands[BERTH_LATENT_BLOCKS] = {};
  if (seed % 4 < 2) reader.operands[BERTH_LATENT_SELECTION] = {};
  if (seed % 7 < 3) reader.operands[BERTH_LATENT_SINKS] = {};
}

std::span<int32_t> Indices(OpCase& op_case, const Command& command, size_t operand) {
  return op_case.View<int32_t>(command.operands[operand]);
}

// Each lane goes on from its length, which it adds to. Lanes but the first may end early.
void DrawPositions(OpCase& op_case, const Command& command, std::vector<int32_t>& lengths) {
  const std::span positions = Indices(op_case, command, BERTH_STATE_POSITIONS);
  const size_t rows = positions.size() / lengths.size();
  std::ranges::fill(positions, -1);
  for (size_t lane = 0; lane < lengths.size(); ++lane) {
    const size_t live = lane == 0 ? rows : op_case.random()() % (rows + 1);
    for (int32_t& position : positions.subspan(lane * rows, live)) position = lengths[lane]++;
  }
}

// A lane starts with no source, and goes on in another slot or in the same one. The third lane has
// no destination, and so is masked.
void DrawSlots(OpCase& op_case, std::span<const int32_t> unused) {
  const std::span first = Indices(op_case, op_case.commands()[0], BERTH_STATE_TABLE);
  const std::span second = Indices(op_case, op_case.commands()[1], BERTH_STATE_TABLE);
  for (size_t at = 0; at < first.size(); at += 2) {
    first[at] = op_case.random()() % 2 == 0 ? -1 : int32_t{kCasePageCount};
    first[at + 1] = second[at] = unused[at];
    second[at + 1] = at == 4 ? INT32_MAX : unused[at + op_case.random()() % 2];
  }
}

}  // namespace

void AddStateCommands(OpCase& op_case, uint32_t op, uint32_t type, Letters letters, uint32_t seed) {
  IsRecurrent(op) ? AddRecurrent(op_case, op, std::move(letters), seed)
                  : AddEntries(op_case, op, type, std::move(letters), seed);
}

void DrawStateInputs(OpCase& op_case) {
  std::mt19937& random = op_case.random();
  std::vector<int32_t> pages(kCasePageCount);
  std::iota(pages.begin(), pages.end(), 0);
  std::ranges::shuffle(pages, random);
  const Command& first = op_case.commands()[0];
  std::vector<int32_t> lengths(first.dimension(BERTH_STATE_POSITIONS, 0));
  DrawPositions(op_case, first, lengths);
  if (IsRecurrent(first.op)) {
    DrawPositions(op_case, op_case.commands()[1], lengths);
    return DrawSlots(op_case, pages);
  }
  for (const Command& command : op_case.commands()) {
    if (command.op == BERTH_OP_STORE_ENTRIES) {
      const std::span table = Indices(op_case, command, BERTH_STATE_TABLE);
      std::copy(pages.end() - std::ssize(table), pages.end(), table.begin());
      pages.resize(pages.size() - table.size());
      // The third lane's first page does not exist.
      if (lengths.size() > 2)
        table[2 * table.size() / lengths.size()] = random() % 2 == 0 ? -1 : int32_t{kCasePageCount};
    } else if (command.op == BERTH_OP_LATENT_ATTENTION && command.has(BERTH_LATENT_SELECTION)) {
      for (float& number : op_case.View<float>(command.operands[BERTH_LATENT_SELECTION]))
        number = static_cast<float>(random() % (lengths[0] / 2 + 3)) - 1;
    }
  }
}

void ScanInOneSlot(OpCase& op_case) {
  std::vector<Command>& commands = op_case.commands();
  if (!IsRecurrent(commands[0].op)) return;
  commands.pop_back();
  std::ranges::fill(Indices(op_case, commands[0], BERTH_STATE_TABLE), 1);
}

}  // namespace berth
