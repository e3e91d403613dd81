#ifndef BERTH_COMPILER_IMAGE_IMPORT_H_
#define BERTH_COMPILER_IMAGE_IMPORT_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "proto/task.pb.h"

namespace berth {

// Converts a preprocessor_config.json, with the defaults of the class of transformers that it is
// for. `model_type` decides the class if the file names none. A class or a setting that is not
// implemented is refused by name.
absl::StatusOr<task::ImageSettings> ImportImageSettings(const Json& processor,
                                                        std::string_view model_type);

}  // namespace berth

#endif  // BERTH_COMPILER_IMAGE_IMPORT_H_
