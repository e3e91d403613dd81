// ENTRY(kernel, type, quads of shared memory) for each compiled form of each kernel.

// clang-format off
#define FOR_EACH_QUANTIZED_TYPE(kernel, quads) \
  ENTRY(kernel, kQ8, quads) ENTRY(kernel, kQ4, quads) ENTRY(kernel, kQ41, quads) \
  ENTRY(kernel, kQ5, quads) ENTRY(kernel, kQ51, quads) \
  ENTRY(kernel, kQ4K, quads) ENTRY(kernel, kQ5K, quads) ENTRY(kernel, kQ6K, quads)
#define FOR_EACH_WEIGHT_TYPE(kernel, quads) \
  ENTRY(kernel, kF32, quads) ENTRY(kernel, kF16, quads) ENTRY(kernel, kBF16, quads) \
  FOR_EACH_QUANTIZED_TYPE(kernel, quads)
#define FOR_EACH_KV_TYPE(kernel, quads) \
  ENTRY(kernel, kF32, quads) ENTRY(kernel, kF16, quads) ENTRY(kernel, kUnpaged, quads)
// clang-format on

#ifndef ONLY_PORTABLE_KERNELS
// Each gives the very bits of the kernel that has its name without "Fast".
FOR_EACH_QUANTIZED_TYPE(FastMatvec, 2 * kThreads)
FOR_EACH_QUANTIZED_TYPE(FastTile, 3 * kTileRows * kTilePitch)
ENTRY(AllReduceNorm, kF32, kThreads)
ENTRY(AllToAll, kF32, 1)
#endif
ENTRY(Quantize, kF32, 1)
FOR_EACH_WEIGHT_TYPE(Matvec, 2 * kThreads)
FOR_EACH_WEIGHT_TYPE(Tile, 3 * kTileRows * kTilePitch)
ENTRY(JoinDepth, kF32, 1)
ENTRY(SortByExpert, kF32, kThreads)
ENTRY(StoreKv, kF32, 1)
ENTRY(StoreKv, kF16, 1)
FOR_EACH_KV_TYPE(Attention, 4 * kThreads + kMostHeadWidth)
FOR_EACH_KV_TYPE(TiledAttention, 4 * kThreads + kMostHeadWidth)
ENTRY(JoinChunks, kF32, 1)
ENTRY(Embed, kF32, 1)
ENTRY(Gather, kF32, 1)
ENTRY(Concat, kF32, 1)
ENTRY(Mix, kF32, 1)
ENTRY(Norm, kF32, kThreads)
ENTRY(Pool, kF32, kThreads)
ENTRY(Route, kF32, 1)
ENTRY(Elementwise, kF32, 1)
ENTRY(Elementwise, kI32, 1)
ENTRY(Elementwise, kSeries, 1)
ENTRY(Copy, kF32, 1)
ENTRY(Cast, kF32, 1)
ENTRY(Take, kF32, 1)
ENTRY(Resize, kF32, 1)
ENTRY(Reduce, kF32, kThreads)
ENTRY(Softmax, kF32, kThreads)
ENTRY(Softmax, kScores, kThreads)
ENTRY(TopK, kF32, kThreads)
ENTRY(BatchMatmul, kF32, 3 * kTileRows * kTilePitch)
ENTRY(Convolution, kF32, 3 * kTileRows * kTilePitch)
ENTRY(Convolution, kBF16, 3 * kTileRows * kTilePitch)
ENTRY(Convolution, kI8, 3 * kTileRows * kTilePitch)
ENTRY(NarrowConvolution, kF32, 1)
ENTRY(WindowPool, kF32, 1)
ENTRY(RotateHeads, kF32, 1)
ENTRY(Sinkhorn, kF32, 1)
ENTRY(StoreEntries, kF32, 1)
ENTRY(StoreEntries, kF16, 1)
ENTRY(LatentAttention, kF32, 2 * kThreads)
ENTRY(LatentAttention, kF16, 2 * kThreads)
ENTRY(SelectEntries, kF32, 2 * kThreads)
ENTRY(SelectEntries, kF16, 2 * kThreads)
ENTRY(CausalConvolution, kF32, 1)
ENTRY(DeltaRule, kF32, 1)
ENTRY(PoolBlocks, kF32, 1)

#undef FOR_EACH_KV_TYPE
#undef FOR_EACH_QUANTIZED_TYPE
#undef FOR_EACH_WEIGHT_TYPE
