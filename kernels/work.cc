#include "kernels/work.h"

#include <algorithm>
#include <bitset>
#include <utility>

#include "kernels/strided_view.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

double Real(uint64_t count) { return static_cast<double>(count); }

// Each row reads all positions up to its own, and a lane's rows share what is read.
Work PagedAttentionWork(const Command& command, const Regions& regions, size_t kv_page_count) {
  const PageTable table(command, regions, kv_page_count);
  const berth_tensor& page = command.tensor(BERTH_PAGED_KV);
  const berth_tensor& queries = command.tensor(BERTH_PAGED_QUERIES);
  Work work;
  size_t longest = 0;
  for (size_t row = 0, rows = regions.LiveRows(command); row < rows; ++row) {
    const size_t length = table.Length(row);
    work.operations += 4 * Real(length * ElementCount(queries) / queries.dimensions[0]);
    longest = std::max(longest, length);
    if (row + 1 < rows && (row + 1) % table.rows_per_lane() != 0) continue;
    work.bytes += 2 * Real(std::exchange(longest, 0) * TensorBytes(page) / page.dimensions[0]);
  }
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

Work WorkOf(const Command& command, const Regions& regions, size_t kv_page_count) {
  if (command.op > BERTH_LAST_ORIGINAL_OP) return GeneralWork(command);
  const berth_op_signature& op = *berth_find_op(command.op);
  const berth_tensor& result = command.tensor(ResultIndex(command.op));
  const double rows = Real(regions.LiveRows(command));
  const double live = rows / result.dimensions[0];
  if (command.op == BERTH_OP_GATHER) return {.bytes = 2 * live * Real(TensorBytes(result))};
  Work work;
  if (command.op == BERTH_OP_PAGED_ATTENTION)
    work = PagedAttentionWork(command, regions, kv_page_count);
  if (command.op == BERTH_OP_ATTENTION) {
    work.operations =
        4 * live * Real(ElementCount(result) * command.dimension(BERTH_ATTENTION_MASK, 1));
  }
  for (size_t i = 0; i < command.operands.size() && rows > 0; ++i) {
    const berth_role role = op.operands[i].role;
    if (!command.has(i) || role == BERTH_ROLE_KV) continue;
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
