/* A Berth driver for a board with two toy chips, which run native programs and a few of
 * Berth's ops. Each chip is its own reset domain. driver.c is the entry point; the numbers in
 * comments are the rules of the driver guide. */

#ifndef TOY_H_
#define TOY_H_

#include <berth/berth_driver.h>
#include <pthread.h>
#include <stdbool.h>

#include "chip.h"

enum { CHIP_COUNT = 2, ALIGNMENT = 64, MEMORY_BYTES = 64 << 20 };

typedef enum fault {
  CCU_EXCEPTION,
  HANG,
  DEVICE_LOST,
  SUBMIT_ERROR,
  ALLOCATION_FAILURE,
  FAULT_COUNT
} fault;

/* The start of every object, which is one block from calloc(). */
typedef struct object {
  struct object* next; /* In the driver's list. */
  struct chip* chip;
  uint64_t epoch;
} object;

typedef struct chip {
  berth_driver* driver;
  uint32_t index;
  pthread_t thread;
  uint64_t epoch; /* Counts the resets that lost its memory. */
  berth_memory_statistics memory;
  berth_chip_health health;
  berth_plan* queue; /* Its jobs, oldest first. */
  bool computing;    /* The first of them, without the lock. */
  bool hung;
  uint64_t armed[FAULT_COUNT]; /* 0, or 1 more than the jobs to let pass. */
} chip;

struct berth_driver {
  void (*on_completion)(void* context, const berth_completion* completion);
  void* context;
  pthread_mutex_t lock; /* Guards all below, and the objects. */
  pthread_cond_t changed;
  bool closing;
  object* objects;
  chip chips[CHIP_COUNT];
};

struct berth_memory {
  object base;
  uint64_t size;
  unsigned char bytes[];
};

struct berth_host_memory {
  object base;
  uint64_t size;
  unsigned char* bytes;
};

typedef struct copy {
  void* to;
  const void* from;
  uint64_t size;
} copy;

/* A command as an instruction, whose places are still operands. */
typedef struct step {
  toy_instruction instruction;
  berth_operand operands[TOY_PLACES];
} step;

struct berth_plan {
  object base;
  toy_code code;
  toy_operands operands[TOY_MAX_LAYERS];
  uint32_t instruction_count;
  toy_instruction* instructions; /* They follow the copies. */
  uint64_t job_id; /* A plan has one job at most, so it is its own place in the queue. */
  berth_plan* next_job;
  uint32_t upload_count;
  uint32_t copy_count;
  copy copies[]; /* Uploads, then downloads. */
};

/* objects.c. Those that take an object or a chip need the lock. */
__attribute__((format(printf, 3, 4))) berth_status fail(berth_error* error, berth_status status,
                                                        const char* format, ...);
berth_status check_index(uint32_t index, berth_error* error);
berth_status fill_struct(void* out, const void* value, size_t size);
berth_status check_present(const chip* on, berth_error* error);
berth_status check_usable(const object* used, berth_error* error);
berth_status create_object(chip* on, size_t size, object** created, berth_error* error);
void release_object(berth_driver* driver, object* released); /* Takes the lock itself. */

/* memory.c */
berth_status find_span(const berth_span* span, unsigned char** bytes, berth_error* error);
void add_memory_calls(berth_driver_api* api);

/* ops.c */
uint64_t element_count(const berth_tensor* tensor);
berth_status translate(const berth_command* command, step* out, berth_error* error);

/* programs.c */
void add_program_calls(berth_driver_api* api);

/* jobs.c. The second and third need the lock. */
void* run_chip(void* argument);
bool take_fault(chip* on, fault kind);
void end_jobs(chip* on, berth_status status, const char* message);
void add_job_calls(berth_driver_api* api);

#endif /* TOY_H_ */
