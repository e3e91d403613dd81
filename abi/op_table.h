/* The definition of the op set. The verifier, the disassembler, docs/ops.md and
 * the kernels' tests all follow from this table. */

#ifndef BERTH_ABI_OP_TABLE_H_
#define BERTH_ABI_OP_TABLE_H_

#include <stdbool.h>
#include <stdint.h>

#include "abi/berth_driver.h"

#ifdef __cplusplus
extern "C" {
#endif

#define BERTH_MAX_OPERANDS 10
#define BERTH_MAX_ATTRIBUTES 4
#define BERTH_MAX_LISTS 5

/* The last op of the first release. A driver without supports_command() is sent no later one. */
#define BERTH_LAST_ORIGINAL_OP BERTH_OP_MIX

#define BERTH_TYPE_BIT(type) (UINT32_C(1) << (type))

/* What an operand is, which decides its spaces and types. */
typedef enum berth_role {
  BERTH_ROLE_NONE,    /* It is always absent. */
  BERTH_ROLE_VALUES,  /* f32, read. */
  BERTH_ROLE_INDICES, /* i32, read. */
  BERTH_ROLE_RESULT,  /* Written: f32, unless it has `types`. */
  BERTH_ROLE_VECTOR,  /* An f32 parameter. */
  BERTH_ROLE_WEIGHTS, /* A parameter of any weight type, unless it has `types`. */
  BERTH_ROLE_KV,      /* f32 or f16 pages. */
  BERTH_ROLE_ARRAY,   /* Read from a region or a constant: f32, unless it has `types`. */
  BERTH_ROLE_STATE    /* Pages in BERTH_SPACE_STATE: f32 or f16, unless it has `types`. */
} berth_role;

typedef struct berth_operand_signature {
  const char* name;
  berth_role role;
  /* Dimensions, separated by commas. Each is a sum of products of 1s and letters,
   * and a letter has one value in a command. "lt,d" is l times t, by d. A
   * capital letter is that letter's value or 1, and "*" is any shape. */
  const char* shape;
  bool optional;
  uint32_t types; /* BERTH_TYPE_BITs. */
} berth_operand_signature;

typedef enum berth_attribute_kind {
  BERTH_ATTRIBUTE_NONE,       /* Past the op's last attribute. */
  BERTH_ATTRIBUTE_FLAG,       /* 0 or 1. */
  BERTH_ATTRIBUTE_REAL,       /* Finite as an f32, and not negative. */
  BERTH_ATTRIBUTE_INDEX,      /* A whole number, below 2^24. */
  BERTH_ATTRIBUTE_ACTIVATION, /* A BERTH_ACTIVATION_* value. */
  BERTH_ATTRIBUTE_NUMBER,     /* Any f32 but a NaN. */
  BERTH_ATTRIBUTE_OFFSET,     /* A whole number of elements, below 2^31. */
  BERTH_ATTRIBUTE_FUNCTION,   /* A BERTH_FUNCTION_* value. */
  BERTH_ATTRIBUTE_REDUCTION   /* A BERTH_REDUCTION_* value. */
} berth_attribute_kind;

typedef struct berth_attribute_signature {
  const char* name;
  berth_attribute_kind kind;
  /* Those with a default follow those without, and every one that an op gains has one. */
  bool has_default;
  double default_value;
} berth_attribute_signature;

/* Of whole numbers. Every list may be empty, and the op's meaning says what that stands for. */
typedef struct berth_list_signature {
  const char* name;
  uint32_t length; /* 0 allows any up to BERTH_MAX_VIEW_RANK. */
  int64_t least;   /* Of its values, which are also below 2^31. */
} berth_list_signature;

typedef struct berth_function_signature {
  const char* name;
  const char* meaning; /* Null if it is C's function of that name. */
  uint32_t arity;
  uint32_t types; /* BERTH_TYPE_BITs: what its operands may be. */
  bool compares;  /* Its result is an i32 that is 0 or 1, whatever its operands are. */
} berth_function_signature;

typedef struct berth_op_signature {
  const char* name;
  const char* meaning;
  berth_operand_signature operands[BERTH_MAX_OPERANDS];
  berth_attribute_signature attributes[BERTH_MAX_ATTRIBUTES];
  /* All chips of a plan run their nth collective together, and each reads the
   * others' operand 1. */
  bool collective;
  berth_list_signature lists[BERTH_MAX_LISTS];
} berth_op_signature;

/* Null for an unknown op. Ops are numbered from 1 without gaps. */
const berth_op_signature* berth_find_op(uint32_t op);
/* Null for an unknown BERTH_FUNCTION_* value. They are numbered from 0 without gaps. */
const berth_function_signature* berth_find_function(uint32_t function);

#ifdef __cplusplus
} /* extern "C" */
#endif

#endif /* BERTH_ABI_OP_TABLE_H_ */
