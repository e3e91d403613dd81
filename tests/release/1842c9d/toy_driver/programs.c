/* Programs, and the plans that bind them to memory. */

#include "toy.h"

struct berth_program {
  object base;
  toy_code code;
};

/* A8 */
static berth_status decode(uint32_t index, const berth_program_desc* desc, toy_code* code,
                           berth_error* error) {
  if (check_index(index, error) != BERTH_OK) return BERTH_INVALID_ARGUMENT;
  if (desc->command_count > 0)
    return fail(error, BERTH_UNSUPPORTED, "the toy chip runs native programs only");
  if (!toy_decode(desc->native_binary, desc->native_binary_size, code)) {
    return fail(error, BERTH_INVALID_ARGUMENT, "the binary is not one for the toy chip");
  }
  if (desc->input_bytes != code->layers[0].inputs * sizeof(float) ||
      desc->output_bytes != code->layers[code->layer_count - 1].outputs * sizeof(float)) {
    return fail(error, BERTH_INVALID_ARGUMENT, "the ports are not those of the binary");
  }
  return BERTH_OK;
}

static berth_status measure_program(berth_driver* driver, uint32_t index,
                                    const berth_program_desc* desc, berth_program_size* size,
                                    berth_error* error) {
  (void)driver;
  toy_code code;
  const berth_status status = decode(index, desc, &code, error);
  if (status != BERTH_OK) return status;
  const berth_program_size needed = {.workspace_bytes = toy_workspace_bytes(&code)};
  return fill_struct(size, &needed, sizeof(needed));
}

static berth_status load_program(berth_driver* driver, uint32_t index,
                                 const berth_program_desc* desc, berth_program** program,
                                 berth_error* error) {
  toy_code code;
  berth_status status = decode(index, desc, &code, error);
  if (status != BERTH_OK) return status;
  object* created = NULL;
  pthread_mutex_lock(&driver->lock);
  status = create_object(&driver->chips[index], sizeof(berth_program), &created, error);
  pthread_mutex_unlock(&driver->lock);
  if (status != BERTH_OK) return status;
  *program = (berth_program*)created;
  (*program)->code = code;
  return BERTH_OK;
}

static void unload_program(berth_driver* driver, berth_program* program) {
  release_object(driver, &program->base);
}

/* Finds addresses, and keeps the first failure. After one, it gives nulls. */
typedef struct binder {
  const berth_plan_part* part;
  berth_status status;
  berth_error* error;
} binder;

static void refuse(binder* self, const char* why) {
  if (self->status == BERTH_OK) self->status = fail(self->error, BERTH_INVALID_ARGUMENT, "%s", why);
}

/* Q9 and C2 */
static void* bind_span(binder* self, const berth_span* span, uint64_t needed) {
  unsigned char* bytes = NULL;
  if (span->size < needed) refuse(self, "a span is too small");
  if (span->memory != NULL && span->memory->base.chip != self->part->program->base.chip) {
    refuse(self, "a chip cannot address another chip's memory");
  }
  if (self->status == BERTH_OK && needed > 0) self->status = find_span(span, &bytes, self->error);
  return bytes;
}

static void* bind_parameter(binder* self, uint32_t id, uint64_t floats) {
  if (id >= self->part->parameter_count)
    refuse(self, "the binary uses a parameter that the model lacks");
  return self->status == BERTH_OK
             ? bind_span(self, &self->part->parameters[id], floats * sizeof(float))
             : NULL;
}

static copy bind_transfer(binder* self, const berth_transfer* transfer, bool is_upload) {
  const uint64_t size = transfer->device.size;
  const berth_host_memory* host = transfer->host;
  if (host == NULL || transfer->host_offset > host->size ||
      size > host->size - transfer->host_offset) {
    refuse(self, "a transfer is outside its host memory");
  }
  void* device = bind_span(self, &transfer->device, size);
  if (self->status != BERTH_OK) return (copy){0};
  void* other = host->bytes + transfer->host_offset;
  return is_upload ? (copy){device, other, size} : (copy){other, device, size};
}

/* Q3: a plan holds addresses, and nothing of what is there. */
static berth_status bind_plan(const berth_plan_part* part, berth_plan* plan, berth_error* error) {
  binder self = {part, check_usable(&part->program->base, error), error};
  const toy_code* code = &part->program->code;
  plan->code = *code;
  const float* x = bind_span(&self, &part->input, code->layers[0].inputs * sizeof(float));
  float* scratch = bind_span(&self, &part->workspace, toy_workspace_bytes(code));
  for (uint32_t i = 0; i < code->layer_count && self.status == BERTH_OK; ++i) {
    const toy_layer* layer = &code->layers[i];
    toy_operands* at = &plan->operands[i];
    at->x = x;
    at->weights = bind_parameter(&self, layer->weights, (uint64_t)layer->inputs * layer->outputs);
    at->biases = bind_parameter(&self, layer->biases, layer->outputs);
    if (i + 1 == code->layer_count) {
      at->y = bind_span(&self, &part->output, layer->outputs * sizeof(float));
    } else {
      x = at->y = scratch;
      scratch += layer->outputs;
    }
  }
  for (uint32_t i = 0; i < part->upload_count; ++i)
    plan->copies[plan->copy_count++] = bind_transfer(&self, &part->uploads[i], true);
  plan->upload_count = plan->copy_count;
  for (uint32_t i = 0; i < part->download_count; ++i)
    plan->copies[plan->copy_count++] = bind_transfer(&self, &part->downloads[i], false);
  return self.status;
}

static berth_status create_plan(berth_driver* driver, const berth_plan_desc* desc,
                                berth_plan** plan, berth_error* error) {
  /* C3 */
  if (desc->part_count != 1)
    return fail(error, BERTH_INVALID_ARGUMENT, "toy chips have no links, so a plan has one part");
  const berth_plan_part* part = desc->parts[0];
  const size_t size =
      sizeof(berth_plan) + ((size_t)part->upload_count + part->download_count) * sizeof(copy);
  object* created = NULL;
  pthread_mutex_lock(&driver->lock);
  berth_status status = create_object(part->program->base.chip, size, &created, error);
  if (status == BERTH_OK) status = bind_plan(part, (berth_plan*)created, error);
  pthread_mutex_unlock(&driver->lock);
  if (status == BERTH_OK) {
    *plan = (berth_plan*)created;
  } else if (created != NULL) {
    release_object(driver, created);
  }
  return status;
}

static void destroy_plan(berth_driver* driver, berth_plan* plan) {
  release_object(driver, &plan->base);
}

void add_program_calls(berth_driver_api* api) {
  api->measure_program = measure_program;
  api->load_program = load_program;
  api->unload_program = unload_program;
  api->create_plan = create_plan;
  api->destroy_plan = destroy_plan;
}
