/* Programs, and the plans that bind them to memory. */

#include "toy.h"

/* It has layers or steps, and never both. */
struct berth_program {
  object base;
  toy_code code;
  uint64_t workspace_bytes;
  uint64_t input_bytes;
  uint64_t output_bytes;
  uint32_t step_count;
  step steps[];
};

/* A10 */
static berth_status supports_command(berth_driver* driver, uint32_t index,
                                     const berth_command* command, berth_error* error) {
  (void)driver;
  if (check_index(index, error) != BERTH_OK) return BERTH_INVALID_ARGUMENT;
  step unused;
  return translate(command, &unused, error);
}

/* A8 */
static berth_status decode(uint32_t index, const berth_program_desc* desc, toy_code* code,
                           berth_error* error) {
  berth_status status = check_index(index, error);
  for (uint32_t i = 0; i < desc->command_count && status == BERTH_OK; ++i)
    status = supports_command(NULL, index, desc->commands[i], error);
  if (status != BERTH_OK || desc->native_binary_size == 0) return status;
  if (!toy_decode(desc->native_binary, desc->native_binary_size, code)) {
    return fail(error, BERTH_INVALID_ARGUMENT, "the binary is not one for the toy chip");
  }
  if (desc->input_bytes != code->layers[0].inputs * sizeof(float) ||
      desc->output_bytes != code->layers[code->layer_count - 1].outputs * sizeof(float)) {
    return fail(error, BERTH_INVALID_ARGUMENT, "the ports are not those of the binary");
  }
  return BERTH_OK;
}

static uint64_t workspace_bytes(const berth_program_desc* desc, const toy_code* code) {
  return code->layer_count > 0 ? toy_workspace_bytes(code) : desc->workspace_bytes;
}

static berth_status measure_program(berth_driver* driver, uint32_t index,
                                    const berth_program_desc* desc, berth_program_size* size,
                                    berth_error* error) {
  (void)driver;
  toy_code code = {0};
  const berth_status status = decode(index, desc, &code, error);
  if (status != BERTH_OK) return status;
  const berth_program_size needed = {.workspace_bytes = workspace_bytes(desc, &code)};
  return fill_struct(size, &needed, sizeof(needed));
}

static berth_status load_program(berth_driver* driver, uint32_t index,
                                 const berth_program_desc* desc, berth_program** program,
                                 berth_error* error) {
  toy_code code = {0};
  berth_status status = decode(index, desc, &code, error);
  if (status != BERTH_OK) return status;
  object* created = NULL;
  pthread_mutex_lock(&driver->lock);
  status =
      create_object(&driver->chips[index],
                    sizeof(berth_program) + desc->command_count * sizeof(step), &created, error);
  pthread_mutex_unlock(&driver->lock);
  if (status != BERTH_OK) return status;
  *program = (berth_program*)created;
  (*program)->code = code;
  (*program)->workspace_bytes = workspace_bytes(desc, &code);
  (*program)->input_bytes = desc->input_bytes;
  (*program)->output_bytes = desc->output_bytes;
  (*program)->step_count = desc->command_count;
  for (uint32_t i = 0; i < desc->command_count; ++i)
    translate(desc->commands[i], &(*program)->steps[i], error);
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
  void* workspace;
  void* input;
  void* output;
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

static void* bind_parameter(binder* self, uint64_t id, uint64_t floats) {
  if (id >= self->part->parameter_count)
    refuse(self, "the program uses a parameter that the model lacks");
  return self->status == BERTH_OK
             ? bind_span(self, &self->part->parameters[id], floats * sizeof(float))
             : NULL;
}

/* Berth has checked that an operand lies inside its region. Parameters keep their own layout here,
 * so a constant is like any other. */
static void* bind_operand(binder* self, const berth_operand* operand) {
  if (operand->space == BERTH_SPACE_NONE || self->status != BERTH_OK) return NULL;
  if (operand->space == BERTH_SPACE_PARAMETER || operand->space == BERTH_SPACE_CONSTANT)
    return bind_parameter(self, operand->location, element_count(&operand->tensor));
  unsigned char* region = operand->space == BERTH_SPACE_WORKSPACE ? self->workspace
                          : operand->space == BERTH_SPACE_INPUT   ? self->input
                                                                  : self->output;
  return region + operand->location;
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
  const berth_program* program = part->program;
  binder self = {.part = part, .status = check_usable(&program->base, error), .error = error};
  self.workspace = bind_span(&self, &part->workspace, program->workspace_bytes);
  self.input = bind_span(&self, &part->input, program->input_bytes);
  self.output = bind_span(&self, &part->output, program->output_bytes);
  const toy_code* code = &program->code;
  plan->code = *code;
  const float* x = self.input;
  float* scratch = self.workspace;
  for (uint32_t i = 0; i < code->layer_count && self.status == BERTH_OK; ++i) {
    const toy_layer* layer = &code->layers[i];
    toy_operands* at = &plan->operands[i];
    at->x = x;
    at->weights = bind_parameter(&self, layer->weights, (uint64_t)layer->inputs * layer->outputs);
    at->biases = bind_parameter(&self, layer->biases, layer->outputs);
    if (i + 1 == code->layer_count) {
      at->y = self.output;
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
  plan->instructions = (toy_instruction*)&plan->copies[plan->copy_count];
  plan->instruction_count = program->step_count;
  for (uint32_t i = 0; i < program->step_count; ++i) {
    plan->instructions[i] = program->steps[i].instruction;
    for (int place = 0; place < TOY_PLACES; ++place)
      plan->instructions[i].places[place] = bind_operand(&self, &program->steps[i].operands[place]);
  }
  return self.status;
}

static berth_status create_plan(berth_driver* driver, const berth_plan_desc* desc,
                                berth_plan** plan, berth_error* error) {
  /* C3 */
  if (desc->part_count != 1)
    return fail(error, BERTH_INVALID_ARGUMENT, "toy chips have no links, so a plan has one part");
  const berth_plan_part* part = desc->parts[0];
  const size_t size = sizeof(berth_plan) +
                      ((size_t)part->upload_count + part->download_count) * sizeof(copy) +
                      part->program->step_count * sizeof(toy_instruction);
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
  api->supports_command = supports_command;
  api->measure_program = measure_program;
  api->load_program = load_program;
  api->unload_program = unload_program;
  api->create_plan = create_plan;
  api->destroy_plan = destroy_plan;
}
