#include "chip.h"

#include <math.h>
#include <string.h>

bool toy_decode(const void* binary, uint64_t size, toy_code* code) {
  if (size <= 4 || size - 4 > sizeof(code->layers) || (size - 4) % sizeof(toy_layer) != 0 ||
      memcmp(binary, "TOY1", 4) != 0) {
    return false;
  }
  code->layer_count = (uint32_t)((size - 4) / sizeof(toy_layer));
  memcpy(code->layers, (const char*)binary + 4, size - 4);
  for (uint32_t i = 0; i < code->layer_count; ++i) {
    const toy_layer* layer = &code->layers[i];
    if (layer->inputs == 0 || layer->inputs > TOY_MAX_WIDTH || layer->outputs == 0 ||
        layer->outputs > TOY_MAX_WIDTH || (i > 0 && layer->inputs != layer[-1].outputs)) {
      return false;
    }
  }
  return true;
}

uint64_t toy_workspace_bytes(const toy_code* code) {
  uint64_t floats = 0;
  for (uint32_t i = 0; i + 1 < code->layer_count; ++i) floats += code->layers[i].outputs;
  return floats * sizeof(float);
}

void toy_compute(const toy_code* code, const toy_operands* operands) {
  for (uint32_t i = 0; i < code->layer_count; ++i) {
    const toy_layer* layer = &code->layers[i];
    const toy_operands* at = &operands[i];
    for (uint32_t row = 0; row < layer->outputs; ++row) {
      float sum = at->biases[row];
      for (uint32_t k = 0; k < layer->inputs; ++k)
        sum += at->weights[row * layer->inputs + k] * at->x[k];
      at->y[row] = sum < 0 && i + 1 < code->layer_count ? 0 : sum;
    }
  }
}

static float load(const toy_instruction* instruction, int place, uint64_t index) {
  const float* values = instruction->places[place];
  return values != NULL ? values[index] : 0;
}

static float combine(const toy_instruction* instruction, const uint64_t index[TOY_AXES]) {
  uint64_t offsets[2] = {0, 0};
  for (int axis = 0; axis < TOY_AXES; ++axis) {
    offsets[0] += index[axis] * instruction->strides[0][axis];
    offsets[1] += index[axis] * instruction->strides[1][axis];
  }
  if (instruction->opcode != TOY_DOT) {
    const float a = load(instruction, TOY_A, offsets[0]);
    const float b = load(instruction, TOY_B, offsets[1]);
    return instruction->opcode == TOY_ADD ? a + b : a * b;
  }
  const float* a = (const float*)instruction->places[TOY_A] + offsets[0];
  const float* b = (const float*)instruction->places[TOY_B] + offsets[1];
  float sum = 0;
  for (uint64_t k = 0; k < instruction->extents[3]; ++k)
    sum += a[k * instruction->strides[0][3]] * b[k * instruction->strides[1][3]];
  return sum;
}

void toy_execute(const toy_instruction* instruction) {
  const uint32_t* extents = instruction->extents;
  const bool sums = instruction->opcode == TOY_DOT;
  const uint64_t width = sums ? 1 : extents[3];
  const int32_t* row_count = instruction->places[TOY_ROW_COUNT];
  float* out = instruction->places[TOY_OUT];
  for (uint64_t i = 0; i < width * extents[2] * extents[1] * extents[0]; ++i) {
    const uint64_t row = i / width / extents[2];
    const uint64_t index[TOY_AXES] = {row / extents[1], row % extents[1], i / width % extents[2],
                                      i % width};
    if (row_count != NULL && (int64_t)index[1] >= *row_count) continue;
    float value = combine(instruction, index) + load(instruction, TOY_BIAS, index[2]);
    /* A sum that has overflowed must stay in sight. */
    if (instruction->rectifies && value < 0 && (!sums || isfinite(value))) value = 0;
    out[i] = value + load(instruction, TOY_RESIDUAL, i);
  }
}
