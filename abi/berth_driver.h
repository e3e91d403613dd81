/* The Berth driver ABI: all that a plugin needs to include. C11.
 *
 * A plugin is a shared library that exports berth_get_driver_api().
 *
 * Growth. A struct that starts with struct_size may gain members at its end.
 * Whoever allocates one zeroes it and sets struct_size. The other side accepts
 * any size that covers the members it needs, and touches nothing past it. Such
 * structs are passed one by one, or as arrays of pointers. All other structs
 * are frozen. Enumerations only gain values.
 *
 * Errors. A call that returns anything but BERTH_OK has had no effect and has
 * described the cause in `error`, which is never null. No exception may leave a
 * call, and a driver never ends the process.
 *
 * Threads. Any thread may make any call at any time, except that nothing
 * overlaps close() and no object is used during or after its release.
 *
 * Lifetimes. Pointers passed to a call are valid only during it. An object is
 * released after everything that refers to it: jobs, then plans, then programs
 * and memory.
 *
 * Queues, deadlines, quotas and the recovery policy are Berth's, not the driver's.
 *
 * The driver guide numbers the rules, and `berth conformance` checks them.
 */

#ifndef BERTH_DRIVER_H_
#define BERTH_DRIVER_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Changes only if growing the structs cannot express a change. */
#define BERTH_ABI_MAJOR 1

/* Whether the struct at `pointer` is large enough to have `member`. */
#define BERTH_HAS_MEMBER(type, pointer, member) \
  ((pointer)->struct_size >= offsetof(type, member) + sizeof((pointer)->member))

/* ---- Errors ---- */

typedef uint32_t berth_status;
enum {
  BERTH_OK = 0,
  BERTH_INVALID_ARGUMENT = 1,
  BERTH_UNSUPPORTED = 2, /* The message names the op, type or feature. */
  BERTH_OUT_OF_MEMORY = 3,
  BERTH_UNAVAILABLE = 4,   /* No hardware or system library, or a full queue. */
  BERTH_COMPUTE_FAULT = 5, /* The chip takes no job until it is reset, at any level. */
  BERTH_DEVICE_LOST = 6,   /* Every call on the chip fails until its domain is reset. */
  BERTH_ABORTED = 7,       /* A reset or close() ended the job, or made the object stale. */
  BERTH_INTERNAL = 8
};

/* Every char array in this header holds UTF-8 and ends in a NUL. */
typedef struct berth_error {
  char message[512];
} berth_error;

/* ---- Tensors and commands ---- */

enum {
  BERTH_TYPE_F32 = 1,
  BERTH_TYPE_F16 = 2,
  BERTH_TYPE_BF16 = 3,
  BERTH_TYPE_I32 = 4,
  BERTH_TYPE_U8 = 5,
  /* An f16 scale, then 32 signed bytes: value = scale * byte. GGUF's Q8_0. */
  BERTH_TYPE_Q8_0 = 6,
  /* An f16 scale, then 16 bytes. The low half of byte i is element i, and the
   * high half is element i + 16: value = scale * (half - 8). GGUF's Q4_0. */
  BERTH_TYPE_Q4_0 = 7,
  /* GGUF's blocks of these names, byte for byte. The first three have 32 elements, and the
   * others 256. */
  BERTH_TYPE_Q4_1 = 8,
  BERTH_TYPE_Q5_0 = 9,
  BERTH_TYPE_Q5_1 = 10,
  BERTH_TYPE_Q4_K = 11,
  BERTH_TYPE_Q5_K = 12,
  BERTH_TYPE_Q6_K = 13,
  BERTH_TYPE_I8 = 14,
  BERTH_TYPE_BOOL = 15, /* One byte, which is 0 or 1. */
  BERTH_TYPE_I64 = 16
};

#define BERTH_MAX_RANK 4
/* `elementwise` and `copy` see their operands through lists of strides, with up to this many. */
#define BERTH_MAX_VIEW_RANK 8

/* Row-major. A row runs along the last dimension and is zero-padded to whole
 * blocks of the type. Dimensions are at least 1; those past the rank are 0. */
typedef struct berth_tensor {
  uint32_t type;
  uint32_t rank;
  uint32_t dimensions[BERTH_MAX_RANK];
} berth_tensor;

enum {
  BERTH_SPACE_NONE = 0, /* An optional operand that is absent. */
  /* In these two, `location` is an id and the layout is the driver's choice. */
  BERTH_SPACE_PARAMETER = 1,
  BERTH_SPACE_KV = 2, /* The tensor describes the keys of one page. Values are alike. */
  /* In these three, `location` is a byte offset and a multiple of 4. */
  BERTH_SPACE_WORKSPACE = 3, /* Shared by a model's programs. Nothing in it outlives a job. */
  BERTH_SPACE_INPUT = 4,     /* Uploaded for each job. Commands only read it. */
  BERTH_SPACE_OUTPUT = 5,    /* Downloaded after each job. */
  /* `location` is the id of a parameter of rank 1, whose layout is never the driver's choice. The
   * tensor has that parameter's type and number of elements, in any shape. */
  BERTH_SPACE_CONSTANT = 6,
  /* `location` is a KV id, whose pages hold one tensor each and not keys and values. The tensor
   * describes a page, and the layout is the driver's choice. */
  BERTH_SPACE_STATE = 7
};

typedef struct berth_operand {
  uint32_t space;
  uint32_t reserved;
  uint64_t location;
  berth_tensor tensor;
} berth_operand;

/* The ops, and the positions of their operands. docs/ops.md gives their shapes,
 * attributes and arithmetic. Operand 0 of every op is the optional row count,
 * which some ops never have. */
enum {
  BERTH_OP_EMBED = 1,
  BERTH_OP_GATHER = 2,
  BERTH_OP_RMS_NORM = 3,
  BERTH_OP_LAYER_NORM = 4,
  BERTH_OP_MATMUL = 5,
  BERTH_OP_GATED_MATMUL = 6,
  BERTH_OP_STORE_KV = 7,
  BERTH_OP_PAGED_ATTENTION = 8,
  BERTH_OP_ALL_REDUCE_NORM = 9,
  BERTH_OP_ATTENTION = 10,
  BERTH_OP_POOL = 11,
  BERTH_OP_CONCAT = 12,
  BERTH_OP_ROUTE = 13,
  BERTH_OP_EXPERT_GATED_MATMUL = 14,
  BERTH_OP_EXPERT_MATMUL = 15,
  BERTH_OP_MIX = 16,
  BERTH_OP_ELEMENTWISE = 17,
  BERTH_OP_COPY = 18,
  BERTH_OP_CAST = 19,
  BERTH_OP_TAKE = 20,
  BERTH_OP_REDUCE = 21,
  BERTH_OP_SOFTMAX = 22,
  BERTH_OP_TOP_K = 23,
  BERTH_OP_RESIZE = 24,
  BERTH_OP_BATCH_MATMUL = 25,
  BERTH_OP_CONVOLUTION = 26,
  BERTH_OP_WINDOW_POOL = 27,
  BERTH_OP_DENSE_ATTENTION = 28,
  BERTH_OP_GROUPED_MATMUL = 29,
  BERTH_OP_ROTATE_HEADS = 30,
  BERTH_OP_SINKHORN = 31,
  BERTH_OP_ALL_TO_ALL = 32,
  BERTH_OP_STORE_ENTRIES = 33,
  BERTH_OP_LATENT_ATTENTION = 34,
  BERTH_OP_SELECT_ENTRIES = 35,
  BERTH_OP_CAUSAL_CONVOLUTION = 36,
  BERTH_OP_DELTA_RULE = 37,
  BERTH_OP_POOL_BLOCKS = 38
};
enum { BERTH_ROW_COUNT = 0 };
enum { BERTH_EMBED_IDS = 1, BERTH_EMBED_TABLE, BERTH_EMBED_ADDEND, BERTH_EMBED_OUT };
enum { BERTH_GATHER_IDS = 1, BERTH_GATHER_X, BERTH_GATHER_OUT };
enum { BERTH_NORM_X = 1, BERTH_NORM_WEIGHT, BERTH_NORM_BIAS, BERTH_NORM_OUT };
enum {
  BERTH_MATMUL_X = 1,
  BERTH_MATMUL_WEIGHT,
  BERTH_MATMUL_BIAS,
  BERTH_MATMUL_RESIDUAL,
  BERTH_MATMUL_OUT
};
enum {
  BERTH_GATED_X = 1,
  BERTH_GATED_GATE,
  BERTH_GATED_GATE_BIAS,
  BERTH_GATED_UP,
  BERTH_GATED_UP_BIAS,
  BERTH_GATED_OUT
};
enum {
  BERTH_STORE_QKV = 1,
  BERTH_STORE_POSITIONS,
  BERTH_STORE_PAGES,
  BERTH_STORE_KV,
  BERTH_STORE_QUERY_NORM,
  BERTH_STORE_KEY_NORM,
  BERTH_STORE_ROTATION,
  BERTH_STORE_QUERIES
};
enum {
  BERTH_PAGED_QUERIES = 1,
  BERTH_PAGED_POSITIONS,
  BERTH_PAGED_PAGES,
  BERTH_PAGED_KV,
  BERTH_PAGED_OUT,
  BERTH_PAGED_SINKS
};
enum {
  BERTH_REDUCE_PART = 1,
  BERTH_REDUCE_WEIGHT,
  BERTH_REDUCE_BIAS,
  BERTH_REDUCE_RESIDUAL,
  BERTH_REDUCE_SUM,
  BERTH_REDUCE_OUT
};
enum { BERTH_ATTENTION_QKV = 1, BERTH_ATTENTION_MASK, BERTH_ATTENTION_OUT };
enum { BERTH_POOL_X = 1, BERTH_POOL_MASK, BERTH_POOL_OUT };
enum { BERTH_CONCAT_LEFT = 1, BERTH_CONCAT_RIGHT, BERTH_CONCAT_OUT };
enum { BERTH_ROUTE_SCORES = 1, BERTH_ROUTE_CHOICES, BERTH_ROUTE_GATES };
/* The first four are those of both expert ops. */
enum { BERTH_EXPERT_X = 1, BERTH_EXPERT_CHOICES, BERTH_EXPERT_SLOTS, BERTH_EXPERT_WEIGHT };
enum { BERTH_EXPERT_MATMUL_OUT = 5 };
enum { BERTH_EXPERT_GATED_UP = 5, BERTH_EXPERT_GATED_OUT };
enum { BERTH_MIX_X = 1, BERTH_MIX_GATES, BERTH_MIX_RESIDUAL, BERTH_MIX_OUT };
enum { BERTH_ELEMENTWISE_A = 1, BERTH_ELEMENTWISE_B, BERTH_ELEMENTWISE_C, BERTH_ELEMENTWISE_OUT };
/* Those of copy, cast, reduce, softmax, window_pool, sinkhorn and all_to_all. */
enum { BERTH_UNARY_X = 1, BERTH_UNARY_OUT };
enum { BERTH_TAKE_X = 1, BERTH_TAKE_IDS, BERTH_TAKE_OUT };
enum { BERTH_TOP_X = 1, BERTH_TOP_VALUES, BERTH_TOP_INDICES };
enum { BERTH_RESIZE_X = 1, BERTH_RESIZE_IDS, BERTH_RESIZE_WEIGHTS, BERTH_RESIZE_OUT };
enum { BERTH_BATCH_A = 1, BERTH_BATCH_B, BERTH_BATCH_OUT };
enum {
  BERTH_CONVOLUTION_X = 1,
  BERTH_CONVOLUTION_WEIGHT,
  BERTH_CONVOLUTION_BIAS,
  BERTH_CONVOLUTION_RESIDUAL,
  BERTH_CONVOLUTION_OUT,
  BERTH_CONVOLUTION_SCALES,
  BERTH_CONVOLUTION_QUANTIZATION
};
enum {
  BERTH_DENSE_QUERIES = 1,
  BERTH_DENSE_KEYS,
  BERTH_DENSE_VALUES,
  BERTH_DENSE_BIAS,
  BERTH_DENSE_MASK,
  BERTH_DENSE_OUT
};
enum { BERTH_GROUPED_X = 1, BERTH_GROUPED_WEIGHT, BERTH_GROUPED_OUT };
enum { BERTH_ROTATE_X = 1, BERTH_ROTATE_NORM, BERTH_ROTATE_ROTATION, BERTH_ROTATE_OUT };
/* The first four of every op that has an operand in BERTH_SPACE_STATE. The table is of pages, or
 * for a recurrent op of slots. */
enum { BERTH_STATE_X = 1, BERTH_STATE_POSITIONS, BERTH_STATE_TABLE, BERTH_STATE };
enum { BERTH_ENTRIES_OUT = 5 };
enum {
  BERTH_LATENT_BLOCK_PAGES = 5,
  BERTH_LATENT_BLOCKS,
  BERTH_LATENT_SELECTION,
  BERTH_LATENT_SINKS,
  BERTH_LATENT_OUT
};
enum { BERTH_SELECT_WEIGHTS = 5, BERTH_SELECT_OUT };
enum { BERTH_CAUSAL_TAPS = 5, BERTH_CAUSAL_OUT };
enum { BERTH_DELTA_DECAY = 5, BERTH_DELTA_RATE, BERTH_DELTA_OUT };
enum { BERTH_BLOCKS_SCORES = 5, BERTH_BLOCKS_BIAS, BERTH_BLOCKS_OUT };

/* The positions of attributes, and of lists, where an op has many. */
enum { BERTH_FUNCTION = 0, BERTH_ALPHA, BERTH_BETA, BERTH_GROUPS }; /* elementwise, convolution */
enum { BERTH_X_OFFSET = 0, BERTH_OUT_OFFSET };                      /* copy */
enum { BERTH_AVERAGE = 0, BERTH_COUNT_PADS, BERTH_CEIL };           /* window_pool */
/* paged_attention, latent_attention */
enum { BERTH_SCALE = 0, BERTH_WINDOW_LENGTH, BERTH_BLOCK_LENGTH };
/* rotate_heads, delta_rule */
enum { BERTH_EPSILON = 0, BERTH_FIRST_ROTATED, BERTH_ADJACENT, BERTH_INVERSE };
enum { BERTH_KEY_HEADS = 1, BERTH_CYCLIC };
/* In elementwise and copy, list 0 is the shape, and list i has the strides of operand i. */
enum { BERTH_SHAPE = 0 };
/* The lists of convolution and window_pool. */
enum { BERTH_WINDOW = 0, BERTH_STRIDES, BERTH_DILATIONS, BERTH_PADS, BERTH_INPUT_DILATIONS };

/* Those before BERTH_FUNCTION_ADD take one operand. */
enum {
  BERTH_FUNCTION_IDENTITY = 0,
  BERTH_FUNCTION_ABS = 1,
  BERTH_FUNCTION_SIGN = 2,
  BERTH_FUNCTION_FLOOR = 3,
  BERTH_FUNCTION_CEIL = 4,
  BERTH_FUNCTION_ROUND = 5,
  BERTH_FUNCTION_SQRT = 6,
  BERTH_FUNCTION_EXP = 7,
  BERTH_FUNCTION_LOG = 8,
  BERTH_FUNCTION_SIN = 9,
  BERTH_FUNCTION_COS = 10,
  BERTH_FUNCTION_TAN = 11,
  BERTH_FUNCTION_ASIN = 12,
  BERTH_FUNCTION_ACOS = 13,
  BERTH_FUNCTION_ATAN = 14,
  BERTH_FUNCTION_SINH = 15,
  BERTH_FUNCTION_COSH = 16,
  BERTH_FUNCTION_TANH = 17,
  BERTH_FUNCTION_ASINH = 18,
  BERTH_FUNCTION_ACOSH = 19,
  BERTH_FUNCTION_ATANH = 20,
  BERTH_FUNCTION_ERF = 21,
  BERTH_FUNCTION_SIGMOID = 22,
  BERTH_FUNCTION_SOFTPLUS = 23,
  BERTH_FUNCTION_RELU = 24,
  BERTH_FUNCTION_LEAKY_RELU = 25,
  BERTH_FUNCTION_ELU = 26,
  BERTH_FUNCTION_CLIP = 27,
  BERTH_FUNCTION_HARD_SIGMOID = 28,
  BERTH_FUNCTION_HARD_SWISH = 29,
  BERTH_FUNCTION_SILU = 30,
  BERTH_FUNCTION_GELU_TANH = 31,
  BERTH_FUNCTION_GELU_ERF = 32,
  BERTH_FUNCTION_QUANTIZE = 33,
  BERTH_FUNCTION_ADD = 34,
  BERTH_FUNCTION_SUBTRACT = 35,
  BERTH_FUNCTION_MULTIPLY = 36,
  BERTH_FUNCTION_DIVIDE = 37,
  BERTH_FUNCTION_REMAINDER = 38,
  BERTH_FUNCTION_MINIMUM = 39,
  BERTH_FUNCTION_MAXIMUM = 40,
  BERTH_FUNCTION_POWER = 41,
  BERTH_FUNCTION_EQUAL = 42,
  BERTH_FUNCTION_LESS = 43,
  BERTH_FUNCTION_LESS_EQUAL = 44,
  BERTH_FUNCTION_BIT_AND = 45,
  BERTH_FUNCTION_BIT_OR = 46,
  BERTH_FUNCTION_BIT_XOR = 47,
  BERTH_FUNCTION_SHIFT_LEFT = 48,
  BERTH_FUNCTION_SHIFT_RIGHT = 49,
  BERTH_FUNCTION_SELECT = 50
};

enum {
  BERTH_REDUCTION_SUM = 0,
  BERTH_REDUCTION_MEAN = 1,
  BERTH_REDUCTION_PRODUCT = 2,
  BERTH_REDUCTION_MINIMUM = 3,
  BERTH_REDUCTION_MAXIMUM = 4
};

enum {
  BERTH_ACTIVATION_NONE = 0,
  BERTH_ACTIVATION_SILU = 1,
  BERTH_ACTIVATION_GELU_TANH = 2,
  BERTH_ACTIVATION_GELU_ERF = 3,
  BERTH_ACTIVATION_RELU = 4
};

typedef struct berth_list {
  const int64_t* values;
  uint64_t count;
} berth_list;

/* Berth has checked the shapes, that every operand lies inside its space, and
 * that no output overlaps another operand. Indices that come from data are the
 * driver's to bound.
 *
 * An op grows by gaining operands, attributes and lists at the end, so no position
 * ever changes. What it gains has a default that means the earlier behaviour. Absent
 * operands, attributes at their default and empty lists are left off the end. So a
 * driver must refuse a command that has more of any than it knows. */
typedef struct berth_command {
  size_t struct_size;
  uint32_t op;
  uint32_t operand_count;
  const berth_operand* operands;
  uint32_t attribute_count;
  const double* attributes;
  uint32_t result_mask; /* Bit i is set if the command writes operand i. */
  uint32_t list_count;
  const berth_list* lists;
} berth_command;

/* ---- Objects, which the driver defines ---- */

typedef struct berth_driver berth_driver;
typedef struct berth_memory berth_memory;
typedef struct berth_host_memory berth_host_memory;
typedef struct berth_program berth_program;
typedef struct berth_plan berth_plan;

/* Part of an allocation. `memory` is null if `size` is 0. */
typedef struct berth_span {
  berth_memory* memory;
  uint64_t offset;
  uint64_t size;
} berth_span;

/* ---- Opening and enumeration ---- */

typedef struct berth_completion {
  size_t struct_size;
  uint64_t job_id;
  berth_status status; /* The job's output is valid only if this is BERTH_OK. */
  uint32_t chip;       /* Where the failure began. */
  const char* message; /* Its root cause, or null. */
  /* Time taken, or 0 where the driver cannot tell. */
  uint64_t upload_ns;
  uint64_t compute_ns;
  uint64_t download_ns;
  /* From a simulator: the time that its cost model gives the job. Else 0. */
  uint64_t modelled_ns;
} berth_completion;

typedef struct berth_option {
  const char* key;
  const char* value;
} berth_option;

struct berth_device_info;

typedef struct berth_open_args {
  size_t struct_size;
  /* From the driver spec. A driver refuses a key that it does not know. */
  const berth_option* options;
  uint32_t option_count;
  /* The most host threads that the driver may compute on. 0 leaves it open. */
  uint32_t host_threads;
  /* Called exactly once for each submitted job, from any thread, once the device
   * has stopped touching the job's memory. It returns quickly and makes no call
   * into the driver. */
  void (*on_completion)(void* context, const berth_completion* completion);
  void* context;
  /* Unless the count is 0, Berth will use only these devices, which an earlier open() described.
   * A driver may ignore this. Or it lists just these, in their earlier order, and leaves the host's
   * other devices alone. It then lists one that has gone with chips that are lost. */
  const struct berth_device_info* const* wanted_devices;
  uint32_t wanted_device_count;
} berth_open_args;

typedef struct berth_driver_info {
  size_t struct_size;
  char name[32]; /* Lower-case letters. "sim" gives devices sim0, sim1, ... */
  char version[64];
  uint32_t device_count;
  uint32_t chip_count; /* Of all devices. Calls name a chip by its index below this. */
  /* Nonzero promises that a row's results are the same, bit for bit, whatever the
   * program, the row's place in it, the other rows and the pages used. */
  uint32_t deterministic;
  uint32_t runs_native_programs;
} berth_driver_info;

/* Devices and chips are listed in an order that follows the hardware's identity,
 * so that their ids survive a restart. */
typedef struct berth_device_info {
  size_t struct_size;
  char model[128];
  char hardware_id[64]; /* Unique on this host; empty if there is no hardware. */
  char bus_address[32];
  char firmware_version[64];
  int32_t numa_node; /* -1 if unknown. */
} berth_device_info;

/* A reset ends the jobs of every chip in its reach with BERTH_ABORTED before it
 * returns. From BERTH_RESET_CONFIGURATION up, it also makes their memory,
 * programs and plans stale: all that remains is to release them. */
enum {
  BERTH_RESET_COMPUTE_UNIT = 0,
  BERTH_RESET_CONFIGURATION = 1,
  BERTH_RESET_DOMAIN = 2,
  BERTH_RESET_WORKER = 3, /* A new process. Berth provides it; plugins do not. */
  BERTH_RESET_LEVEL_COUNT = 4
};

#define BERTH_NO_GROUP (-1)

typedef struct berth_chip_info {
  size_t struct_size;
  uint32_t device;
  uint32_t max_jobs_in_flight; /* Of one model. At least 1. */
  uint64_t memory_bytes;
  uint64_t alignment; /* Of every span's offset. A power of two, up to 256. */
  /* Chips with the same link group can share a plan. BERTH_NO_GROUP: no links. */
  int32_t link_group;
  /* At each level, a reset reaches all chips with the same group.
   * BERTH_NO_GROUP: the chip has no such reset. */
  int32_t reset_groups[BERTH_RESET_LEVEL_COUNT];
  uint64_t max_allocation_bytes; /* 0 if memory_bytes is the only limit. */
} berth_chip_info;

/* ---- Memory ---- */

typedef struct berth_memory_statistics {
  size_t struct_size;
  uint64_t used_bytes;
  uint64_t allocation_count;
} berth_memory_statistics;

/* Some rows of a parameter, in the layout that berth_tensor describes. */
typedef struct berth_tensor_rows {
  size_t struct_size;
  berth_tensor tensor;
  uint64_t first_row;
  uint64_t row_count;
  const void* data;
} berth_tensor_rows;

/* Page-aligned memory of Berth's, which stays put until it is unregistered. */
typedef struct berth_host_range {
  size_t struct_size;
  void* address;
  uint64_t size;
  int32_t descriptor; /* Maps the same bytes into another process. */
} berth_host_range;

/* ---- Programs and plans ---- */

/* One chip's part of one segment: commands, or else a native binary. */
typedef struct berth_program_desc {
  size_t struct_size;
  const char* name;
  const berth_command* const* commands;
  uint32_t command_count;
  const void* native_binary;
  uint64_t native_binary_size;
  uint64_t workspace_bytes;
  uint64_t input_bytes;
  uint64_t output_bytes;
} berth_program_desc;

typedef struct berth_program_size {
  size_t struct_size;
  uint64_t workspace_bytes; /* What the commands address, and the driver's scratch. */
  uint64_t code_bytes;      /* Chip memory that load_program() takes. */
} berth_program_size;

/* A copy between registered host memory and the device, of `device.size` bytes. */
typedef struct berth_transfer {
  berth_host_memory* host;
  uint64_t host_offset;
  berth_span device;
} berth_transfer;

/* What one chip does in a job, in order: uploads, the program, downloads. */
typedef struct berth_plan_part {
  size_t struct_size;
  berth_program* program;       /* Decides the chip, which all spans must be on. */
  const berth_span* parameters; /* By id. */
  uint32_t parameter_count;
  const berth_span* kv; /* By id, with kv_page_count pages in each. */
  uint32_t kv_count;
  uint32_t kv_page_count;
  berth_span workspace;
  berth_span input;
  berth_span output;
  const berth_transfer* uploads;
  uint32_t upload_count;
  const berth_transfer* downloads;
  uint32_t download_count;
  /* Null unless the KV ids differ in their number of pages. Then it has that number for each id,
   * and kv_page_count is 0. Only a model with a window or with BERTH_SPACE_STATE needs it. */
  const uint32_t* kv_page_counts;
} berth_plan_part;

typedef struct berth_plan_desc {
  size_t struct_size;
  const berth_plan_part* const* parts; /* By logical chip, each on a different chip. */
  uint32_t part_count;
} berth_plan_desc;

typedef struct berth_job {
  size_t struct_size;
  uint64_t id;      /* Never used twice. */
  berth_plan* plan; /* Has no other job in flight. */
} berth_job;

/* ---- Health ---- */

typedef struct berth_chip_health {
  size_t struct_size;
  /* BERTH_OK, or the BERTH_COMPUTE_FAULT or BERTH_DEVICE_LOST that awaits a reset. */
  berth_status status;
  char reason[256];
  uint32_t reset_level; /* The lowest that may clear `status`. */
  uint64_t jobs_in_flight;
  uint64_t jobs_completed; /* Successfully. These counters survive resets. */
  uint64_t jobs_failed;
  uint64_t resets;
  /* Changes whenever the chip gets on with a job, or waits for a peer. A chip that
   * holds a job while this stands still is hung. A driver that sees no finer
   * steps counts jobs. */
  uint64_t progress;
  /* What it has sent to other chips, and how long that took, or 0 where the driver
   * cannot tell. These survive resets too. */
  uint64_t link_bytes;
  uint64_t link_ns;
  /* The rest is 0 where the driver cannot tell. */
  uint64_t submissions; /* To the hardware's queue. This and the next survive resets. */
  uint64_t kernels_run; /* As the device itself has counted them. */
  uint64_t corrected_memory_errors;
  uint64_t uncorrected_memory_errors;
  uint64_t temperature_celsius;
  /* Empty unless `status` is a fault that no reset can clear. Then it is a sentence that says what
   * an operator must do, and Berth keeps the chip out of service until it is told otherwise. */
  char advice[256];
  char note[256]; /* What an operator should know of a chip that works. */
} berth_chip_health;

/* ---- Extension "faults": failing on request, to prove recovery ---- */

#define BERTH_FAULTS_EXTENSION "faults"

typedef struct berth_faults_extension {
  size_t struct_size;
  /* Arms the fault called `kind` (see docs/drivers.md), to strike once the chip has
   * started `after_jobs` more jobs. An unknown kind is BERTH_UNSUPPORTED. */
  berth_status (*inject)(berth_driver* driver, uint32_t chip, const char* kind, uint32_t after_jobs,
                         berth_error* error);
} berth_faults_extension;

/* ---- Extension "profile": the time of each command, for `berth profile` ---- */

#define BERTH_PROFILE_EXTENSION "profile"

/* In both calls, the plan has no job in flight. */
typedef struct berth_profile_extension {
  size_t struct_size;
  /* Says whether the plan's next jobs time their commands. A new plan's do not. */
  berth_status (*set_timing)(berth_driver* driver, berth_plan* plan, uint32_t is_on,
                             berth_error* error);
  /* Gives the time that each command of one part took in the plan's latest job, which succeeded.
   * It is BERTH_INVALID_ARGUMENT unless timing is on, the plan has that part, and `count` is the
   * number of the part's commands. */
  berth_status (*get_command_times)(berth_driver* driver, berth_plan* plan, uint32_t part,
                                    uint32_t count, uint64_t* nanoseconds, berth_error* error);
} berth_profile_extension;

/* ---- Extension "mapping": parameters that Berth keeps in a file, in the driver's layout ---- */

#define BERTH_MAPPING_EXTENSION "mapping"

/* For a chip that computes from host memory. */
typedef struct berth_mapping_extension {
  size_t struct_size;
  /* A number that differs wherever pack_tensor() would give other bytes: for another version of the
   * driver, or on another kind of host. */
  berth_status (*get_layout)(berth_driver* driver, uint32_t chip, uint64_t* layout,
                             berth_error* error);
  /* Is like write_tensor(), but stores the rows in `size` bytes of the host's that began as zeros.
   * It does not use the chip. */
  berth_status (*pack_tensor)(berth_driver* driver, uint32_t chip, const berth_tensor_rows* rows,
                              void* packed, uint64_t size, berth_error* error);
  /* Is like allocate(), but the memory starts with the first `size` bytes of an open file. The
   * driver never changes the file, and the caller may close it once this has returned. */
  berth_status (*map)(berth_driver* driver, uint32_t chip, int descriptor, uint64_t size,
                      berth_memory** memory, berth_error* error);
} berth_mapping_extension;

/* ---- The calls ---- */

typedef struct berth_driver_api {
  size_t struct_size;
  uint32_t abi_major; /* BERTH_ABI_MAJOR */

  berth_status (*open)(const berth_open_args* args, berth_driver** driver, berth_error* error);
  /* Ends jobs in flight with BERTH_ABORTED and releases every object left. */
  void (*close)(berth_driver* driver);

  /* What these four answer does not change while the driver is open. */
  berth_status (*get_driver_info)(berth_driver* driver, berth_driver_info* info,
                                  berth_error* error);
  berth_status (*get_device_info)(berth_driver* driver, uint32_t device, berth_device_info* info,
                                  berth_error* error);
  berth_status (*get_chip_info)(berth_driver* driver, uint32_t chip, berth_chip_info* info,
                                berth_error* error);
  /* Nonzero if the chip runs `op` where its weight or KV operands have `type`.
   * For an op with neither, `type` is BERTH_TYPE_F32. It is asked only about the
   * ops up to BERTH_OP_MIX: see supports_command(). */
  int (*supports)(berth_driver* driver, uint32_t chip, uint32_t op, uint32_t type);

  /* New memory reads as zeros. It counts as `size` rounded up to the alignment. */
  berth_status (*allocate)(berth_driver* driver, uint32_t chip, uint64_t size,
                           berth_memory** memory, berth_error* error);
  void (*free)(berth_driver* driver, berth_memory* memory);
  /* These three have finished when they return. No job in flight may use those bytes. */
  berth_status (*write)(berth_driver* driver, const berth_span* to, const void* data,
                        berth_error* error);
  berth_status (*read)(berth_driver* driver, const berth_span* from, void* data,
                       berth_error* error);
  /* Stores rows in the driver's own layout. `to` is the whole parameter, in new
   * memory. Rows arrive in order, in pieces of any size.
   *
   * A parameter [w, n, k] of an expert op is w slots, each in the layout of [n, k] and
   * as long as that measures, rounded up to the alignment. One slot may be written
   * again, as a tensor [n, k] of its own, while jobs read only the others. */
  berth_status (*write_tensor)(berth_driver* driver, const berth_span* to,
                               const berth_tensor_rows* rows, berth_error* error);
  berth_status (*get_memory_statistics)(berth_driver* driver, uint32_t chip,
                                        berth_memory_statistics* statistics, berth_error* error);

  /* Makes the range usable in transfers to and from `chip`. */
  berth_status (*register_host_memory)(berth_driver* driver, uint32_t chip,
                                       const berth_host_range* range, berth_host_memory** memory,
                                       berth_error* error);
  void (*unregister_host_memory)(berth_driver* driver, berth_host_memory* memory);

  /* The bytes that the driver's layout takes: for a parameter (BERTH_SPACE_PARAMETER),
   * for the keys and values of one page (BERTH_SPACE_KV), or for one page of BERTH_SPACE_STATE. */
  berth_status (*measure_tensor)(berth_driver* driver, uint32_t chip, uint32_t space,
                                 const berth_tensor* tensor, uint64_t* bytes, berth_error* error);
  berth_status (*measure_program)(berth_driver* driver, uint32_t chip,
                                  const berth_program_desc* desc, berth_program_size* size,
                                  berth_error* error);
  berth_status (*load_program)(berth_driver* driver, uint32_t chip, const berth_program_desc* desc,
                               berth_program** program, berth_error* error);
  void (*unload_program)(berth_driver* driver, berth_program* program);

  /* A plan fixes every address, so a driver can record it once and replay it. */
  berth_status (*create_plan)(berth_driver* driver, const berth_plan_desc* desc, berth_plan** plan,
                              berth_error* error);
  void (*destroy_plan)(berth_driver* driver, berth_plan* plan);

  /* Enqueues the job on all of its chips at once and returns without waiting. A
   * chip computes its jobs in order; transfers may overlap other jobs' compute.
   * If submit() fails, no completion follows. A failure on one chip ends the job
   * on its peers, and leaves them healthy. */
  berth_status (*submit)(berth_driver* driver, const berth_job* job, berth_error* error);

  /* Succeeds for a chip that is faulted or lost, too. */
  berth_status (*query_health)(berth_driver* driver, uint32_t chip, berth_chip_health* health,
                               berth_error* error);
  berth_status (*reset)(berth_driver* driver, uint32_t chip, uint32_t level, berth_error* error);

  /* Optional, like every call added after it: it may be null, or past struct_size.
   * Returns a table of further calls, or null for an unknown name. */
  const void* (*get_extension)(berth_driver* driver, const char* name);

  /* BERTH_OK if the chip runs the command, and else BERTH_UNSUPPORTED with the reason.
   * The answer depends on no operand's location, and does not change while the driver
   * is open. It takes the place of supports(). A driver without it is sent only
   * the ops up to BERTH_OP_MIX, with the operands, attributes and types that they
   * began with. */
  berth_status (*supports_command)(berth_driver* driver, uint32_t chip,
                                   const berth_command* command, berth_error* error);
} berth_driver_api;

/* The one symbol that a plugin exports. The table lives as long as the library. */
__attribute__((visibility("default"))) const berth_driver_api* berth_get_driver_api(void);

#ifdef __cplusplus
} /* extern "C" */
#endif

#endif /* BERTH_DRIVER_H_ */
