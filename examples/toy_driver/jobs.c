/* Each chip's queue, its faults and its resets. */

#include <stdio.h>
#include <string.h>

#include "toy.h"

/* Q2: a job leaves the queue here and nowhere else. Q8: the counters change first. */
static void end_first_job(chip* on, berth_status status, const char* message) {
  const berth_completion completion = {.struct_size = sizeof(completion),
                                       .job_id = on->queue->job_id,
                                       .status = status,
                                       .chip = on->index,
                                       .message = message};
  on->queue = on->queue->next_job;
  --on->health.jobs_in_flight;
  ++on->health.progress;
  ++*(status == BERTH_OK ? &on->health.jobs_completed : &on->health.jobs_failed);
  on->driver->on_completion(on->driver->context, &completion);
}

/* R2 and Q7. The chip must have stopped touching a job's memory before its completion. */
void end_jobs(chip* on, berth_status status, const char* message) {
  while (on->computing) pthread_cond_wait(&on->driver->changed, &on->driver->lock);
  while (on->queue != NULL) end_first_job(on, status, message);
}

/* F1 and F2 */
static void break_chip(chip* on, berth_status status) {
  const bool is_lost = status == BERTH_DEVICE_LOST;
  const char* reason =
      is_lost ? "the chip fell off the bus (injected)" : "compute unit exception (injected)";
  on->health.status = status;
  on->health.reset_level = is_lost ? BERTH_RESET_DOMAIN : BERTH_RESET_COMPUTE_UNIT;
  (void)snprintf(on->health.reason, sizeof(on->health.reason), "%s", reason);
  end_jobs(on, status, reason);
}

bool take_fault(chip* on, fault kind) {
  if (on->armed[kind] != 1) return false;
  on->armed[kind] = 0;
  return true;
}

static void run_first_job(chip* on) {
  for (int kind = 0; kind < FAULT_COUNT; ++kind) on->armed[kind] -= on->armed[kind] > 1 ? 1 : 0;
  const berth_plan* plan = on->queue;
  on->computing = true;
  pthread_mutex_unlock(&on->driver->lock);
  const copy* next = plan->copies;
  for (; next < plan->copies + plan->upload_count; ++next) memcpy(next->to, next->from, next->size);
  toy_compute(&plan->code, plan->operands);
  for (uint32_t i = 0; i < plan->instruction_count; ++i) toy_execute(&plan->instructions[i]);
  for (; next < plan->copies + plan->copy_count; ++next) memcpy(next->to, next->from, next->size);
  pthread_mutex_lock(&on->driver->lock);
  on->computing = false;
  end_first_job(on, BERTH_OK, NULL); /* Q1: only after the downloads. */
  pthread_cond_broadcast(&on->driver->changed);
}

/* A thread for each chip. With hardware, this would wait for interrupts. */
void* run_chip(void* argument) {
  chip* on = argument;
  pthread_mutex_lock(&on->driver->lock);
  while (!on->driver->closing) {
    if (on->queue == NULL || on->hung) {
      pthread_cond_wait(&on->driver->changed, &on->driver->lock);
    } else if (take_fault(on, CCU_EXCEPTION)) {
      break_chip(on, BERTH_COMPUTE_FAULT);
    } else if (take_fault(on, DEVICE_LOST)) {
      break_chip(on, BERTH_DEVICE_LOST);
    } else if (take_fault(on, HANG)) {
      on->hung = true;
    } else {
      run_first_job(on);
    }
  }
  pthread_mutex_unlock(&on->driver->lock);
  return NULL;
}

static berth_status submit(berth_driver* driver, const berth_job* job, berth_error* error) {
  berth_plan* plan = job->plan;
  chip* on = plan->base.chip;
  pthread_mutex_lock(&driver->lock);
  berth_status status = on->health.status != BERTH_OK
                            ? fail(error, on->health.status, "%s", on->health.reason)
                            : check_usable(&plan->base, error);
  if (status == BERTH_OK && take_fault(on, SUBMIT_ERROR))
    status = fail(error, BERTH_UNAVAILABLE, "the queue refused the job (injected)");
  if (status == BERTH_OK) {
    berth_plan** last = &on->queue; /* Q4 */
    while (*last != NULL) last = &(*last)->next_job;
    *last = plan;
    plan->job_id = job->id;
    plan->next_job = NULL;
    ++on->health.jobs_in_flight;
    pthread_cond_broadcast(&driver->changed);
  }
  pthread_mutex_unlock(&driver->lock);
  return status;
}

static berth_status query_health(berth_driver* driver, uint32_t index, berth_chip_health* health,
                                 berth_error* error) {
  if (check_index(index, error) != BERTH_OK) return BERTH_INVALID_ARGUMENT;
  pthread_mutex_lock(&driver->lock);
  fill_struct(health, &driver->chips[index].health, sizeof(*health));
  pthread_mutex_unlock(&driver->lock);
  return BERTH_OK;
}

static berth_status reset(berth_driver* driver, uint32_t index, uint32_t level,
                          berth_error* error) {
  if (check_index(index, error) != BERTH_OK) return BERTH_INVALID_ARGUMENT;
  if (level != BERTH_RESET_COMPUTE_UNIT && level != BERTH_RESET_DOMAIN) {
    return fail(error, BERTH_UNSUPPORTED, "the toy chip has no reset of level %u", level);
  }
  chip* on = &driver->chips[index];
  pthread_mutex_lock(&driver->lock);
  const berth_status status = level == BERTH_RESET_DOMAIN ? BERTH_OK : check_present(on, error);
  if (status == BERTH_OK) {
    on->hung = true; /* So that it starts no further job meanwhile. */
    end_jobs(on, BERTH_ABORTED, "the chip was reset");
    on->hung = false;
    on->epoch += level == BERTH_RESET_DOMAIN ? 1 : 0;
    on->health.status = BERTH_OK;
    on->health.reason[0] = '\0';
    ++on->health.resets;
  }
  pthread_mutex_unlock(&driver->lock);
  return status;
}

static berth_status inject(berth_driver* driver, uint32_t index, const char* name,
                           uint32_t after_jobs, berth_error* error) {
  static const char* const kNames[FAULT_COUNT] = {"ccu-exception", "hang", "device-lost",
                                                  "submit-error", "allocation-failure"};
  if (check_index(index, error) != BERTH_OK) return BERTH_INVALID_ARGUMENT;
  int kind = 0;
  while (kind < FAULT_COUNT && strcmp(name, kNames[kind]) != 0) ++kind;
  if (kind == FAULT_COUNT) return fail(error, BERTH_UNSUPPORTED, "the toy chip has no such fault");
  chip* on = &driver->chips[index];
  pthread_mutex_lock(&driver->lock);
  on->armed[kind] = (uint64_t)after_jobs + 1;
  if (take_fault(on, DEVICE_LOST)) break_chip(on, BERTH_DEVICE_LOST); /* It needs no job. */
  pthread_mutex_unlock(&driver->lock);
  return BERTH_OK;
}

/* A5 */
static const void* get_extension(berth_driver* driver, const char* name) {
  static const berth_faults_extension kFaults = {sizeof(kFaults), inject};
  (void)driver;
  return strcmp(name, BERTH_FAULTS_EXTENSION) == 0 ? &kFaults : NULL;
}

void add_job_calls(berth_driver_api* api) {
  api->submit = submit;
  api->query_health = query_health;
  api->reset = reset;
  api->get_extension = get_extension;
}
