#ifndef BERTH_COMPILER_FAMILIES_FAMILIES_H_
#define BERTH_COMPILER_FAMILIES_FAMILIES_H_

#include "absl/status/statusor.h"
#include "base/json.h"
#include "compiler/families/model.h"

namespace berth {

// Reads a config.json. A family, or a setting that changes the arithmetic, that
// is not implemented is refused by name.
absl::StatusOr<Model> DescribeModel(const Json& config);

}  // namespace berth

#endif  // BERTH_COMPILER_FAMILIES_FAMILIES_H_
