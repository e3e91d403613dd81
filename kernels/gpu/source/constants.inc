// What the host and the kernels agree on. README.md beside this file has the dialect.

// In a workgroup: the most that every Vulkan device allows.
CONSTANT(kThreads, 128u)

// As in berth_driver.h.
CONSTANT(kF32, 1u)
CONSTANT(kF16, 2u)
CONSTANT(kBF16, 3u)
CONSTANT(kI32, 4u)
CONSTANT(kU8, 5u)
CONSTANT(kQ8, 6u)
CONSTANT(kQ4, 7u)
CONSTANT(kQ41, 8u)
CONSTANT(kQ5, 9u)
CONSTANT(kQ51, 10u)
CONSTANT(kQ4K, 11u)
CONSTANT(kQ5K, 12u)
CONSTANT(kQ6K, 13u)
CONSTANT(kI8, 14u)
CONSTANT(kBool, 15u)
CONSTANT(kI64, 16u)
// Forms of a kernel that no type stands for: attention without pages, elementwise with a function
// that takes a series, and the softmax of dense_attention.
CONSTANT(kUnpaged, 0u)
CONSTANT(kSeries, 0u)
CONSTANT(kScores, 0u)

#include "kernels/gpu/source/function_ids.inc"

// A kernel's addresses. Unless it is a matmul, the first are its op's operands, and 0 if absent.
CONSTANT(kRowCount, 0u)
CONSTANT(kTable, 0u)  // A general op has no row count. See Dispatch::table.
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
// A collective has a table, so its row count is here.
CONSTANT(kCollectiveRowCount, 7u)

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
// How many workgroups share the depth of a tile, or the row of a norm.
CONSTANT(kParts, 11u)
// Attention. Its numbers are all taken, so the window is passed as an address.
CONSTANT(kSinks, 6u)
CONSTANT(kWindow, 7u)
CONSTANT(kLaneRows, 5u)
CONSTANT(kLanePages, 6u)
CONSTANT(kPageLength, 7u)
CONSTANT(kPageCount, 8u)
CONSTANT(kKeyHeads, 9u)
CONSTANT(kMembers, 10u)
CONSTANT(kSplits, 11u)
// The ops with state, which also have kLaneRows, kDepth, kPageCount and kTasks. The first rows of
// their table describe their caches.
CONSTANT(kMode, 7u)  // A window, the length of a block, or a flag.
CONSTANT(kHeadCount, 9u)
CONSTANT(kListed, 10u)  // The length of a selection, or the number of key heads.
// rotate_heads, which has four attributes, and kTasks.
CONSTANT(kFirstRotated, 5u)
CONSTANT(kAdjacent, 6u)
CONSTANT(kInverse, 7u)
CONSTANT(kRotated, 8u)
// The general ops, which have up to four attributes.
CONSTANT(kCount, 2u)  // Of the elements, lines or pixels that the workgroups share out.
CONSTANT(kFunction, 4u)
CONSTANT(kAlpha, 5u)
CONSTANT(kBeta, 6u)
CONSTANT(kChannelGroups, 7u)
CONSTANT(kLength, 8u)  // Of a line of the input, of a sum of products, or of a list of axes.
CONSTANT(kElementType, 9u)
// Those that work along the middle axis of [o, n, i]. Their kWidth is i.
CONSTANT(kResultLength, 10u)
CONSTANT(kTaps, 11u)
CONSTANT(kLineThreads, 11u)  // A power of two, up to kLength.
// Those that slide a window.
CONSTANT(kChannels, 10u)
// Batches of matrices.
CONSTANT(kHeads, 6u)
CONSTANT(kFirstBatch, 7u)

// Of a row that one workgroup takes, in the ops that only move or add.
CONSTANT(kStretch, 2048u)
// A tile has this many rows of activations, and twice as many of weights.
CONSTANT(kTileRows, 32u)
CONSTANT(kTilePitch, 9u)        // In quads. An odd one keeps rows in different banks.
CONSTANT(kMostHeadWidth, 512u)  // A quad for each thread. Latent attention has no limit.

// The rows of weights that lie side by side in memory.
CONSTANT(kPanelRows, 8u)
CONSTANT(kMatvecRows, 4u)  // Of activations, in one workgroup.
CONSTANT(kQuantizedBlockBytes, 48u)

// What linked chips meet through. collectives.inc has the protocol.
CONSTANT(kMostLinkedChips, 8u)
CONSTANT(kLinkGroups, 64u)  // So few that all are on the device at once.
CONSTANT(kFirstFlag, 64u)   // In words. Before it is the number that the job's meetings count from.
// The words that the host shares with a plan.
CONSTANT(kFirstMeeting, 0u)
CONSTANT(kAbort, 1u)
CONSTANT(kGaveUp, 2u)

CONSTANT(kNoExpert, 0xFFFFFFFFu)
CONSTANT(kAbsent, 0xFFFFFFFEu)
