#include "kernels/shapes.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "base/arithmetic.h"
#include "base/status.h"
#include "kernels/strided_view.h"
#include "kernels/tensor.h"
#include "kernels/window.h"

namespace berth {
namespace {

// What an op's letters cannot say. It binds the letters that follow from its attributes, and may
// change the results' type.
struct Inference {
  const Command& command;
  ShapeLetters& letters;
  uint32_t result_type = BERTH_TYPE_F32;
};

absl::Status KeepType(Inference& op) {
  op.result_type = op.command.tensor(BERTH_UNARY_X).type;
  return absl::OkStatus();
}

absl::Status InferElementwise(Inference& op) {
  const Command& command = op.command;
  const auto id = static_cast<uint32_t>(command.attributes[BERTH_FUNCTION]);
  const berth_function_signature& function = *berth_find_function(id);
  const uint32_t type = command.tensor(function.arity).type;
  for (uint32_t i = BERTH_ELEMENTWISE_A; i <= BERTH_ELEMENTWISE_C; ++i) {
    if (command.has(i) != (i <= function.arity) || (!command.has(i) && !command.lists[i].empty()))
      return Invalid(function.name, " takes ", function.arity, " operands");
    if (!command.has(i)) continue;
    const bool is_condition = id == BERTH_FUNCTION_SELECT && i == BERTH_ELEMENTWISE_A;
    if (command.tensor(i).type != (is_condition ? uint32_t{BERTH_TYPE_I32} : type) ||
        (function.types & BERTH_TYPE_BIT(type)) == 0)
      return Invalid(function.name, " cannot take ", Describe(command.tensor(i)));
    BERTH_RETURN_IF_ERROR(StridedView::Check(command, i));
  }
  op.result_type = function.compares ? uint32_t{BERTH_TYPE_I32} : type;
  if (std::cmp_equal(StridedView::Of(command, BERTH_ELEMENTWISE_A).size(),
                     ElementCount(command.tensor(BERTH_ELEMENTWISE_OUT))))
    return absl::OkStatus();
  return Invalid("out does not have as many elements as the shape");
}

absl::Status InferCopy(Inference& op) {
  BERTH_RETURN_IF_ERROR(StridedView::Check(op.command, BERTH_UNARY_X));
  BERTH_RETURN_IF_ERROR(StridedView::Check(op.command, BERTH_UNARY_OUT));
  if (StridedView::Of(op.command, BERTH_UNARY_OUT).may_repeat())
    return Invalid("out_strides would write an element twice");
  return KeepType(op);
}

absl::Status InferCast(Inference& op) {
  const berth_tensor& out = op.command.tensor(BERTH_UNARY_OUT);
  op.result_type = out.type;
  if (ElementCount(out) == ElementCount(op.command.tensor(BERTH_UNARY_X))) return absl::OkStatus();
  return Invalid("x and out differ in their number of elements");
}

absl::Status InferTopK(Inference& op) {
  if (op.command.dimension(BERTH_TOP_VALUES, 1) > op.letters.Evaluate("n"))
    return Invalid("it cannot keep more elements than there are");
  return KeepType(op);
}

absl::Status InferBatchMatmul(Inference& op) {
  const Command& command = op.command;
  const bool is_transposed = command.attributes[0] != 0;
  op.letters.Bind(
      "l", std::max(command.dimension(BERTH_BATCH_A, 0), command.dimension(BERTH_BATCH_B, 0)));
  op.letters.Bind("n", op.letters.Evaluate(is_transposed ? "p" : "q"));
  if (op.letters.Evaluate(is_transposed ? "q" : "p") == op.letters.Evaluate("k"))
    return absl::OkStatus();
  return Invalid(Describe(command.tensor(BERTH_BATCH_A)), " cannot be multiplied by ",
                 Describe(command.tensor(BERTH_BATCH_B)));
}

absl::Status InferWindow(Inference& op) {
  for (size_t axis = 0; const WindowAxis& window : WindowOf(op.command)) {
    if (!window.is_within_limits() || window.outputs() < 1 || window.outputs() > kMaxDimension)
      return Invalid("its window does not fit ", Describe(op.command.tensor(BERTH_UNARY_X)));
    op.letters.Bind(axis++ == 0 ? "y" : "z", window.outputs());
  }
  return absl::OkStatus();
}

absl::Status InferConvolution(Inference& op) {
  const Command& command = op.command;
  BERTH_RETURN_IF_ERROR(InferWindow(op));
  if (command.attributes[BERTH_FUNCTION] >= double{BERTH_FUNCTION_ADD})
    return Invalid("its function must take one operand");
  const bool is_quantized = command.tensor(BERTH_CONVOLUTION_WEIGHT).type == BERTH_TYPE_I8;
  if (command.has(BERTH_CONVOLUTION_SCALES) != is_quantized ||
      command.has(BERTH_CONVOLUTION_QUANTIZATION) != is_quantized)
    return Invalid("an i8 weight, and no other, has scales and quantization");
  if (is_quantized && op.letters.Evaluate("k") > kMaxExactProducts)
    return Invalid("an i8 weight can have rows of at most ", kMaxExactProducts, " elements");
  const auto groups = static_cast<uint64_t>(command.attributes[BERTH_GROUPS]);
  const uint64_t channels = op.letters.Evaluate("c");
  const auto [rows, columns] = WindowOf(command);
  if (groups > 0 && channels % groups == 0 && op.letters.Evaluate("n") % groups == 0 &&
      SaturatingMultiply(rows.window * columns.window, channels / groups) ==
          op.letters.Evaluate("k"))
    return absl::OkStatus();
  return Invalid(Describe(command.tensor(BERTH_CONVOLUTION_WEIGHT)), " is not a weight for ",
                 groups, " groups of ", channels, " channels in this window");
}

absl::Status Require(bool holds, std::string_view otherwise) {
  return holds ? absl::OkStatus() : Invalid(otherwise);
}

absl::Status InferRotateHeads(Inference& op) {
  const uint64_t rotated = op.letters.Evaluate("q");
  const auto first = static_cast<uint64_t>(op.command.attributes[BERTH_FIRST_ROTATED]);
  return Require(rotated % 2 == 0 && first + rotated <= op.letters.Evaluate("d"),
                 "it must rotate an even number of elements, all within a head");
}

absl::Status InferSinkhorn(Inference& op) {
  if (op.letters.Evaluate("c") <= kMaxSinkhornSize &&
      op.command.attributes[1] <= kMaxSinkhornRounds)
    return absl::OkStatus();
  return Invalid("it takes at most ", kMaxSinkhornSize, " rows and ", kMaxSinkhornRounds,
                 " rounds");
}

absl::Status InferAllToAll(Inference& op) {
  return Require(static_cast<uint64_t>(op.command.attributes[0]) < op.letters.Evaluate("c"),
                 "x has no such piece");
}

absl::Status InferEntries(Inference& op) {
  return Require(op.command.attributes.back() > 0, "its block_length must be at least 1");
}

absl::Status InferLatentAttention(Inference& op) {
  const Command& command = op.command;
  const bool has_blocks = command.has(BERTH_LATENT_BLOCKS);
  BERTH_RETURN_IF_ERROR(Require(command.has(BERTH_LATENT_BLOCK_PAGES) == has_blocks &&
                                    (has_blocks || !command.has(BERTH_LATENT_SELECTION)),
                                "blocks and block_pages go together, and a selection needs them"));
  BERTH_RETURN_IF_ERROR(Require(command.dimension(BERTH_LATENT_OUT, 2) <= op.letters.Evaluate("d"),
                                "a value cannot be longer than its entry"));
  return InferEntries(op);
}

absl::Status InferCausalConvolution(Inference& op) {
  if (op.letters.Evaluate("w") <= kMaxCausalHistory) return absl::OkStatus();
  return Invalid("it can have at most ", kMaxCausalHistory + 1, " taps");
}

absl::Status InferDeltaRule(Inference& op) {
  const auto key_heads = static_cast<uint32_t>(op.command.attributes[BERTH_KEY_HEADS]);
  op.letters.Bind("g", key_heads);
  return Require(key_heads > 0 && op.letters.Evaluate("h") % key_heads == 0,
                 "its key_heads must divide its heads");
}

absl::Status InferPoolBlocks(Inference& op) {
  const uint32_t halves = op.command.attributes[0] != 0 ? 2 : 1;
  op.letters.Bind("d", op.letters.Evaluate("n") / halves);
  return Require(op.letters.Evaluate("n") % halves == 0,
                 "with overlap, it needs an even number of channels");
}

using Rule = std::pair<uint32_t, absl::Status (*)(Inference&)>;
constexpr std::array kRules = {
    Rule{BERTH_OP_ELEMENTWISE, InferElementwise},
    Rule{BERTH_OP_COPY, InferCopy},
    Rule{BERTH_OP_CAST, InferCast},
    Rule{BERTH_OP_TAKE, KeepType},
    Rule{BERTH_OP_REDUCE, KeepType},
    Rule{BERTH_OP_TOP_K, InferTopK},
    Rule{BERTH_OP_BATCH_MATMUL, InferBatchMatmul},
    Rule{BERTH_OP_CONVOLUTION, InferConvolution},
    Rule{BERTH_OP_WINDOW_POOL, InferWindow},
    Rule{BERTH_OP_ROTATE_HEADS, InferRotateHeads},
    Rule{BERTH_OP_SINKHORN, InferSinkhorn},
    Rule{BERTH_OP_ALL_TO_ALL, InferAllToAll},
    Rule{BERTH_OP_STORE_ENTRIES, InferEntries},
    Rule{BERTH_OP_LATENT_ATTENTION, InferLatentAttention},
    Rule{BERTH_OP_SELECT_ENTRIES, InferEntries},
    Rule{BERTH_OP_CAUSAL_CONVOLUTION, InferCausalConvolution},
    Rule{BERTH_OP_DELTA_RULE, InferDeltaRule},
    Rule{BERTH_OP_POOL_BLOCKS, InferPoolBlocks},
};

bool HasAnyShape(const berth_operand_signature& operand) { return operand.shape[0] == '*'; }

absl::Status Mismatch(const berth_operand_signature& operand, const berth_tensor& tensor) {
  return Invalid("operand ", operand.name, " is ", Describe(tensor), ", which is not [",
                 operand.shape, "] given the other operands");
}

absl::Status BindLetters(const Command& command, bool of_results, ShapeLetters& letters) {
  for (size_t i = 0;
       const berth_operand_signature& operand : OperandsOf(*berth_find_op(command.op))) {
    const berth_operand& given = command.operands[i++];
    if (given.space == BERTH_SPACE_NONE || HasAnyShape(operand) ||
        (operand.role == BERTH_ROLE_RESULT) != of_results)
      continue;
    size_t rank = 0;
    for (const std::string_view expression : absl::StrSplit(operand.shape, ','))
      letters.Bind(expression, given.tensor.dimensions[rank++]);
    if (rank != given.tensor.rank) return Mismatch(operand, given.tensor);
  }
  return absl::OkStatus();
}

// Returns the type of the results that may have several.
absl::StatusOr<uint32_t> Infer(const Command& command, ShapeLetters& letters) {
  BERTH_RETURN_IF_ERROR(BindLetters(command, /*of_results=*/false, letters));
  Inference inference = {command, letters};
  const auto* rule = std::ranges::find(kRules, command.op, &Rule::first);
  if (rule != kRules.end()) BERTH_RETURN_IF_ERROR(rule->second(inference));
  return inference.result_type;
}

uint32_t TypeOfResult(const berth_operand_signature& result, uint32_t inferred) {
  return result.types == BERTH_TYPE_BIT(BERTH_TYPE_I32) ? uint32_t{BERTH_TYPE_I32} : inferred;
}

}  // namespace

void ShapeLetters::Bind(std::string_view expression, uint32_t dimension) {
  if (expression.size() != 1 || !absl::ascii_islower(expression[0])) return;
  if (uint32_t& value = values_[expression[0] - 'a']; value == 0) value = dimension;
}

uint64_t ShapeLetters::Evaluate(std::string_view expression) const {
  uint64_t sum = 0;
  uint64_t product = 1;
  for (const char symbol : expression) {
    if (symbol == '+') {
      sum = SaturatingAdd(sum, std::exchange(product, 1));
    } else if (symbol != '1') {
      product = SaturatingMultiply(product, values_[absl::ascii_tolower(symbol) - 'a']);
    }
  }
  return SaturatingAdd(sum, product);
}

absl::Status InferResults(Command& command, ShapeLetters open) {
  BERTH_ASSIGN_OR_RETURN(const uint32_t type, Infer(command, open));
  for (size_t i = 0;
       const berth_operand_signature& operand : OperandsOf(*berth_find_op(command.op))) {
    berth_tensor& result = command.operands[i++].tensor;
    if (operand.role != BERTH_ROLE_RESULT || HasAnyShape(operand)) continue;
    result = {.type = TypeOfResult(operand, type)};
    for (const std::string_view expression : absl::StrSplit(operand.shape, ','))
      result.dimensions[result.rank++] = std::min<uint64_t>(open.Evaluate(expression), UINT32_MAX);
  }
  return absl::OkStatus();
}

absl::Status CheckShapes(const Command& command) {
  for (const berth_operand& operand : command.operands) {
    if (!HasRowCount(command.op) && ElementCount(operand.tensor) > kMaxArrayElements)
      return Invalid(Describe(operand.tensor), " has more than ", kMaxArrayElements, " elements");
  }
  ShapeLetters letters;
  BERTH_ASSIGN_OR_RETURN(const uint32_t type, Infer(command, letters));
  BERTH_RETURN_IF_ERROR(BindLetters(command, /*of_results=*/true, letters));
  for (size_t i = 0;
       const berth_operand_signature& operand : OperandsOf(*berth_find_op(command.op))) {
    const berth_operand& given = command.operands[i++];
    if (given.space == BERTH_SPACE_NONE) continue;
    if (operand.role == BERTH_ROLE_RESULT && given.tensor.type != TypeOfResult(operand, type))
      return Invalid("operand ", operand.name, " cannot be ", Describe(given.tensor),
                     " given the other operands");
    if (HasAnyShape(operand)) continue;
    for (size_t axis = 0; const std::string_view expression : absl::StrSplit(operand.shape, ',')) {
      const uint32_t dimension = given.tensor.dimensions[axis++];
      const bool broadcasts = absl::ascii_isupper(expression[0]) && dimension == 1;
      if (!broadcasts && letters.Evaluate(expression) != dimension)
        return Mismatch(operand, given.tensor);
    }
  }
  return absl::OkStatus();
}

}  // namespace berth
