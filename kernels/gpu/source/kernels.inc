// Every kernel, in an order in which nothing is used before it is defined.

// clang-format off
#include "kernels/gpu/source/layout.inc"
#include "kernels/gpu/source/common.inc"
#include "kernels/gpu/source/weights.inc"
#include "kernels/gpu/source/matvec.inc"
#include "kernels/gpu/source/tile.inc"
#include "kernels/gpu/source/store_kv.inc"
#include "kernels/gpu/source/attention.inc"
#include "kernels/gpu/source/rows.inc"
