/* The toy chip itself: its binaries, its instructions, and the compute unit that runs them. This
 * stands in for hardware, and knows nothing of Berth. */

#ifndef TOY_CHIP_H_
#define TOY_CHIP_H_

#include <stdbool.h>
#include <stdint.h>

enum { TOY_MAX_LAYERS = 16, TOY_MAX_WIDTH = 4096 };

/* y = weights * x + biases, and then max(y, 0) unless it is the last layer. */
typedef struct toy_layer {
  uint32_t inputs;
  uint32_t outputs;
  uint32_t weights; /* These two are parameter ids. */
  uint32_t biases;
} toy_layer;

/* A binary is "TOY1" and then its layers, as compile.py writes them. */
typedef struct toy_code {
  uint32_t layer_count;
  toy_layer layers[TOY_MAX_LAYERS];
} toy_code;

/* Where one layer's operands are. */
typedef struct toy_operands {
  const float* x;
  const float* weights;
  const float* biases;
  float* y;
} toy_operands;

bool toy_decode(const void* binary, uint64_t size, toy_code* code);

/* Every layer but the last puts its result in the workspace, after the one before. */
uint64_t toy_workspace_bytes(const toy_code* code);

void toy_compute(const toy_code* code, const toy_operands* operands);

/* The chip also takes single instructions. Each walks four axes, along which a and b have strides.
 * TOY_DOT sums their products along the last axis. The others give a result at every index. */
typedef enum toy_opcode { TOY_ADD, TOY_MULTIPLY, TOY_DOT } toy_opcode;
enum { TOY_AXES = 4 };
enum { TOY_A, TOY_B, TOY_BIAS, TOY_RESIDUAL, TOY_ROW_COUNT, TOY_OUT, TOY_PLACES };

typedef struct toy_instruction {
  toy_opcode opcode;
  bool rectifies; /* After the bias, which runs along the third axis, and before the residual. */
  uint32_t extents[TOY_AXES];
  uint32_t strides[2][TOY_AXES];
  /* Floats, but for the row count, which shortens the second axis. Null reads as zeros. */
  void* places[TOY_PLACES];
} toy_instruction;

void toy_execute(const toy_instruction* instruction);

#endif /* TOY_CHIP_H_ */
