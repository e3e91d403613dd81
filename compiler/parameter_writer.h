#ifndef BERTH_COMPILER_PARAMETER_WRITER_H_
#define BERTH_COMPILER_PARAMETER_WRITER_H_

#include <span>
#include <vector>

#include "absl/status/status.h"
#include "calbin/writer.h"
#include "compiler/emit/emit.h"
#include "compiler/source/progress.h"
#include "compiler/weights.h"

namespace berth {

// Writes the sections of the parameters that EmitPrograms() gave, one at a time. What several chips
// have is stored once. `weights` may be null if no constant is a slice of a checkpoint.
absl::Status WriteParameters(std::span<const std::vector<Recipe>> recipes, const Weights* weights,
                             const Progress& progress, CalbinWriter& writer);

}  // namespace berth

#endif  // BERTH_COMPILER_PARAMETER_WRITER_H_
