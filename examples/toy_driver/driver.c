/* The entry point: opening and closing, and what the driver says of itself. */

#include <stdlib.h>

#include "toy.h"

/* Q7 and M8 */
static void close_driver(berth_driver* driver) {
  pthread_mutex_lock(&driver->lock);
  driver->closing = true;
  pthread_cond_broadcast(&driver->changed);
  for (int i = 0; i < CHIP_COUNT; ++i)
    end_jobs(&driver->chips[i], BERTH_ABORTED, "the driver was closed");
  pthread_mutex_unlock(&driver->lock);
  for (int i = 0; i < CHIP_COUNT && driver->chips[i].driver != NULL; ++i)
    pthread_join(driver->chips[i].thread, NULL);
  while (driver->objects != NULL) release_object(driver, driver->objects);
  pthread_cond_destroy(&driver->changed);
  pthread_mutex_destroy(&driver->lock);
  free(driver);
}

static berth_status open_driver(const berth_open_args* args, berth_driver** opened,
                                berth_error* error) {
  if (args->option_count > 0)
    return fail(error, BERTH_INVALID_ARGUMENT, "the toy driver has no option %s",
                args->options[0].key);
  berth_driver* driver = calloc(1, sizeof(berth_driver));
  if (driver == NULL) return fail(error, BERTH_OUT_OF_MEMORY, "the host has no memory left");
  driver->on_completion = args->on_completion;
  driver->context = args->context;
  pthread_mutex_init(&driver->lock, NULL);
  pthread_cond_init(&driver->changed, NULL);
  for (uint32_t i = 0; i < CHIP_COUNT; ++i) {
    chip* on = &driver->chips[i];
    *on = (chip){.driver = driver, .index = i};
    if (pthread_create(&on->thread, NULL, run_chip, on) != 0) {
      on->driver = NULL;
      close_driver(driver);
      return fail(error, BERTH_INTERNAL, "cannot start a thread");
    }
  }
  *opened = driver;
  return BERTH_OK;
}

static berth_status get_driver_info(berth_driver* driver, berth_driver_info* info,
                                    berth_error* error) {
  static const berth_driver_info kInfo = {.name = "toy",
                                          .version = "1.0",
                                          .device_count = 1,
                                          .chip_count = CHIP_COUNT,
                                          .deterministic = 1,
                                          .runs_native_programs = 1};
  (void)driver;
  (void)error;
  return fill_struct(info, &kInfo, sizeof(kInfo));
}

static berth_status get_device_info(berth_driver* driver, uint32_t device, berth_device_info* info,
                                    berth_error* error) {
  /* Real hardware has a hardware_id, so that one process at a time owns it. */
  static const berth_device_info kInfo = {.model = "Toy board", .numa_node = -1};
  (void)driver;
  if (device > 0) return fail(error, BERTH_INVALID_ARGUMENT, "there is no device %u", device);
  return fill_struct(info, &kInfo, sizeof(kInfo));
}

static berth_status get_chip_info(berth_driver* driver, uint32_t index, berth_chip_info* info,
                                  berth_error* error) {
  (void)driver;
  if (check_index(index, error) != BERTH_OK) return BERTH_INVALID_ARGUMENT;
  const berth_chip_info value = {.max_jobs_in_flight = 2,
                                 .memory_bytes = MEMORY_BYTES,
                                 .alignment = ALIGNMENT,
                                 .link_group = BERTH_NO_GROUP,
                                 .reset_groups = {[BERTH_RESET_COMPUTE_UNIT] = (int32_t)index,
                                                  [BERTH_RESET_CONFIGURATION] = BERTH_NO_GROUP,
                                                  [BERTH_RESET_DOMAIN] = (int32_t)index,
                                                  [BERTH_RESET_WORKER] = BERTH_NO_GROUP}};
  return fill_struct(info, &value, sizeof(value));
}

/* It has no op in all of its forms, which is what a yes here would promise. */
static int supports(berth_driver* driver, uint32_t index, uint32_t op, uint32_t type) {
  (void)driver, (void)index, (void)op, (void)type;
  return 0;
}

static berth_driver_api api = {.struct_size = sizeof(api),
                               .abi_major = BERTH_ABI_MAJOR,
                               .open = open_driver,
                               .close = close_driver,
                               .get_driver_info = get_driver_info,
                               .get_device_info = get_device_info,
                               .get_chip_info = get_chip_info,
                               .supports = supports};

static void complete_table(void) {
  add_memory_calls(&api);
  add_program_calls(&api);
  add_job_calls(&api);
}

const berth_driver_api* berth_get_driver_api(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, complete_table);
  return &api;
}
