// Every kernel, in an order in which nothing is used before it is defined.

// clang-format off
#include "kernels/gpu/source/layout.inc"
#include "kernels/gpu/source/common.inc"
#include "kernels/gpu/source/weights.inc"
#include "kernels/gpu/source/matmul.inc"
#include "kernels/gpu/source/matvec.inc"
#include "kernels/gpu/source/tile.inc"
#include "kernels/gpu/source/store_kv.inc"
#include "kernels/gpu/source/attention.inc"
#include "kernels/gpu/source/rows.inc"
#include "kernels/gpu/source/arithmetic.inc"
#include "kernels/gpu/source/series.inc"
#include "kernels/gpu/source/elements.inc"
#include "kernels/gpu/source/lines.inc"
#include "kernels/gpu/source/float_tile.inc"
#include "kernels/gpu/source/batch_matmul.inc"
#include "kernels/gpu/source/windows.inc"
#include "kernels/gpu/source/caches.inc"
#include "kernels/gpu/source/recurrent.inc"
#ifdef HAS_LINKS
#include "kernels/gpu/source/collectives.inc"
#endif
