// What the host and the kernels agree on. README.md beside this file has the dialect.

// In a workgroup: the most that every Vulkan device allows.
CONSTANT(kThreads, 128u)

// As in berth_driver.h.
CONSTANT(kF32, 1u)
CONSTANT(kF16, 2u)
CONSTANT(kBF16, 3u)
CONSTANT(kQ8, 6u)
CONSTANT(kQ4, 7u)
CONSTANT(kQ41, 8u)
CONSTANT(kQ5, 9u)
CONSTANT(kQ51, 10u)
CONSTANT(kQ4K, 11u)
CONSTANT(kQ5K, 12u)
CONSTANT(kQ6K, 13u)
// The type of attention without pages.
CONSTANT(kUnpaged, 0u)

// A kernel's addresses. Unless it is a matmul, the first are its op's operands, and 0 if absent.
CONSTANT(kRowCount, 0u)
CONSTANT(kScratch, 8u)
CONSTANT(kCounter, 9u)
// Those of a matmul.
CONSTANT(kInput, 1u)
CONSTANT(kWeights, 2u)
CONSTANT(kBias, 3u)
CONSTANT(kUpWeights, 4u)
CONSTANT(kUpBiasOrResidual, 5u)
CONSTANT(kResult, 6u)
CONSTANT(kChoices, 7u)
CONSTANT(kSlots, 8u)

// A kernel's numbers. All have these.
CONSTANT(kGroups, 0u)
CONSTANT(kCounted, 1u)  // What it adds to the counter.
CONSTANT(kRows, 2u)
CONSTANT(kWidth, 3u)  // Of a row of the result, or of a head.
CONSTANT(kFirstAttribute, 4u)
CONSTANT(kSecondAttribute, 5u)
// Matmuls and the ops on rows.
CONSTANT(kDepth, 6u)  // The other dimension of the first input.
CONSTANT(kChoiceCount, 7u)
CONSTANT(kExpertCount, 8u)
CONSTANT(kSlotCount, 9u)
CONSTANT(kChoicesPerInput, 10u)
CONSTANT(kTasks, 11u)  // In a workgroup, each for a subgroup.
// Attention, which has one attribute.
CONSTANT(kLaneRows, 5u)
CONSTANT(kLanePages, 6u)
CONSTANT(kPageLength, 7u)
CONSTANT(kPageCount, 8u)
CONSTANT(kKeyHeads, 9u)
CONSTANT(kMembers, 10u)
CONSTANT(kSplits, 11u)

// Of a row that one workgroup takes, in the ops that only move or add.
CONSTANT(kStretch, 2048u)
// A tile has this many rows of activations, and twice as many of weights.
CONSTANT(kTileRows, 32u)
CONSTANT(kTilePitch, 9u)  // In quads. An odd one keeps rows in different banks.
CONSTANT(kMostHeadWidth, 256u)

CONSTANT(kNoExpert, 0xFFFFFFFFu)
CONSTANT(kAbsent, 0xFFFFFFFEu)
