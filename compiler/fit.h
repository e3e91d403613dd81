// `berth compile --fit`: sizes a decoder to one kind of chip. The calbin still runs on any other
// that has the room.

#ifndef BERTH_COMPILER_FIT_H_
#define BERTH_COMPILER_FIT_H_

#include "absl/status/statusor.h"
#include "compiler/options.h"
#include "proto/manifest.pb.h"

namespace berth {

// Returns `options` with batches and a chunk that suit `options.fit_bytes`. `outline` is the model
// as those options give it. It fails if the chip has no room for one full context.
absl::StatusOr<CompileOptions> FitShapes(const manifest::Manifest& outline, CompileOptions options);

// Gives a finished manifest its KV room, and the programs that choose tokens on the chip.
absl::Status FinishFitting(const CompileOptions& options, manifest::Manifest& manifest);

}  // namespace berth

#endif  // BERTH_COMPILER_FIT_H_
