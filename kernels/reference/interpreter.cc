#include "kernels/reference/interpreter.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <numeric>

#include "base/status.h"
#include "kernels/encoding.h"
#include "kernels/reference/arithmetic.h"
#include "kernels/reference/general_ops.h"
#include "kernels/reference/state_ops.h"
#include "kernels/tensor.h"

namespace berth::reference {

// The run of one command. A parameter that cannot be read counts as zeros, and
// the failure is reported at the end.
class Interpreter::Step {
 public:
  Step(Interpreter& chip, const Command& command, const Regions& regions)
      : chip_(chip), command_(command), regions_(regions), rows_(regions.LiveRows(command)) {}

  absl::Status Run() && {
    using Kernel = std::pair<uint32_t, void (Step::*)()>;
    static constexpr std::array kKernels = {
        Kernel{BERTH_OP_EMBED, &Step::Embed},
        Kernel{BERTH_OP_GATHER, &Step::Gather},
        Kernel{BERTH_OP_RMS_NORM, &Step::Norm},
        Kernel{BERTH_OP_LAYER_NORM, &Step::Norm},
        Kernel{BERTH_OP_MATMUL, &Step::Matmul},
        Kernel{BERTH_OP_GATED_MATMUL, &Step::GatedMatmul},
        Kernel{BERTH_OP_STORE_KV, &Step::StoreKv},
        Kernel{BERTH_OP_PAGED_ATTENTION, &Step::PagedAttention},
        Kernel{BERTH_OP_ALL_REDUCE_NORM, &Step::AllReduceNorm},
        Kernel{BERTH_OP_ATTENTION, &Step::Attention},
        Kernel{BERTH_OP_POOL, &Step::Pool},
        Kernel{BERTH_OP_CONCAT, &Step::Concat},
        Kernel{BERTH_OP_ROUTE, &Step::Route},
        Kernel{BERTH_OP_EXPERT_GATED_MATMUL, &Step::Experts},
        Kernel{BERTH_OP_EXPERT_MATMUL, &Step::Experts},
        Kernel{BERTH_OP_MIX, &Step::Mix},
        Kernel{BERTH_OP_ELEMENTWISE, &Step::General<Elementwise>},
        Kernel{BERTH_OP_COPY, &Step::General<Copy>},
        Kernel{BERTH_OP_CAST, &Step::General<Cast>},
        Kernel{BERTH_OP_TAKE, &Step::General<Take>},
        Kernel{BERTH_OP_REDUCE, &Step::General<Reduce>},
        Kernel{BERTH_OP_SOFTMAX, &Step::General<Softmax>},
        Kernel{BERTH_OP_TOP_K, &Step::General<TopK>},
        Kernel{BERTH_OP_RESIZE, &Step::General<Resize>},
        Kernel{BERTH_OP_BATCH_MATMUL, &Step::General<BatchMatmul>},
        Kernel{BERTH_OP_CONVOLUTION, &Step::General<Convolution>},
        Kernel{BERTH_OP_WINDOW_POOL, &Step::General<WindowPool>},
        Kernel{BERTH_OP_DENSE_ATTENTION, &Step::General<DenseAttention>},
        Kernel{BERTH_OP_GROUPED_MATMUL, &Step::GroupedMatmul},
        Kernel{BERTH_OP_ROTATE_HEADS, &Step::RotateHeads},
        Kernel{BERTH_OP_SINKHORN, &Step::Sinkhorn},
        Kernel{BERTH_OP_ALL_TO_ALL, &Step::AllToAll},
        Kernel{BERTH_OP_STORE_ENTRIES, &Step::WithState<StoreEntries>},
        Kernel{BERTH_OP_LATENT_ATTENTION, &Step::WithState<LatentAttention>},
        Kernel{BERTH_OP_SELECT_ENTRIES, &Step::WithState<SelectEntries>},
        Kernel{BERTH_OP_CAUSAL_CONVOLUTION, &Step::WithState<CausalConvolution>},
        Kernel{BERTH_OP_DELTA_RULE, &Step::WithState<DeltaRule>},
        Kernel{BERTH_OP_POOL_BLOCKS, &Step::WithState<PoolBlocks>},
    };
    const auto* kernel = std::ranges::find(kKernels, command_.op, &Kernel::first);
    if (kernel == kKernels.end())
      return Unimplemented("op ", command_.op, " has no reference kernel");
    (this->*kernel->second)();
    return status_;
  }

 private:
  template <void (*kKernel)(const Arrays&)>
  void General() {
    kKernel(ReadArrays());
  }

  template <void (*kKernel)(const Arrays&, const State&)>
  void WithState() {
    // A page that was never written holds zeros.
    const auto page = [&](size_t operand, size_t index) {
      std::vector<float>& values = chip_.state_[{command_.operands[operand].location, index}];
      values.resize(ElementCount(command_.tensor(operand)));
      return std::span(values);
    };
    kKernel(ReadArrays(), {regions_, chip_.kv_page_count_, page});
  }

  // Reads the command's parameters whole, so that a kernel sees only arrays.
  Arrays ReadArrays() {
    Arrays arrays = {.command = command_};
    for (size_t i = 0; i < command_.operands.size(); ++i) {
      const berth_operand& operand = command_.operands[i];
      if (IsKv(operand)) continue;
      if (operand.space != BERTH_SPACE_PARAMETER && operand.space != BERTH_SPACE_CONSTANT) {
        arrays.data[i] = regions_.Find<std::byte>(operand);
        continue;
      }
      parameters_[i].resize(TensorBytes(operand.tensor));
      status_.Update(chip_.read_parameter_(operand.location, 0, parameters_[i]));
      arrays.data[i] = parameters_[i].data();
    }
    return arrays;
  }

  void Embed() {
    for (size_t row = 0; row < rows_; ++row) {
      const std::span<float> out = Values(BERTH_EMBED_OUT, row);
      std::ranges::fill(out, 0);
      const size_t size = command_.dimension(BERTH_EMBED_TABLE, 0);
      const size_t id = command_.has(BERTH_EMBED_IDS) ? Index(BERTH_EMBED_IDS, row) : row % size;
      if (id < size) std::ranges::copy(Parameter(BERTH_EMBED_TABLE, id), out.begin());
      const Row addend = Values(BERTH_EMBED_ADDEND, row);
      for (size_t i = 0; i < addend.size(); ++i) out[i] += addend[i];
    }
  }

  void Gather() {
    for (size_t row = 0; row < rows_; ++row) {
      const std::span<float> out = Values(BERTH_GATHER_OUT, row);
      std::ranges::fill(out, 0);
      if (const size_t id = Index(BERTH_GATHER_IDS, row);
          id < command_.dimension(BERTH_GATHER_X, 0)) {
        std::ranges::copy(Values(BERTH_GATHER_X, id), out.begin());
      }
    }
  }

  void Norm() {
    const std::vector<float> weight = Parameter(BERTH_NORM_WEIGHT);
    const std::vector<float> bias = Parameter(BERTH_NORM_BIAS);
    for (size_t row = 0; row < rows_; ++row) {
      std::ranges::copy(Normalize(Values(BERTH_NORM_X, row), weight, bias, command_.attributes[0],
                                  /*centre=*/command_.op == BERTH_OP_LAYER_NORM),
                        Values(BERTH_NORM_OUT, row).begin());
    }
  }

  void Matmul() {
    const std::vector<float> bias = Parameter(BERTH_MATMUL_BIAS);
    for (size_t n = 0; n < command_.dimension(BERTH_MATMUL_WEIGHT, 0); ++n) {
      const std::vector<float> weights = Parameter(BERTH_MATMUL_WEIGHT, n);
      for (size_t row = 0; row < rows_; ++row) {
        const double sum = Dot(Values(BERTH_MATMUL_X, row), weights) + At(bias, n);
        Values(BERTH_MATMUL_OUT, row)[n] = static_cast<float>(
            Activate(Activation(), sum) + At(Values(BERTH_MATMUL_RESIDUAL, row), n));
      }
    }
  }

  void GatedMatmul() {
    const std::vector<float> gate_bias = Parameter(BERTH_GATED_GATE_BIAS);
    const std::vector<float> up_bias = Parameter(BERTH_GATED_UP_BIAS);
    for (size_t n = 0; n < command_.dimension(BERTH_GATED_GATE, 0); ++n) {
      const std::vector<float> gate = Parameter(BERTH_GATED_GATE, n);
      const std::vector<float> up = Parameter(BERTH_GATED_UP, n);
      for (size_t row = 0; row < rows_; ++row) {
        const Row x = Values(BERTH_GATED_X, row);
        Values(BERTH_GATED_OUT, row)[n] =
            static_cast<float>(Activate(Activation(), Dot(x, gate) + At(gate_bias, n)) *
                               (Dot(x, up) + At(up_bias, n)));
      }
    }
  }

  void StoreKv() {
    const PageTable table(command_, regions_, chip_.kv_page_count_);
    const size_t groups = command_.dimension(BERTH_STORE_QUERIES, 1);
    const size_t queries = groups * command_.dimension(BERTH_STORE_QUERIES, 2);
    const std::vector<float> query_norm = Parameter(BERTH_STORE_QUERY_NORM);
    const std::vector<float> key_norm = Parameter(BERTH_STORE_KEY_NORM);
    const uint32_t type = KernelType(command_);

    for (size_t row = 0; row < rows_; ++row) {
      if (table.Length(row) == 0) continue;
      const auto head = [&](size_t index) {
        return Values(BERTH_STORE_QKV, row * (queries + 2 * groups) + index);
      };
      const auto prepare = [&](Row x, Row norm) {
        std::vector<float> result(x.begin(), x.end());
        if (!norm.empty()) result = Normalize(x, norm, {}, command_.attributes[0], false);
        if (command_.has(BERTH_STORE_ROTATION)) Rotate(Values(BERTH_STORE_ROTATION, row), result);
        return result;
      };
      for (size_t i = 0; i < queries; ++i) {
        std::ranges::copy(prepare(head(i), query_norm),
                          Values(BERTH_STORE_QUERIES, row * queries + i).begin());
      }
      for (size_t group = 0; group < groups; ++group) {
        Kv(table, row, table.Length(row) - 1, group) = {
            .key = AsStored(type, prepare(head(queries + group), key_norm)),
            .value = AsStored(type, head(queries + groups + group))};
      }
    }
  }

  void PagedAttention() {
    const PageTable table(command_, regions_, chip_.kv_page_count_);
    const size_t groups = command_.dimension(BERTH_PAGED_QUERIES, 1);
    const size_t members = command_.dimension(BERTH_PAGED_QUERIES, 2);
    const std::vector<float> sinks = Parameter(BERTH_PAGED_SINKS);
    for (size_t row = 0; row < rows_; ++row) {
      for (size_t group = 0; group < groups; ++group) {
        std::vector<Row> keys;
        std::vector<Row> values;
        const size_t end = table.Length(row);
        for (size_t position = WindowStart(end, command_.attributes[BERTH_WINDOW_LENGTH]);
             position < end; ++position) {
          const KvEntry& entry = Kv(table, row, position, group);
          keys.emplace_back(entry.key);
          values.emplace_back(entry.value);
        }
        for (size_t member = 0; member < members; ++member) {
          const size_t head = (row * groups + group) * members + member;
          std::optional<double> sink;
          if (!sinks.empty()) sink = sinks[group * members + member];
          std::ranges::copy(
              Attend(Values(BERTH_PAGED_QUERIES, head), keys, values, command_.attributes[0], sink),
              Values(BERTH_PAGED_OUT, head).begin());
        }
      }
    }
  }

  void AllReduceNorm() {
    const std::vector<float> weight = Parameter(BERTH_REDUCE_WEIGHT);
    const std::vector<float> bias = Parameter(BERTH_REDUCE_BIAS);
    for (size_t row = 0; row < rows_; ++row) {
      const std::span<float> sum = Values(BERTH_REDUCE_SUM, row);
      std::ranges::copy(Values(BERTH_REDUCE_RESIDUAL, row), sum.begin());
      for (const float* part : regions_.parts) {
        for (size_t i = 0; i < sum.size(); ++i) sum[i] += part[row * sum.size() + i];
      }
      std::ranges::copy(
          Normalize(sum, weight, bias, command_.attributes[0], command_.attributes[1] != 0),
          Values(BERTH_REDUCE_OUT, row).begin());
    }
  }

  void Attention() {
    const size_t groups = command_.dimension(BERTH_ATTENTION_OUT, 1);
    const size_t members = command_.dimension(BERTH_ATTENTION_OUT, 2);
    const size_t queries = groups * members;
    const auto head = [&](size_t row, size_t index) {
      return Values(BERTH_ATTENTION_QKV, row * (queries + 2 * groups) + index);
    };
    for (size_t row = 0; row < rows_; ++row) {
      const size_t lane = row / command_.dimension(BERTH_ATTENTION_MASK, 1);
      for (size_t query = 0; query < queries; ++query) {
        std::vector<Row> keys;
        std::vector<Row> values;
        for (const size_t seen : UnmaskedRows(BERTH_ATTENTION_MASK, lane)) {
          keys.emplace_back(head(seen, queries + query / members));
          values.emplace_back(head(seen, queries + groups + query / members));
        }
        std::ranges::copy(Attend(head(row, query), keys, values, command_.attributes[0]),
                          Values(BERTH_ATTENTION_OUT, row * queries + query).begin());
      }
    }
  }

  void Pool() {
    for (size_t lane = 0; lane < rows_; ++lane) {
      std::vector<size_t> rows = UnmaskedRows(BERTH_POOL_MASK, lane);
      if (command_.attributes[0] != 0 && !rows.empty()) rows.erase(rows.begin() + 1, rows.end());
      const std::span<float> out = Values(BERTH_POOL_OUT, lane);
      for (size_t i = 0; i < out.size(); ++i) {
        double mean = 0;
        for (const size_t row : rows) {
          mean += Values(BERTH_POOL_X, row)[i] / static_cast<double>(rows.size());
        }
        out[i] = static_cast<float>(mean);
      }
      const double length = command_.attributes[1] != 0 ? std::sqrt(Dot(out, out)) : 1;
      for (float& value : out) value = static_cast<float>(value / std::max(length, 1e-12));
    }
  }

  void Concat() {
    for (size_t row = 0; row < rows_; ++row) {
      std::ranges::copy(
          Values(BERTH_CONCAT_RIGHT, row),
          std::ranges::copy(Values(BERTH_CONCAT_LEFT, row), Values(BERTH_CONCAT_OUT, row).begin())
              .out);
    }
  }

  void Route() {
    for (size_t row = 0; row < rows_; ++row) {
      const Row scores = Values(BERTH_ROUTE_SCORES, row);
      if (!std::ranges::all_of(scores, [](float score) { return std::isfinite(score); })) {
        std::ranges::fill(Values(BERTH_ROUTE_CHOICES, row), -1);
        std::ranges::fill(Values(BERTH_ROUTE_GATES, row), NAN);
        continue;
      }
      std::vector<size_t> order(scores.size());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, {}, [&](size_t i) { return -scores[i]; });
      const std::span<float> choices = Values(BERTH_ROUTE_CHOICES, row);
      if (command_.attributes[0] != 0) order.resize(std::min(order.size(), choices.size()));
      const auto weight = [&](size_t i) { return std::exp(double{scores[i]} - scores[order[0]]); };
      double total = 0;
      for (const size_t i : order) total += weight(i);
      for (size_t j = 0; j < choices.size(); ++j) {
        const bool exists = j < order.size();
        choices[j] = static_cast<float>(
            exists ? static_cast<double>(order[j]) - command_.attributes[1] : -1);
        Values(BERTH_ROUTE_GATES, row)[j] =
            static_cast<float>(exists ? weight(order[j]) / total : 0);
      }
    }
  }

  void Experts() {
    const bool is_gated = command_.op == BERTH_OP_EXPERT_GATED_MATMUL;
    const SlotTable table(command_, regions_);
    for (size_t pair = 0; pair < table.pairs(); ++pair) {
      const Row x = Values(BERTH_EXPERT_X,
                           is_gated ? pair / command_.dimension(BERTH_EXPERT_CHOICES, 1) : pair);
      const std::span<float> out = Values(command_.operands.size() - 1, pair);
      const size_t slot = table.SlotOf(pair);
      if (slot == SlotTable::kNoExpert) std::ranges::fill(out, table.ResultOfNoExpert(pair));
      for (size_t n = 0; n < out.size() && slot < SlotTable::kAbsent; ++n) {
        const auto times = [&](size_t matrix) {
          return Dot(x, Parameter(matrix, slot * out.size() + n));
        };
        const double sum = times(BERTH_EXPERT_WEIGHT);
        out[n] = static_cast<float>(
            is_gated ? Activate(Activation(), sum) * times(BERTH_EXPERT_GATED_UP) : sum);
      }
    }
  }

  void Mix() {
    const size_t count = command_.dimension(BERTH_MIX_X, 1);
    for (size_t row = 0; row < rows_; ++row) {
      const std::span<float> out = Values(BERTH_MIX_OUT, row);
      const Row gates = Values(BERTH_MIX_GATES, row);
      for (size_t i = 0; i < out.size(); ++i) {
        double sum = At(Values(BERTH_MIX_RESIDUAL, row), i);
        for (size_t j = 0; j < count; ++j)
          sum += (gates.empty() ? 1.0 : gates[j]) * Values(BERTH_MIX_X, row * count + j)[i];
        out[i] = static_cast<float>(sum);
      }
    }
  }

  void GroupedMatmul() {
    const size_t groups = command_.dimension(BERTH_GROUPED_WEIGHT, 0);
    const size_t outputs = command_.dimension(BERTH_GROUPED_WEIGHT, 1);
    for (size_t n = 0; n < groups * outputs; ++n) {
      const std::vector<float> weights = Parameter(BERTH_GROUPED_WEIGHT, n);
      for (size_t row = n / outputs; row < rows_ * groups; row += groups) {
        Values(BERTH_GROUPED_OUT, row)[n % outputs] =
            static_cast<float>(Dot(Values(BERTH_GROUPED_X, row), weights));
      }
    }
  }

  void RotateHeads() {
    const size_t heads = command_.dimension(BERTH_ROTATE_X, 1);
    const std::vector<float> norm = Parameter(BERTH_ROTATE_NORM);
    const bool is_adjacent = command_.attributes[BERTH_ADJACENT] != 0;
    const double sign = command_.attributes[BERTH_INVERSE] != 0 ? -1 : 1;
    for (size_t head = 0; head < rows_ * heads; ++head) {
      const Row x = Values(BERTH_ROTATE_X, head);
      std::vector<float> out(x.begin(), x.end());
      if (!norm.empty()) out = Normalize(x, norm, {}, command_.attributes[BERTH_EPSILON], false);
      const Row rotation = Values(BERTH_ROTATE_ROTATION, head / heads);
      const std::span part =
          std::span(out).subspan(static_cast<size_t>(command_.attributes[BERTH_FIRST_ROTATED]));
      for (size_t i = 0, pairs = rotation.size() / 2; i < pairs; ++i) {
        float& first = part[is_adjacent ? 2 * i : i];
        float& second = part[is_adjacent ? 2 * i + 1 : i + pairs];
        const std::complex turned = std::complex<double>(rotation[i], sign * rotation[i + pairs]) *
                                    std::complex<double>(first, second);
        first = static_cast<float>(turned.real());
        second = static_cast<float>(turned.imag());
      }
      std::ranges::copy(out, Values(BERTH_ROTATE_OUT, head).begin());
    }
  }

  void Sinkhorn() {
    const size_t size = command_.dimension(BERTH_UNARY_X, 1);
    const double epsilon = command_.attributes[0];
    for (size_t row = 0; row < rows_; ++row) {
      std::vector<double> matrix;
      // `along` is the step between a line's elements, and `across` that between lines.
      const auto normalize = [&](size_t along, size_t across, double added) {
        for (size_t line = 0; line < size; ++line) {
          double sum = added;
          for (size_t i = 0; i < size; ++i) sum += matrix[line * across + i * along];
          for (size_t i = 0; i < size; ++i) matrix[line * across + i * along] /= sum;
        }
      };
      for (size_t line = 0; line < size; ++line) {
        const Row x = Values(BERTH_UNARY_X, row * size + line);
        for (const double value : x)
          matrix.push_back(std::isfinite(value) ? std::exp(value - std::ranges::max(x)) : NAN);
      }
      normalize(1, size, 0);
      for (double& value : matrix) value += epsilon;
      for (int round = 0; round <= command_.attributes[1]; ++round) {
        if (round > 0) normalize(1, size, epsilon);
        normalize(size, 1, epsilon);
      }
      std::ranges::copy(matrix, Values(BERTH_UNARY_OUT, row * size).data());
    }
  }

  void AllToAll() {
    const size_t size = ElementCount(command_.tensor(BERTH_UNARY_X)) / rows_;
    const auto piece = static_cast<size_t>(command_.attributes[0]);
    auto* out = regions_.Find<float>(command_.operands[BERTH_UNARY_OUT]);
    for (size_t i = 0; i < rows_ * size; ++i) {
      const size_t chip = i / size;
      out[i] = chip < regions_.parts.size() ? regions_.parts[chip][piece * size + i % size] : 0;
    }
  }

  std::vector<size_t> UnmaskedRows(size_t mask, size_t lane) const {
    const size_t length = command_.dimension(mask, 1);
    std::vector<size_t> rows;
    for (size_t row = lane * length; row < (lane + 1) * length; ++row) {
      if (Index(mask, row) != 0) rows.push_back(row);
    }
    return rows;
  }

  // One row along the operand's last dimension. Empty if the operand is absent.
  std::span<float> Values(size_t operand, size_t row) const {
    if (!command_.has(operand)) return {};
    const size_t length = RowLength(command_.tensor(operand));
    return {regions_.Find<float>(command_.operands[operand]) + row * length, length};
  }

  // A negative index becomes a huge one.
  size_t Index(size_t operand, size_t row) const {
    return regions_.Find<const uint32_t>(command_.operands[operand])[row];
  }

  std::vector<float> Parameter(size_t operand, size_t row = 0) {
    if (!command_.has(operand)) return {};
    const berth_tensor& tensor = command_.tensor(operand);
    std::vector<std::byte> stored(RowBytes(tensor));
    status_.Update(
        chip_.read_parameter_(command_.operands[operand].location, row * stored.size(), stored));
    std::vector<float> values(RowLength(tensor));
    DecodeRow(tensor.type, stored.data(), values);
    return values;
  }

  // A slot that was never written holds zeros.
  KvEntry& Kv(const PageTable& table, size_t row, size_t position, size_t group) {
    const berth_operand& kv = command_.operands[BERTH_PAGED_KV];
    KvEntry& entry =
        chip_.kv_[{kv.location, table.Page(row, position), position % table.page_length(), group}];
    entry.key.resize(RowLength(kv.tensor));
    entry.value.resize(RowLength(kv.tensor));
    return entry;
  }

  uint32_t Activation() const { return static_cast<uint32_t>(command_.attributes[0]); }
  static double At(Row optional, size_t i) { return optional.empty() ? 0 : optional[i]; }

  Interpreter& chip_;
  const Command& command_;
  const Regions& regions_;
  size_t rows_;
  std::array<std::vector<std::byte>, BERTH_MAX_OPERANDS> parameters_;
  absl::Status status_;
};

absl::Status Interpreter::Run(const Command& command, const Regions& regions) {
  return Step(*this, command, regions).Run();
}

}  // namespace berth::reference
