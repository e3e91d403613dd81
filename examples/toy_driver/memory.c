/* Chip memory, and the host's. */

#include <inttypes.h>
#include <string.h>

#include "toy.h"

static uint64_t aligned(uint64_t size) { return (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

static berth_status allocate(berth_driver* driver, uint32_t index, uint64_t size,
                             berth_memory** memory, berth_error* error) {
  if (check_index(index, error) != BERTH_OK) return BERTH_INVALID_ARGUMENT;
  if (size == 0) return fail(error, BERTH_INVALID_ARGUMENT, "an allocation needs a size");
  chip* on = &driver->chips[index];
  object* created = NULL;
  pthread_mutex_lock(&driver->lock);
  const uint64_t room = MEMORY_BYTES - on->memory.used_bytes;
  /* M1: calloc() gives zeros. */
  const berth_status status =
      size > room || take_fault(on, ALLOCATION_FAILURE)
          ? fail(error, BERTH_OUT_OF_MEMORY,
                 "cannot allocate %" PRIu64 " of %" PRIu64 " free bytes", size, room)
          : create_object(on, sizeof(berth_memory) + size, &created, error);
  if (status == BERTH_OK) {
    *memory = (berth_memory*)created;
    (*memory)->size = size;
    on->memory.used_bytes += aligned(size);
    ++on->memory.allocation_count;
  }
  pthread_mutex_unlock(&driver->lock);
  return status;
}

static void free_memory(berth_driver* driver, berth_memory* memory) {
  pthread_mutex_lock(&driver->lock);
  memory->base.chip->memory.used_bytes -= aligned(memory->size);
  --memory->base.chip->memory.allocation_count;
  pthread_mutex_unlock(&driver->lock);
  release_object(driver, &memory->base);
}

/* M5: offset + size could overflow, so this subtracts. */
berth_status find_span(const berth_span* span, unsigned char** bytes, berth_error* error) {
  berth_memory* memory = span->memory;
  if (memory == NULL || span->offset % ALIGNMENT != 0 || span->offset > memory->size ||
      span->size > memory->size - span->offset) {
    return fail(error, BERTH_INVALID_ARGUMENT, "a span is misaligned, or outside its allocation");
  }
  *bytes = memory->bytes + span->offset;
  return check_usable(&memory->base, error);
}

static berth_status access_span(berth_driver* driver, const berth_span* span, unsigned char** bytes,
                                berth_error* error) {
  pthread_mutex_lock(&driver->lock);
  const berth_status status = find_span(span, bytes, error);
  pthread_mutex_unlock(&driver->lock);
  return status;
}

static berth_status write_span(berth_driver* driver, const berth_span* to, const void* data,
                               berth_error* error) {
  unsigned char* bytes = NULL;
  const berth_status status = access_span(driver, to, &bytes, error);
  if (status == BERTH_OK) memcpy(bytes, data, to->size);
  return status;
}

static berth_status read_span(berth_driver* driver, const berth_span* from, void* data,
                              berth_error* error) {
  unsigned char* bytes = NULL;
  const berth_status status = access_span(driver, from, &bytes, error);
  if (status == BERTH_OK) memcpy(data, bytes, from->size);
  return status;
}

/* The chip keeps a parameter as it comes. Another might tile or transpose it. */
static berth_status measure_tensor(berth_driver* driver, uint32_t index, uint32_t space,
                                   const berth_tensor* tensor, uint64_t* bytes,
                                   berth_error* error) {
  (void)driver;
  if (check_index(index, error) != BERTH_OK) return BERTH_INVALID_ARGUMENT;
  if (space != BERTH_SPACE_PARAMETER || tensor->type != BERTH_TYPE_F32) {
    return fail(error, BERTH_UNSUPPORTED, "the toy chip has f32 parameters, and no KV pages");
  }
  *bytes = element_count(tensor) * sizeof(float);
  return BERTH_OK;
}

/* M6 */
static berth_status write_tensor(berth_driver* driver, const berth_span* to,
                                 const berth_tensor_rows* rows, berth_error* error) {
  const uint64_t row_bytes = rows->tensor.dimensions[rows->tensor.rank - 1] * sizeof(float);
  const uint64_t room = to->size / row_bytes;
  if (rows->first_row > room || rows->row_count > room - rows->first_row) {
    return fail(error, BERTH_INVALID_ARGUMENT, "the rows do not fit their span");
  }
  unsigned char* bytes = NULL;
  const berth_status status = access_span(driver, to, &bytes, error);
  if (status == BERTH_OK)
    memcpy(bytes + rows->first_row * row_bytes, rows->data, rows->row_count * row_bytes);
  return status;
}

static berth_status get_memory_statistics(berth_driver* driver, uint32_t index,
                                          berth_memory_statistics* statistics, berth_error* error) {
  if (check_index(index, error) != BERTH_OK) return BERTH_INVALID_ARGUMENT;
  pthread_mutex_lock(&driver->lock);
  fill_struct(statistics, &driver->chips[index].memory, sizeof(*statistics));
  pthread_mutex_unlock(&driver->lock);
  return BERTH_OK;
}

/* A real driver would pin the range, and map it for DMA. */
static berth_status register_host_memory(berth_driver* driver, uint32_t index,
                                         const berth_host_range* range, berth_host_memory** memory,
                                         berth_error* error) {
  if (check_index(index, error) != BERTH_OK) return BERTH_INVALID_ARGUMENT;
  object* created = NULL;
  pthread_mutex_lock(&driver->lock);
  const berth_status status =
      create_object(&driver->chips[index], sizeof(berth_host_memory), &created, error);
  pthread_mutex_unlock(&driver->lock);
  if (status != BERTH_OK) return status;
  *memory = (berth_host_memory*)created;
  (*memory)->size = range->size;
  (*memory)->bytes = range->address;
  return BERTH_OK;
}

static void unregister_host_memory(berth_driver* driver, berth_host_memory* memory) {
  release_object(driver, &memory->base);
}

void add_memory_calls(berth_driver_api* api) {
  api->allocate = allocate;
  api->free = free_memory;
  api->write = write_span;
  api->read = read_span;
  api->measure_tensor = measure_tensor;
  api->write_tensor = write_tensor;
  api->get_memory_statistics = get_memory_statistics;
  api->register_host_memory = register_host_memory;
  api->unregister_host_memory = unregister_host_memory;
}
