/* What all calls share: errors, structs of any size, and the lives of objects. */

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "toy.h"

/* A7 */
berth_status fail(berth_error* error, berth_status status, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(error->message, sizeof(error->message), format, arguments);
  va_end(arguments);
  return status;
}

/* A6 */
berth_status check_index(uint32_t index, berth_error* error) {
  return index < CHIP_COUNT ? BERTH_OK
                            : fail(error, BERTH_INVALID_ARGUMENT, "there is no chip %u", index);
}

/* A3 and A4: all that both sides know of, except struct_size. */
berth_status fill_struct(void* out, const void* value, size_t size) {
  const size_t theirs = *(const size_t*)out;
  memcpy((char*)out + sizeof(size_t), (const char*)value + sizeof(size_t),
         (theirs < size ? theirs : size) - sizeof(size_t));
  return BERTH_OK;
}

/* F2 */
berth_status check_present(const chip* on, berth_error* error) {
  if (on->health.status != BERTH_DEVICE_LOST) return BERTH_OK;
  return fail(error, BERTH_DEVICE_LOST, "%s", on->health.reason);
}

/* R4 */
berth_status check_usable(const object* used, berth_error* error) {
  if (used->epoch == used->chip->epoch) return check_present(used->chip, error);
  return fail(error, BERTH_ABORTED, "the object is from before a reset");
}

berth_status create_object(chip* on, size_t size, object** created, berth_error* error) {
  const berth_status status = check_present(on, error);
  if (status != BERTH_OK) return status;
  *created = calloc(1, size);
  if (*created == NULL) return fail(error, BERTH_OUT_OF_MEMORY, "the host has no memory left");
  **created = (object){.next = on->driver->objects, .chip = on, .epoch = on->epoch};
  on->driver->objects = *created;
  return BERTH_OK;
}

void release_object(berth_driver* driver, object* released) {
  pthread_mutex_lock(&driver->lock);
  object** link = &driver->objects;
  while (*link != released) link = &(*link)->next;
  *link = released->next;
  pthread_mutex_unlock(&driver->lock);
  free(released);
}
