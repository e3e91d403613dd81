"""Which instruction sets the kernels are compiled for."""

# Instruction sets that would gain nothing over a neighbour, and those whose
# vectors have no fixed size and so cannot be kept in arrays.
SKIPPED_TARGETS = [
    "HWY_SSSE3",
    "HWY_SSE4",
    "HWY_AVX10_2",
    "HWY_ALL_SVE",
    "HWY_RVV",
]
