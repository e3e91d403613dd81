#include "chip.h"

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
