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
#define BERTH_MAX_ATTRIBUTES 2

/* What an operand is, which decides its spaces and types. */
typedef enum berth_role {
  BERTH_ROLE_NONE,    /* Past the op's last operand. */
  BERTH_ROLE_VALUES,  /* f32, read. */
  BERTH_ROLE_INDICES, /* i32, read. */
  BERTH_ROLE_RESULT,  /* f32, written. */
  BERTH_ROLE_VECTOR,  /* An f32 parameter. */
  BERTH_ROLE_WEIGHTS, /* A parameter of any weight type. */
  BERTH_ROLE_KV       /* f32 or f16 pages. */
} berth_role;

typedef struct berth_operand_signature {
  const char* name;
  berth_role role;
  /* Dimensions, separated by commas. Each is a sum of products of 1s and letters,
   * and a letter has one value in a command. "lt,d" is l times t, by d. */
  const char* shape;
  bool optional;
} berth_operand_signature;

typedef enum berth_attribute_kind {
  BERTH_ATTRIBUTE_NONE,      /* Past the op's last attribute. */
  BERTH_ATTRIBUTE_FLAG,      /* 0 or 1. */
  BERTH_ATTRIBUTE_REAL,      /* Finite as an f32, and not negative. */
  BERTH_ATTRIBUTE_INDEX,     /* A whole number, below 2^24. */
  BERTH_ATTRIBUTE_ACTIVATION /* A BERTH_ACTIVATION_* value. */
} berth_attribute_kind;

typedef struct berth_attribute_signature {
  const char* name;
  berth_attribute_kind kind;
} berth_attribute_signature;

typedef struct berth_op_signature {
  const char* name;
  const char* meaning;
  berth_operand_signature operands[BERTH_MAX_OPERANDS];
  berth_attribute_signature attributes[BERTH_MAX_ATTRIBUTES];
  /* All chips of a plan run their nth collective together, and each reads the
   * others' operand 1. */
  bool collective;
} berth_op_signature;

/* Null for an unknown op. Ops are numbered from 1 without gaps. */
const berth_op_signature* berth_find_op(uint32_t op);

#ifdef __cplusplus
} /* extern "C" */
#endif

#endif /* BERTH_ABI_OP_TABLE_H_ */
