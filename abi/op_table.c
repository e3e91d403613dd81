#include "abi/op_table.h"

#define OPTIONAL true
#define ROW_COUNT [BERTH_ROW_COUNT] = {"row_count", BERTH_ROLE_INDICES, "1", OPTIONAL}
#define NORM_OPERANDS                                                 \
  {                                                                   \
      ROW_COUNT,                                                      \
      [BERTH_NORM_X] = {"x", BERTH_ROLE_VALUES, "r,d"},               \
      [BERTH_NORM_WEIGHT] = {"weight", BERTH_ROLE_VECTOR, "d"},       \
      [BERTH_NORM_BIAS] = {"bias", BERTH_ROLE_VECTOR, "d", OPTIONAL}, \
      [BERTH_NORM_OUT] = {"out", BERTH_ROLE_RESULT, "r,d"},           \
  }

/* clang-format off */
static const berth_op_signature kOps[] = {
    [BERTH_OP_EMBED] = {
        "embed",
        "`out[i] = table[ids[i]] + addend[i]`. An id outside the table selects zeros. Without "
        "`ids`, row `i` has the id `i % n`.",
        {ROW_COUNT,
         [BERTH_EMBED_IDS] = {"ids", BERTH_ROLE_INDICES, "r", OPTIONAL},
         [BERTH_EMBED_TABLE] = {"table", BERTH_ROLE_WEIGHTS, "n,d"},
         [BERTH_EMBED_ADDEND] = {"addend", BERTH_ROLE_VALUES, "r,d", OPTIONAL},
         [BERTH_EMBED_OUT] = {"out", BERTH_ROLE_RESULT, "r,d"}}},

    [BERTH_OP_GATHER] = {
        "gather",
        "`out[i] = x[ids[i]]`. An id outside `x` selects zeros.",
        {ROW_COUNT,
         [BERTH_GATHER_IDS] = {"ids", BERTH_ROLE_INDICES, "r"},
         [BERTH_GATHER_X] = {"x", BERTH_ROLE_VALUES, "n,d"},
         [BERTH_GATHER_OUT] = {"out", BERTH_ROLE_RESULT, "r,d"}}},

    [BERTH_OP_RMS_NORM] = {
        "rms_norm",
        "In each row, `out = x / sqrt(mean(x^2) + epsilon) * weight + bias`.",
        NORM_OPERANDS,
        {{"epsilon", BERTH_ATTRIBUTE_REAL}}},

    [BERTH_OP_LAYER_NORM] = {
        "layer_norm",
        "`rms_norm` of each row less its mean.",
        NORM_OPERANDS,
        {{"epsilon", BERTH_ATTRIBUTE_REAL}}},

    [BERTH_OP_MATMUL] = {
        "matmul",
        "`out = activation(x * transpose(weight) + bias) + residual`.",
        {ROW_COUNT,
         [BERTH_MATMUL_X] = {"x", BERTH_ROLE_VALUES, "r,k"},
         [BERTH_MATMUL_WEIGHT] = {"weight", BERTH_ROLE_WEIGHTS, "n,k"},
         [BERTH_MATMUL_BIAS] = {"bias", BERTH_ROLE_VECTOR, "n", OPTIONAL},
         [BERTH_MATMUL_RESIDUAL] = {"residual", BERTH_ROLE_VALUES, "r,n", OPTIONAL},
         [BERTH_MATMUL_OUT] = {"out", BERTH_ROLE_RESULT, "r,n"}},
        {{"activation", BERTH_ATTRIBUTE_ACTIVATION}}},

    [BERTH_OP_GATED_MATMUL] = {
        "gated_matmul",
        "`out = activation(x * transpose(gate) + gate_bias)`, times "
        "`x * transpose(up) + up_bias` element by element. `gate` and `up` have one type.",
        {ROW_COUNT,
         [BERTH_GATED_X] = {"x", BERTH_ROLE_VALUES, "r,k"},
         [BERTH_GATED_GATE] = {"gate", BERTH_ROLE_WEIGHTS, "n,k"},
         [BERTH_GATED_GATE_BIAS] = {"gate_bias", BERTH_ROLE_VECTOR, "n", OPTIONAL},
         [BERTH_GATED_UP] = {"up", BERTH_ROLE_WEIGHTS, "n,k"},
         [BERTH_GATED_UP_BIAS] = {"up_bias", BERTH_ROLE_VECTOR, "n", OPTIONAL},
         [BERTH_GATED_OUT] = {"out", BERTH_ROLE_RESULT, "r,n"}},
        {{"activation", BERTH_ATTRIBUTE_ACTIVATION}}},

    [BERTH_OP_STORE_KV] = {
        "store_kv",
        "A row of `qkv` holds the query heads, then the key heads, then the value heads. Each "
        "query and key head goes through `rms_norm` if its norm is given, and is then rotated: "
        "with `h = floor(d / 2)`, elements `i` and `i + h` turn by the angle whose cosine is "
        "`rotation[i]` and whose sine is `rotation[i + h]`. Queries go to `queries`. Keys and "
        "values go to slot `position % s` of page `pages[lane][position / s]`, and f16 pages "
        "saturate. A masked row stores nothing, and its queries are unspecified.",
        {ROW_COUNT,
         [BERTH_STORE_QKV] = {"qkv", BERTH_ROLE_VALUES, "lt,gm+g+g,d"},
         [BERTH_STORE_POSITIONS] = {"positions", BERTH_ROLE_INDICES, "l,t"},
         [BERTH_STORE_PAGES] = {"pages", BERTH_ROLE_INDICES, "l,p"},
         [BERTH_STORE_KV] = {"kv", BERTH_ROLE_KV, "s,g,d"},
         [BERTH_STORE_QUERY_NORM] = {"query_norm", BERTH_ROLE_VECTOR, "d", OPTIONAL},
         [BERTH_STORE_KEY_NORM] = {"key_norm", BERTH_ROLE_VECTOR, "d", OPTIONAL},
         [BERTH_STORE_ROTATION] = {"rotation", BERTH_ROLE_VALUES, "lt,d", OPTIONAL},
         [BERTH_STORE_QUERIES] = {"queries", BERTH_ROLE_RESULT, "lt,g,m,d"}},
        {{"epsilon", BERTH_ATTRIBUTE_REAL}}},

    [BERTH_OP_PAGED_ATTENTION] = {
        "paged_attention",
        "`out = softmax(scale * query * transpose(keys)) * values`, over positions 0 to the "
        "row's own in its lane's pages. The `m` queries of a group share its keys and values. "
        "A masked row gives zeros.",
        {ROW_COUNT,
         [BERTH_PAGED_QUERIES] = {"queries", BERTH_ROLE_VALUES, "lt,g,m,d"},
         [BERTH_PAGED_POSITIONS] = {"positions", BERTH_ROLE_INDICES, "l,t"},
         [BERTH_PAGED_PAGES] = {"pages", BERTH_ROLE_INDICES, "l,p"},
         [BERTH_PAGED_KV] = {"kv", BERTH_ROLE_KV, "s,g,d"},
         [BERTH_PAGED_OUT] = {"out", BERTH_ROLE_RESULT, "lt,g,m,d"}},
        {{"scale", BERTH_ATTRIBUTE_REAL}}},

    [BERTH_OP_ALL_REDUCE_NORM] = {
        "all_reduce_norm",
        "A collective. `sum` is `residual` plus every chip's `part`, added in f32 in the order "
        "of the chips, so that all get the same bits. `out` is `layer_norm` of `sum` if `centre` "
        "is set, and else `rms_norm` of it.",
        {ROW_COUNT,
         [BERTH_REDUCE_PART] = {"part", BERTH_ROLE_VALUES, "r,d"},
         [BERTH_REDUCE_WEIGHT] = {"weight", BERTH_ROLE_VECTOR, "d"},
         [BERTH_REDUCE_BIAS] = {"bias", BERTH_ROLE_VECTOR, "d", OPTIONAL},
         [BERTH_REDUCE_RESIDUAL] = {"residual", BERTH_ROLE_VALUES, "r,d"},
         [BERTH_REDUCE_SUM] = {"sum", BERTH_ROLE_RESULT, "r,d"},
         [BERTH_REDUCE_OUT] = {"out", BERTH_ROLE_RESULT, "r,d"}},
        {{"epsilon", BERTH_ATTRIBUTE_REAL}, {"centre", BERTH_ATTRIBUTE_FLAG}},
        .collective = true},

    [BERTH_OP_ATTENTION] = {
        "attention",
        "Attention without KV pages, on `qkv` as `store_kv` takes it. Every row sees each row of "
        "its lane whose `mask` is not 0, including those past `row_count`. If there is none, it "
        "gives zeros.",
        {ROW_COUNT,
         [BERTH_ATTENTION_QKV] = {"qkv", BERTH_ROLE_VALUES, "lt,gm+g+g,d"},
         [BERTH_ATTENTION_MASK] = {"mask", BERTH_ROLE_INDICES, "l,t"},
         [BERTH_ATTENTION_OUT] = {"out", BERTH_ROLE_RESULT, "lt,g,m,d"}},
        {{"scale", BERTH_ATTRIBUTE_REAL}}},

    [BERTH_OP_POOL] = {
        "pool",
        "The mean of each lane's rows whose `mask` is not 0, or the first of them if `first` is "
        "set; zeros if there is none. `unit` divides it by its length, or by 1e-12 if that is more.",
        {ROW_COUNT,
         [BERTH_POOL_X] = {"x", BERTH_ROLE_VALUES, "lt,d"},
         [BERTH_POOL_MASK] = {"mask", BERTH_ROLE_INDICES, "l,t"},
         [BERTH_POOL_OUT] = {"out", BERTH_ROLE_RESULT, "l,d"}},
        {{"first", BERTH_ATTRIBUTE_FLAG}, {"unit", BERTH_ATTRIBUTE_FLAG}}},

    [BERTH_OP_CONCAT] = {
        "concat",
        "Each row of `out` is that of `left`, and then that of `right`.",
        {ROW_COUNT,
         [BERTH_CONCAT_LEFT] = {"left", BERTH_ROLE_VALUES, "r,k"},
         [BERTH_CONCAT_RIGHT] = {"right", BERTH_ROLE_VALUES, "r,n"},
         [BERTH_CONCAT_OUT] = {"out", BERTH_ROLE_RESULT, "r,k+n"}}},

    [BERTH_OP_ROUTE] = {
        "route",
        "Chooses the `c` highest scores of each row, highest first, and of equal ones the earlier. "
        "`choices` are their indices less `first`, and `gates` their softmax: among the chosen if "
        "`renormalize` is set, and else among all. Past the `e`th, a choice is -1 and its gate 0.",
        {ROW_COUNT,
         [BERTH_ROUTE_SCORES] = {"scores", BERTH_ROLE_VALUES, "r,e"},
         [BERTH_ROUTE_CHOICES] = {"choices", BERTH_ROLE_RESULT, "r,c"},
         [BERTH_ROUTE_GATES] = {"gates", BERTH_ROLE_RESULT, "r,c"}},
        {{"renormalize", BERTH_ATTRIBUTE_FLAG}, {"first", BERTH_ATTRIBUTE_INDEX}}},

    [BERTH_OP_EXPERT_GATED_MATMUL] = {
        "expert_gated_matmul",
        "For each choice of each row, `gated_matmul` of the row with that expert's matrices, "
        "which are in the slot `slots[choice]`, or without `slots` in the slot `choice`. A choice "
        "that is not from 0 to below `e` (or `w`, without `slots`) gives zeros. If an expert's "
        "slot does not exist, its results are left as they are, for a later run to fill in.",
        {ROW_COUNT,
         [BERTH_EXPERT_X] = {"x", BERTH_ROLE_VALUES, "r,k"},
         [BERTH_EXPERT_CHOICES] = {"choices", BERTH_ROLE_VALUES, "r,c"},
         [BERTH_EXPERT_SLOTS] = {"slots", BERTH_ROLE_INDICES, "e", OPTIONAL},
         [BERTH_EXPERT_WEIGHT] = {"gate", BERTH_ROLE_WEIGHTS, "w,n,k"},
         [BERTH_EXPERT_GATED_UP] = {"up", BERTH_ROLE_WEIGHTS, "w,n,k"},
         [BERTH_EXPERT_GATED_OUT] = {"out", BERTH_ROLE_RESULT, "r,c,n"}},
        {{"activation", BERTH_ATTRIBUTE_ACTIVATION}}},

    [BERTH_OP_EXPERT_MATMUL] = {
        "expert_matmul",
        "`out[i][j] = x[i][j] * transpose(weight)`, with the expert of `choices[i][j]`, found as "
        "in `expert_gated_matmul`.",
        {ROW_COUNT,
         [BERTH_EXPERT_X] = {"x", BERTH_ROLE_VALUES, "r,c,k"},
         [BERTH_EXPERT_CHOICES] = {"choices", BERTH_ROLE_VALUES, "r,c"},
         [BERTH_EXPERT_SLOTS] = {"slots", BERTH_ROLE_INDICES, "e", OPTIONAL},
         [BERTH_EXPERT_WEIGHT] = {"weight", BERTH_ROLE_WEIGHTS, "w,n,k"},
         [BERTH_EXPERT_MATMUL_OUT] = {"out", BERTH_ROLE_RESULT, "r,c,n"}}},

    [BERTH_OP_MIX] = {
        "mix",
        "`out[i]` is `residual[i]` plus each `gates[i][j] * x[i][j]`, added in the order of `j`. "
        "Without `gates`, each is 1.",
        {ROW_COUNT,
         [BERTH_MIX_X] = {"x", BERTH_ROLE_VALUES, "r,c,d"},
         [BERTH_MIX_GATES] = {"gates", BERTH_ROLE_VALUES, "r,c", OPTIONAL},
         [BERTH_MIX_RESIDUAL] = {"residual", BERTH_ROLE_VALUES, "r,d", OPTIONAL},
         [BERTH_MIX_OUT] = {"out", BERTH_ROLE_RESULT, "r,d"}}},
};
/* clang-format on */

const berth_op_signature* berth_find_op(uint32_t op) {
  return op > 0 && op < sizeof(kOps) / sizeof(kOps[0]) ? &kOps[op] : NULL;
}
