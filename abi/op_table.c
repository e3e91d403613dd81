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
#define REQUIRED false
#define NO_ROW_COUNT [BERTH_ROW_COUNT] = {"row_count", BERTH_ROLE_NONE, "1", OPTIONAL}
#define DEFAULT(value) true, value
#define F32 BERTH_TYPE_BIT(BERTH_TYPE_F32)
#define I32 BERTH_TYPE_BIT(BERTH_TYPE_I32)
#define PLAIN                                                                    \
  (F32 | I32 | BERTH_TYPE_BIT(BERTH_TYPE_F16) | BERTH_TYPE_BIT(BERTH_TYPE_I64) | \
   BERTH_TYPE_BIT(BERTH_TYPE_I8) | BERTH_TYPE_BIT(BERTH_TYPE_U8) |               \
   BERTH_TYPE_BIT(BERTH_TYPE_BOOL))

/* clang-format off */
#define FUNCTION_ATTRIBUTES                                                 \
  {"function", BERTH_ATTRIBUTE_FUNCTION, DEFAULT(BERTH_FUNCTION_IDENTITY)}, \
  {"alpha", BERTH_ATTRIBUTE_NUMBER, DEFAULT(0)}, {"beta", BERTH_ATTRIBUTE_NUMBER, DEFAULT(0)}
#define POSITIONS [BERTH_STATE_POSITIONS] = {"positions", BERTH_ROLE_INDICES, "l,t"}
#define ENTRY_OPERANDS                                                   \
  POSITIONS, [BERTH_STATE_TABLE] = {"pages", BERTH_ROLE_INDICES, "l,p"}, \
  [BERTH_STATE] = {"cache", BERTH_ROLE_STATE, "s,d"}
#define RECURRENT_OPERANDS(shape)                                          \
  POSITIONS, [BERTH_STATE_TABLE] = {"slots", BERTH_ROLE_INDICES, "l,1+1"}, \
  [BERTH_STATE] = {"state", BERTH_ROLE_STATE, shape, REQUIRED, F32}
#define BLOCK_LENGTH {"block_length", BERTH_ATTRIBUTE_INDEX, DEFAULT(1)}
#define WINDOW_LISTS {"window", 2, 1}, {"strides", 2, 1}, {"dilations", 2, 1}, {"pads", 4, -INT32_MAX}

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
        "values go to slot `position % s` of page `pages[lane][position / s]`, and f16 and q8 pages "
        "saturate at 65504. In a q8 page, each head's key and value are rows of q8 blocks. A masked row stores nothing, and its queries are unspecified.",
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
        "A masked row gives zeros. With a `window`, a row sees only that many positions, ending "
        "with its own. Each query's `sinks` value is one more score, which is not scaled and has a "
        "value of zeros.",
        {ROW_COUNT,
         [BERTH_PAGED_QUERIES] = {"queries", BERTH_ROLE_VALUES, "lt,g,m,d"},
         [BERTH_PAGED_POSITIONS] = {"positions", BERTH_ROLE_INDICES, "l,t"},
         [BERTH_PAGED_PAGES] = {"pages", BERTH_ROLE_INDICES, "l,p"},
         [BERTH_PAGED_KV] = {"kv", BERTH_ROLE_KV, "s,g,d"},
         [BERTH_PAGED_OUT] = {"out", BERTH_ROLE_RESULT, "lt,g,m,d"},
         [BERTH_PAGED_SINKS] = {"sinks", BERTH_ROLE_VECTOR, "gm", OPTIONAL}},
        {{"scale", BERTH_ATTRIBUTE_REAL}, {"window", BERTH_ATTRIBUTE_INDEX, DEFAULT(0)}}},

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

    [BERTH_OP_ELEMENTWISE] = {
        "elementwise",
        "`out = function(a, b, c)` at each index of `shape`, in row-major order. An operand's "
        "element is at the sum of the index times its strides, so a stride of 0 broadcasts. "
        "Without strides it is row-major too, and without `shape` that is the length of `out`. "
        "Arithmetic on i32 wraps around.",
        {NO_ROW_COUNT,
         [BERTH_ELEMENTWISE_A] = {"a", BERTH_ROLE_ARRAY, "*", REQUIRED, F32 | I32},
         [BERTH_ELEMENTWISE_B] = {"b", BERTH_ROLE_ARRAY, "*", OPTIONAL, F32 | I32},
         [BERTH_ELEMENTWISE_C] = {"c", BERTH_ROLE_ARRAY, "*", OPTIONAL, F32 | I32},
         [BERTH_ELEMENTWISE_OUT] = {"out", BERTH_ROLE_RESULT, "*", REQUIRED, F32 | I32}},
        {FUNCTION_ATTRIBUTES},
        .lists = {{"shape", 0, 1}, {"a_strides"}, {"b_strides"}, {"c_strides"}}},

    [BERTH_OP_COPY] = {
        "copy",
        "Copies an element of `x` to `out` for each index of `shape`. Each side's element is found "
        "as in `elementwise`, from its offset on. No element of `out` is written twice, and those "
        "that are not written keep their values. Without `shape`, that is the length of `x`.",
        {NO_ROW_COUNT,
         [BERTH_UNARY_X] = {"x", BERTH_ROLE_ARRAY, "*", REQUIRED, F32 | I32},
         [BERTH_UNARY_OUT] = {"out", BERTH_ROLE_RESULT, "*", REQUIRED, F32 | I32}},
        {{"x_offset", BERTH_ATTRIBUTE_OFFSET, DEFAULT(0)},
         {"out_offset", BERTH_ATTRIBUTE_OFFSET, DEFAULT(0)}},
        .lists = {{"shape", 0, 1}, {"x_strides", 0, -INT32_MAX}, {"out_strides"}}},

    [BERTH_OP_CAST] = {
        "cast",
        "Gives each element another type. An i64 is first kept within the range of i32. A real "
        "becomes an integer by rounding toward zero and keeping it within that range, and a NaN "
        "becomes 0. A narrower integer takes the low bits, and a bool is whether the element is "
        "not 0. The bytes from the end of `out` to a multiple of 4 may be overwritten.",
        {NO_ROW_COUNT,
         [BERTH_UNARY_X] = {"x", BERTH_ROLE_ARRAY, "*", REQUIRED, PLAIN},
         [BERTH_UNARY_OUT] = {"out", BERTH_ROLE_RESULT, "*", REQUIRED, PLAIN}}},

    [BERTH_OP_TAKE] = {
        "take",
        "`out[o][m][i] = x[o][ids[m]][i]`. An id from `-n` to -1 counts from the end, and any other "
        "that is outside `x` selects zeros.",
        {NO_ROW_COUNT,
         [BERTH_TAKE_X] = {"x", BERTH_ROLE_ARRAY, "o,n,i", REQUIRED, F32 | I32},
         [BERTH_TAKE_IDS] = {"ids", BERTH_ROLE_ARRAY, "m", REQUIRED, I32},
         [BERTH_TAKE_OUT] = {"out", BERTH_ROLE_RESULT, "o,m,i", REQUIRED, F32 | I32}}},

    [BERTH_OP_REDUCE] = {
        "reduce",
        "The sum, mean, product, minimum or maximum along `n`, by the rules of `elementwise`.",
        {NO_ROW_COUNT,
         [BERTH_UNARY_X] = {"x", BERTH_ROLE_ARRAY, "o,n,i", REQUIRED, F32 | I32},
         [BERTH_UNARY_OUT] = {"out", BERTH_ROLE_RESULT, "o,i", REQUIRED, F32 | I32}},
        {{"reduction", BERTH_ATTRIBUTE_REDUCTION, DEFAULT(BERTH_REDUCTION_SUM)}}},

    [BERTH_OP_SOFTMAX] = {
        "softmax",
        "`exp(x - maximum(x))` over its sum along `n`, or the logarithm of that if `log` is set.",
        {NO_ROW_COUNT,
         [BERTH_UNARY_X] = {"x", BERTH_ROLE_ARRAY, "o,n,i"},
         [BERTH_UNARY_OUT] = {"out", BERTH_ROLE_RESULT, "o,n,i"}},
        {{"log", BERTH_ATTRIBUTE_FLAG, DEFAULT(0)}}},

    [BERTH_OP_TOP_K] = {
        "top_k",
        "The `k` highest elements along `n`, highest first, or the lowest if `lowest` is set. Of "
        "equal ones the earlier comes first. A NaN is higher than any number. `k` is at most `n`.",
        {NO_ROW_COUNT,
         [BERTH_TOP_X] = {"x", BERTH_ROLE_ARRAY, "o,n,i", REQUIRED, F32 | I32},
         [BERTH_TOP_VALUES] = {"values", BERTH_ROLE_RESULT, "o,k,i", REQUIRED, F32 | I32},
         [BERTH_TOP_INDICES] = {"indices", BERTH_ROLE_RESULT, "o,k,i", REQUIRED, I32}},
        {{"lowest", BERTH_ATTRIBUTE_FLAG, DEFAULT(0)}}},

    [BERTH_OP_RESIZE] = {
        "resize",
        "Resamples one axis from a table: `out[o][m][i]` is the sum over `t` of "
        "`weights[m][t] * x[o][ids[m][t]][i]`. An id that is not from 0 to below `n` adds nothing.",
        {NO_ROW_COUNT,
         [BERTH_RESIZE_X] = {"x", BERTH_ROLE_ARRAY, "o,n,i"},
         [BERTH_RESIZE_IDS] = {"ids", BERTH_ROLE_ARRAY, "m,t", REQUIRED, I32},
         [BERTH_RESIZE_WEIGHTS] = {"weights", BERTH_ROLE_ARRAY, "m,t"},
         [BERTH_RESIZE_OUT] = {"out", BERTH_ROLE_RESULT, "o,m,i"}}},

    [BERTH_OP_BATCH_MATMUL] = {
        "batch_matmul",
        "`out[l] = a[l] * b[l]`. `b` is `[L,k,n]`, or `[L,n,k]` if `transposed` is set.",
        {NO_ROW_COUNT,
         [BERTH_BATCH_A] = {"a", BERTH_ROLE_ARRAY, "L,m,k"},
         [BERTH_BATCH_B] = {"b", BERTH_ROLE_ARRAY, "L,p,q"},
         [BERTH_BATCH_OUT] = {"out", BERTH_ROLE_RESULT, "l,m,n"}},
        {{"transposed", BERTH_ATTRIBUTE_FLAG, DEFAULT(0)}}},

    [BERTH_OP_CONVOLUTION] = {
        "convolution",
        "`out = function(convolve(x, weight) + bias + residual)`, with channels last and a function "
        "of one operand. A row of `weight` has the window's rows, then its columns, then the "
        "`c / groups` channels of that row's group. `pads` are the zeros before both axes and then "
        "after both, and crop if negative. `input_dilations` spread `x` out with zeros first, which "
        "makes a transposed convolution. An empty list is all ones, or for `pads` all zeros. "
        "An i8 weight, and no other, has `scales` and `quantization`, which holds a step and a whole "
        "zero point from 0 to 255. Each `x` becomes `round(x / step) + zero`, kept from 0 to 255, "
        "less the zero point. The products are added exactly, and the sum is multiplied by "
        "`step * scales[n]`.",
        {NO_ROW_COUNT,
         [BERTH_CONVOLUTION_X] = {"x", BERTH_ROLE_VALUES, "b,h,w,c"},
         [BERTH_CONVOLUTION_WEIGHT] = {
             "weight", BERTH_ROLE_WEIGHTS, "n,k", REQUIRED,
             F32 | BERTH_TYPE_BIT(BERTH_TYPE_BF16) | BERTH_TYPE_BIT(BERTH_TYPE_I8)},
         [BERTH_CONVOLUTION_BIAS] = {"bias", BERTH_ROLE_VECTOR, "n", OPTIONAL},
         [BERTH_CONVOLUTION_RESIDUAL] = {"residual", BERTH_ROLE_VALUES, "b,y,z,n", OPTIONAL},
         [BERTH_CONVOLUTION_OUT] = {"out", BERTH_ROLE_RESULT, "b,y,z,n"},
         [BERTH_CONVOLUTION_SCALES] = {"scales", BERTH_ROLE_VECTOR, "n", OPTIONAL},
         [BERTH_CONVOLUTION_QUANTIZATION] = {"quantization", BERTH_ROLE_ARRAY, "1+1", OPTIONAL}},
        {FUNCTION_ATTRIBUTES, {"groups", BERTH_ATTRIBUTE_INDEX, DEFAULT(1)}},
        .lists = {WINDOW_LISTS, {"input_dilations", 2, 1}}},

    [BERTH_OP_WINDOW_POOL] = {
        "window_pool",
        "The maximum of each window's elements of `x`, or their mean if `average` is set. The lists "
        "are those of `convolution`. With `count_pads`, the mean counts the pads as zeros. `ceil` "
        "adds a window that reaches past the pads, unless it would start after the end of `x`. A "
        "window with nothing to count gives minus infinity as its maximum and 0 as its mean.",
        {NO_ROW_COUNT,
         [BERTH_UNARY_X] = {"x", BERTH_ROLE_VALUES, "b,h,w,c"},
         [BERTH_UNARY_OUT] = {"out", BERTH_ROLE_RESULT, "b,y,z,c"}},
        {{"average", BERTH_ATTRIBUTE_FLAG, DEFAULT(0)},
         {"count_pads", BERTH_ATTRIBUTE_FLAG, DEFAULT(0)},
         {"ceil", BERTH_ATTRIBUTE_FLAG, DEFAULT(0)}},
        .lists = {WINDOW_LISTS}},

    [BERTH_OP_DENSE_ATTENTION] = {
        "dense_attention",
        "`out = softmax(scale * queries * transpose(keys) + bias) * values` for each lane `l` and "
        "head `h`. A key whose `mask` is 0 has the score minus infinity. If every key has that "
        "score, the result is zeros.",
        {NO_ROW_COUNT,
         [BERTH_DENSE_QUERIES] = {"queries", BERTH_ROLE_ARRAY, "l,t,h,d"},
         [BERTH_DENSE_KEYS] = {"keys", BERTH_ROLE_ARRAY, "l,s,h,d"},
         [BERTH_DENSE_VALUES] = {"values", BERTH_ROLE_ARRAY, "l,s,h,e"},
         [BERTH_DENSE_BIAS] = {"bias", BERTH_ROLE_ARRAY, "L,H,T,s", OPTIONAL},
         [BERTH_DENSE_MASK] = {"mask", BERTH_ROLE_ARRAY, "l,s", OPTIONAL, I32},
         [BERTH_DENSE_OUT] = {"out", BERTH_ROLE_RESULT, "l,t,h,e"}},
        {{"scale", BERTH_ATTRIBUTE_REAL}}},

    [BERTH_OP_GROUPED_MATMUL] = {
        "grouped_matmul",
        "`out[i][j] = x[i][j] * transpose(weight[j])`.",
        {ROW_COUNT,
         [BERTH_GROUPED_X] = {"x", BERTH_ROLE_VALUES, "r,g,k"},
         [BERTH_GROUPED_WEIGHT] = {"weight", BERTH_ROLE_WEIGHTS, "g,n,k"},
         [BERTH_GROUPED_OUT] = {"out", BERTH_ROLE_RESULT, "r,g,n"}}},

    [BERTH_OP_ROTATE_HEADS] = {
        "rotate_heads",
        "Each head goes through `rms_norm` if `norm` is given. Then its `q` elements from `first` "
        "on are rotated as in `store_kv`, and `q` is even. With `adjacent`, pair `i` is their "
        "elements `2i` and `2i + 1`. With `inverse`, the pairs turn the other way.",
        {ROW_COUNT,
         [BERTH_ROTATE_X] = {"x", BERTH_ROLE_VALUES, "r,g,d"},
         [BERTH_ROTATE_NORM] = {"norm", BERTH_ROLE_VECTOR, "d", OPTIONAL},
         [BERTH_ROTATE_ROTATION] = {"rotation", BERTH_ROLE_VALUES, "r,q", OPTIONAL},
         [BERTH_ROTATE_OUT] = {"out", BERTH_ROLE_RESULT, "r,g,d"}},
        {{"epsilon", BERTH_ATTRIBUTE_REAL},
         {"first", BERTH_ATTRIBUTE_INDEX, DEFAULT(0)},
         {"adjacent", BERTH_ATTRIBUTE_FLAG, DEFAULT(0)},
         {"inverse", BERTH_ATTRIBUTE_FLAG, DEFAULT(0)}}},

    [BERTH_OP_SINKHORN] = {
        "sinkhorn",
        "Makes the rows and columns of each matrix add up to about 1. It takes the softmax of each "
        "row and adds `epsilon`. Then it divides each column by its sum plus `epsilon`, and "
        "`rounds` more times does that to each row and then to each column. `c` is at most 16, and "
        "`rounds` at most 64.",
        {ROW_COUNT,
         [BERTH_UNARY_X] = {"x", BERTH_ROLE_VALUES, "r,c,c"},
         [BERTH_UNARY_OUT] = {"out", BERTH_ROLE_RESULT, "r,c,c"}},
        {{"epsilon", BERTH_ATTRIBUTE_REAL}, {"rounds", BERTH_ATTRIBUTE_INDEX}}},

    [BERTH_OP_ALL_TO_ALL] = {
        "all_to_all",
        "A collective. `out[j]` is `x[piece]` of the plan's chip `j`, or zeros if the plan has no "
        "such chip. `piece` is below `c`, and is usually the chip's own number.",
        {NO_ROW_COUNT,
         [BERTH_UNARY_X] = {"x", BERTH_ROLE_VALUES, "c,r,d"},
         [BERTH_UNARY_OUT] = {"out", BERTH_ROLE_RESULT, "c,r,d"}},
        {{"piece", BERTH_ATTRIBUTE_INDEX}},
        .collective = true},

    [BERTH_OP_STORE_ENTRIES] = {
        "store_entries",
        "Stores each row whose position ends a block, as the entry `position / block_length`. f16 "
        "pages saturate. `out` is a copy of `positions`, for the commands that read the entries.",
        {NO_ROW_COUNT,
         [BERTH_STATE_X] = {"x", BERTH_ROLE_VALUES, "lt,d"},
         ENTRY_OPERANDS,
         [BERTH_ENTRIES_OUT] = {"out", BERTH_ROLE_RESULT, "l,t", REQUIRED, I32}},
        {BLOCK_LENGTH}},

    [BERTH_OP_LATENT_ATTENTION] = {
        "latent_attention",
        "Attention in which all `h` heads share one entry for each token. The entry is the key, and "
        "its first `e` elements are the value. A row sees the entries of `cache` up to its own "
        "position, within any `window`. In the same softmax it sees the entries of `blocks` whose "
        "blocks have ended: all of them, or those that `selection` lists. A listed number that is "
        "no such entry is ignored. `sinks` are as in `paged_attention`. A row that sees nothing "
        "gives zeros. Both caches have one type.",
        {NO_ROW_COUNT,
         [BERTH_STATE_X] = {"queries", BERTH_ROLE_VALUES, "lt,h,d"},
         ENTRY_OPERANDS,
         [BERTH_LATENT_BLOCK_PAGES] = {"block_pages", BERTH_ROLE_INDICES, "l,q", OPTIONAL},
         [BERTH_LATENT_BLOCKS] = {"blocks", BERTH_ROLE_STATE, "u,d", OPTIONAL},
         [BERTH_LATENT_SELECTION] = {"selection", BERTH_ROLE_VALUES, "lt,c", OPTIONAL},
         [BERTH_LATENT_SINKS] = {"sinks", BERTH_ROLE_VECTOR, "h", OPTIONAL},
         [BERTH_LATENT_OUT] = {"out", BERTH_ROLE_RESULT, "lt,h,e"}},
        {{"scale", BERTH_ATTRIBUTE_REAL},
         {"window", BERTH_ATTRIBUTE_INDEX, DEFAULT(0)},
         BLOCK_LENGTH}},

    [BERTH_OP_SELECT_ENTRIES] = {
        "select_entries",
        "Scores each entry whose block has ended by the row's position: the sum over the heads of "
        "`weights * max(0, query * entry)`. `out` has the numbers of the `c` highest, in rising "
        "order, and then -1 if there are fewer. Of equal scores the earlier is chosen. If a score "
        "is not finite, the whole row is NaNs.",
        {NO_ROW_COUNT,
         [BERTH_STATE_X] = {"queries", BERTH_ROLE_VALUES, "lt,h,d"},
         ENTRY_OPERANDS,
         [BERTH_SELECT_WEIGHTS] = {"weights", BERTH_ROLE_VALUES, "lt,h"},
         [BERTH_SELECT_OUT] = {"out", BERTH_ROLE_RESULT, "lt,c"}},
        {BLOCK_LENGTH}},

    [BERTH_OP_CAUSAL_CONVOLUTION] = {
        "causal_convolution",
        "A recurrent op, whose state is the last `w` rows of `x`, oldest first. A row of `out` is "
        "the activation of the sum of those rows and its own, each times its row of `taps` element "
        "by element. `w` is at most 15.",
        {NO_ROW_COUNT,
         [BERTH_STATE_X] = {"x", BERTH_ROLE_VALUES, "lt,d"},
         RECURRENT_OPERANDS("w,d"),
         [BERTH_CAUSAL_TAPS] = {"taps", BERTH_ROLE_ARRAY, "w+1,d"},
         [BERTH_CAUSAL_OUT] = {"out", BERTH_ROLE_RESULT, "lt,d"}},
        {{"activation", BERTH_ATTRIBUTE_ACTIVATION}}},

    [BERTH_OP_DELTA_RULE] = {
        "delta_rule",
        "A recurrent op, whose state is a matrix `S` for each of `h` heads. A row of `qkv` has "
        "`key_heads` queries and as many keys, of `k` elements each, and then `h` values. Head `j` "
        "uses the query and key `j / (h / key_heads)`, or with `cyclic` `j % key_heads`. Both are "
        "divided by `sqrt(sum of squares + epsilon)`. For each row, `S` is first multiplied by "
        "`decay`. Then it gains `transpose(key) * (value - key * S) * rate`, and "
        "`out = query * S / sqrt(k)`.",
        {NO_ROW_COUNT,
         [BERTH_STATE_X] = {"qkv", BERTH_ROLE_VALUES, "lt,gk+gk+hd"},
         RECURRENT_OPERANDS("h,k,d"),
         [BERTH_DELTA_DECAY] = {"decay", BERTH_ROLE_VALUES, "lt,h"},
         [BERTH_DELTA_RATE] = {"rate", BERTH_ROLE_VALUES, "lt,h"},
         [BERTH_DELTA_OUT] = {"out", BERTH_ROLE_RESULT, "lt,h,d"}},
        {{"epsilon", BERTH_ATTRIBUTE_REAL},
         {"key_heads", BERTH_ATTRIBUTE_INDEX},
         {"cyclic", BERTH_ATTRIBUTE_FLAG, DEFAULT(0)}}},

    [BERTH_OP_POOL_BLOCKS] = {
        "pool_blocks",
        "A recurrent op that pools each block of `m` positions. In each channel it takes the "
        "softmax of `scores + bias[position % m]` over the block, and sums `x` with those weights. "
        "The row that ends a block gets the result, and the others get zeros. `n` is `d`, or with "
        "`overlap` twice that: then channel `i` pools channel `i` of the block before and channel "
        "`d + i` of its own. The state is each channel's highest score, total weight and sum so far.",
        {NO_ROW_COUNT,
         [BERTH_STATE_X] = {"x", BERTH_ROLE_VALUES, "lt,n"},
         RECURRENT_OPERANDS("1+1+1,n"),
         [BERTH_BLOCKS_SCORES] = {"scores", BERTH_ROLE_VALUES, "lt,n"},
         [BERTH_BLOCKS_BIAS] = {"bias", BERTH_ROLE_ARRAY, "m,n"},
         [BERTH_BLOCKS_OUT] = {"out", BERTH_ROLE_RESULT, "lt,d"}},
        {{"overlap", BERTH_ATTRIBUTE_FLAG, DEFAULT(0)}}},
};
/* clang-format on */

const berth_op_signature* berth_find_op(uint32_t op) {
  return op > 0 && op < sizeof(kOps) / sizeof(kOps[0]) ? &kOps[op] : NULL;
}
