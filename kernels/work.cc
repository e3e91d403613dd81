#include "kernels/work.h"

#include <algorithm>
#include <bitset>
#include <utility>

#include "kernels/state_tables.h"
#include "kernels/strided_view.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

double Real(uint64_t count) { return static_cast<double>(count); }

// Each row reads the positions that it sees, and a lane's rows share what is read.
Work PagedAttentionWork(const Command& command, const Regions& regions,
                        const PageCounts& kv_page_counts) {
  const PageTable table(command, regions, kv_page_counts);
  const berth_tensor& page = command.tensor(BERTH_PAGED_KV);
  const berth_tensor& queries = command.tensor(BERTH_PAGED_QUERIES);
  Work work;
  size_t earliest = SIZE_MAX;
  size_t longest = 0;
  for (size_t row = 0, rows = regions.LiveRows(command); row < rows; ++row) {
    const size_t length = table.Length(row);
    const size_t start = WindowStart(length, command.attributes[BERTH_WINDOW_LENGTH]);
    work.operations += 4 * Real((length - start) * ElementCount(queries) / queries.dimensions[0]);
    if (length > 0) earliest = std::min(earliest, start);
    longest = std::max(longest, length);
    if (row + 1 < rows && (row + 1) % table.rows_per_lane() != 0) continue;
    const size_t read = longest - std::min(longest, earliest);
    work.bytes += 2 * Real(read * TensorBytes(page) / page.dimensions[0]);
    earliest = SIZE_MAX;
    longest = 0;
  }
  return work;
}

// What an op does with its operands in BERTH_SPACE_STATE.
Work StateWork(const Command& command, const Regions& regions, const PageCounts& counts) {
  const berth_tensor& state = command.tensor(BERTH_STATE);
  const size_t lane_rows = command.dimension(BERTH_STATE_POSITIONS, 1);
  const auto* positions = regions.Find<const int32_t>(command.operands[BERTH_STATE_POSITIONS]);
  const double query_size = Real(command.dimension(BERTH_STATE_X, 1) * RowLength(state));
  Work work;
  double lane_bytes = 0;  // A lane's rows share what is read.
  for (size_t row = 0; row < command.dimension(BERTH_STATE_X, 0); ++row) {
    if (row % lane_rows == 0) work.bytes += std::exchange(lane_bytes, 0);
    if (positions[row] < 0 || command.op == BERTH_OP_STORE_ENTRIES) continue;
    size_t entries = 0;
    if (command.op == BERTH_OP_LATENT_ATTENTION) {
      entries = LatentEntries(command, regions, counts).Count(row);
      work.operations += 4 * Real(entries) * query_size;
    } else if (command.op == BERTH_OP_SELECT_ENTRIES) {
      entries = EntryTable(command, regions, counts, BERTH_STATE_TABLE, command.attributes[0])
                    .Visible(row);
      work.operations += 2 * Real(entries) * query_size;
    } else {
      entries = 2 * RowCount(state);  // One slot is read, and another is written.
      work.operations += (command.op == BERTH_OP_DELTA_RULE ? 7 : 2) * Real(ElementCount(state));
    }
    lane_bytes = std::max(lane_bytes, Real(entries * RowBytes(state)));
  }
  work.bytes += lane_bytes;
  return work;
}

// How many choices are computed, and with how many matrices.
std::pair<size_t, size_t> ExpertUse(const Command& command, const Regions& regions) {
  const SlotTable table(command, regions);
  std::bitset<1 << 16> slots;  // Beyond so many, some count as one.
  size_t pairs = 0;
  for (size_t pair = 0; pair < table.pairs(); ++pair) {
    if (table.SlotOf(pair) >= SlotTable::kAbsent) continue;
    slots.set(table.SlotOf(pair) % slots.size());
    ++pairs;
  }
  return {pairs, slots.count()};
}

// How many products each element of a general op's result sums. The others' time is their bytes'.
double ProductsPerResult(const Command& command) {
  if (command.op == BERTH_OP_CONVOLUTION)
    return Real(command.dimension(BERTH_CONVOLUTION_WEIGHT, 1));
  if (command.op == BERTH_OP_BATCH_MATMUL) return Real(command.dimension(BERTH_BATCH_A, 2));
  if (command.op != BERTH_OP_DENSE_ATTENTION) return 0;
  return Real(command.dimension(BERTH_DENSE_KEYS, 1)) *
         (1 + Real(command.dimension(BERTH_DENSE_KEYS, 3)) /
                  Real(command.dimension(BERTH_DENSE_VALUES, 3)));
}

Work GeneralWork(const Command& command) {
  const uint64_t results = ElementCount(command.tensor(ResultIndex(command.op)));
  Work work = {.operations = 2 * Real(results) * ProductsPerResult(command)};
  // These two touch only the elements that they move.
  if (command.op == BERTH_OP_COPY)
    return {.bytes = 2 * sizeof(float) * Real(StridedView::Of(command, BERTH_UNARY_X).size())};
  if (command.op == BERTH_OP_TAKE) return {.bytes = 2 * sizeof(float) * Real(results)};
  for (size_t i = 0; i < command.operands.size(); ++i) {
    if (command.has(i)) work.bytes += Real(TensorBytes(command.tensor(i)));
  }
  return work;
}

}  // namespace

void AssumeIndices(const Command& command, const Regions& regions) {
  if (const berth_operand& count = command.operands[BERTH_ROW_COUNT];
      count.space == BERTH_SPACE_WORKSPACE)
    *regions.Find<int32_t>(count) = INT32_MAX;
  if (command.op != BERTH_OP_STORE_ENTRIES) return;
  std::copy_n(regions.Find<const int32_t>(command.operands[BERTH_STATE_POSITIONS]),
              command.dimension(BERTH_STATE_X, 0),
              regions.Find<int32_t>(command.operands[BERTH_ENTRIES_OUT]));
}

Work WorkOf(const Command& command, const Regions& regions, const PageCounts& kv_page_counts) {
  if (!HasRowCount(command.op) && !UsesKv(command.op)) return GeneralWork(command);
  const berth_op_signature& op = *berth_find_op(command.op);
  const berth_tensor& result = command.tensor(ResultIndex(command.op));
  const double rows = Real(regions.LiveRows(command));
  const double live = rows / result.dimensions[0];
  if (command.op == BERTH_OP_GATHER) return {.bytes = 2 * live * Real(TensorBytes(result))};
  Work work;
  if (command.op == BERTH_OP_PAGED_ATTENTION)
    work = PagedAttentionWork(command, regions, kv_page_counts);
  if (!HasRowCount(command.op)) work = StateWork(command, regions, kv_page_counts);
  if (command.op == BERTH_OP_ATTENTION) {
    work.operations =
        4 * live * Real(ElementCount(result) * command.dimension(BERTH_ATTENTION_MASK, 1));
  }
  for (size_t i = 0; i < command.operands.size() && rows > 0; ++i) {
    const berth_role role = op.operands[i].role;
    if (!command.has(i) || IsKv(command.operands[i])) continue;
    const berth_tensor& tensor = command.tensor(i);
    if (role != BERTH_ROLE_WEIGHTS) {
      work.bytes += (role == BERTH_ROLE_VECTOR ? 1 : live) * Real(TensorBytes(tensor));
    } else if (command.op == BERTH_OP_EMBED) {
      work.bytes += rows * Real(RowBytes(tensor));
    } else if (IsExpertOp(command.op)) {
      const auto [pairs, slots] = ExpertUse(command, regions);
      work.bytes += Real(slots * TensorBytes(MatrixOf(tensor)));
      work.operations += 2 * Real(pairs * ElementCount(MatrixOf(tensor)));
    } else {
      work.bytes += Real(TensorBytes(tensor));
      work.operations += 2 * rows * Real(ElementCount(tensor));
    }
  }
  return work;
}

}  // namespace berth
