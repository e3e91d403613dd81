/* The few of Berth's ops that the toy chip has, as its instructions. One function both translates a
 * command and says whether it can, so the driver runs all that it accepts (A10). */

#include "toy.h"

static berth_status lacks(berth_error* error, const char* what) {
  return fail(error, BERTH_UNSUPPORTED, "the toy chip has no %s", what);
}

/* What is absent, at its default or empty is left off the end of a command. */
static berth_operand operand(const berth_command* command, uint32_t index) {
  return index < command->operand_count ? command->operands[index] : (berth_operand){0};
}

static uint32_t first_attribute(const berth_command* command) {
  return command->attribute_count > 0 ? (uint32_t)command->attributes[0] : 0;
}

static berth_list list(const berth_command* command, uint32_t index) {
  return index < command->list_count ? command->lists[index] : (berth_list){0};
}

uint64_t element_count(const berth_tensor* tensor) {
  uint64_t count = 1;
  for (uint32_t i = 0; i < tensor->rank; ++i) count *= tensor->dimensions[i];
  return count;
}

static berth_status translate_matmul(const berth_command* command, step* out, berth_error* error) {
  const uint32_t activation = first_attribute(command);
  if (activation != BERTH_ACTIVATION_NONE && activation != BERTH_ACTIVATION_RELU)
    return lacks(error, "activation but relu");
  const berth_operand x = operand(command, BERTH_MATMUL_X);
  const berth_operand weight = operand(command, BERTH_MATMUL_WEIGHT);
  const uint32_t depth = x.tensor.dimensions[1];
  *out = (step){{.opcode = TOY_DOT,
                 .rectifies = activation == BERTH_ACTIVATION_RELU,
                 .extents = {1, x.tensor.dimensions[0], weight.tensor.dimensions[0], depth},
                 .strides = {{0, depth, 0, 1}, {0, 0, depth, 1}}},
                {[TOY_A] = x,
                 [TOY_B] = weight,
                 [TOY_BIAS] = operand(command, BERTH_MATMUL_BIAS),
                 [TOY_RESIDUAL] = operand(command, BERTH_MATMUL_RESIDUAL),
                 [TOY_ROW_COUNT] = operand(command, BERTH_ROW_COUNT),
                 [TOY_OUT] = operand(command, BERTH_MATMUL_OUT)}};
  return BERTH_OK;
}

static berth_status translate_batch_matmul(const berth_command* command, step* out,
                                           berth_error* error) {
  (void)error;
  const berth_operand a = operand(command, BERTH_BATCH_A);
  const berth_operand b = operand(command, BERTH_BATCH_B);
  const berth_operand result = operand(command, BERTH_BATCH_OUT);
  const uint32_t rows = result.tensor.dimensions[1];
  const uint32_t columns = result.tensor.dimensions[2];
  const uint32_t depth = a.tensor.dimensions[2];
  const bool is_transposed = first_attribute(command) != 0;
  *out = (step){{.opcode = TOY_DOT,
                 .extents = {result.tensor.dimensions[0], rows, columns, depth},
                 .strides = {{a.tensor.dimensions[0] > 1 ? rows * depth : 0, depth, 0, 1},
                             {b.tensor.dimensions[0] > 1 ? columns * depth : 0, 0,
                              is_transposed ? depth : 1, is_transposed ? 1 : columns}}},
                {[TOY_A] = a, [TOY_B] = b, [TOY_OUT] = result}};
  return BERTH_OK;
}

static berth_status translate_elementwise(const berth_command* command, step* out,
                                          berth_error* error) {
  *out = (step){{.extents = {1, 1, 1, 1}},
                {[TOY_A] = operand(command, BERTH_ELEMENTWISE_A),
                 [TOY_B] = operand(command, BERTH_ELEMENTWISE_B),
                 [TOY_OUT] = operand(command, BERTH_ELEMENTWISE_OUT)}};
  toy_instruction* instruction = &out->instruction;
  const uint32_t function = first_attribute(command);
  instruction->rectifies = function == BERTH_FUNCTION_RELU;
  instruction->opcode = function == BERTH_FUNCTION_MULTIPLY ? TOY_MULTIPLY : TOY_ADD;
  if (function != BERTH_FUNCTION_ADD && function != BERTH_FUNCTION_MULTIPLY &&
      function != BERTH_FUNCTION_RELU) {
    return lacks(error, "function but add, multiply and relu");
  }
  const int64_t length = (int64_t)element_count(&out->operands[TOY_OUT].tensor);
  berth_list shape = list(command, BERTH_SHAPE);
  if (shape.count == 0) shape = (berth_list){&length, 1};
  if (shape.count > TOY_AXES) return lacks(error, "shape of more than four axes");
  uint32_t row_major = 1;
  for (uint64_t i = shape.count, axis = TOY_AXES - 1; i-- > 0; --axis) {
    instruction->extents[axis] = (uint32_t)shape.values[i];
    for (uint32_t side = 0; side < 2; ++side) {
      const berth_list strides = list(command, BERTH_ELEMENTWISE_A + side);
      instruction->strides[side][axis] =
          strides.count > 0 ? (uint32_t)strides.values[i] : row_major;
    }
    row_major *= instruction->extents[axis];
  }
  return BERTH_OK;
}

/* Each op, with as many operands, attributes and lists as it had when this was written. */
static const struct kernel {
  uint32_t op;
  uint32_t operands;
  uint32_t attributes;
  uint32_t lists;
  berth_status (*translate)(const berth_command* command, step* out, berth_error* error);
} kKernels[] = {
    {BERTH_OP_MATMUL, BERTH_MATMUL_OUT + 1, 1, 0, translate_matmul},
    {BERTH_OP_BATCH_MATMUL, BERTH_BATCH_OUT + 1, 1, 0, translate_batch_matmul},
    {BERTH_OP_ELEMENTWISE, BERTH_ELEMENTWISE_OUT + 1, 3, 4, translate_elementwise},
};

berth_status translate(const berth_command* command, step* out, berth_error* error) {
  /* A3: the first release's commands end before their lists. */
  berth_command whole = {.struct_size = sizeof(whole)};
  fill_struct(&whole, command, command->struct_size);
  for (size_t i = 0; i < sizeof(kKernels) / sizeof(kKernels[0]); ++i) {
    const struct kernel* kernel = &kKernels[i];
    if (kernel->op != whole.op) continue;
    if (whole.operand_count > kernel->operands || whole.attribute_count > kernel->attributes ||
        whole.list_count > kernel->lists) {
      return lacks(error, "later form of this op");
    }
    for (uint32_t j = BERTH_ROW_COUNT + 1; j < whole.operand_count; ++j) {
      const berth_operand* given = &whole.operands[j];
      if (given->space != BERTH_SPACE_NONE && given->tensor.type != BERTH_TYPE_F32)
        return lacks(error, "type but f32");
    }
    return kernel->translate(&whole, out, error);
  }
  return lacks(error, "op but matmul, batch_matmul and elementwise");
}
