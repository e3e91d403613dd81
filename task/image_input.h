// From an image to a model's input, as the image processors of transformers do it with Pillow.

#ifndef BERTH_TASK_IMAGE_INPUT_H_
#define BERTH_TASK_IMAGE_INPUT_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/task.pb.h"
#include "task/image_file.h"

namespace berth {

// Of any size in the settings, and of the result.
inline constexpr uint32_t kMaxImageInputSide = 4096;

struct ImageInput {
  uint32_t height = 0;
  uint32_t width = 0;
  std::vector<float> values;  // The red plane, the green and the blue.
};

absl::Status CheckImageSettings(const task::ImageSettings& settings);

// `settings` must pass CheckImageSettings(). Fails if they crop nothing, and the image's own size
// or proportions would make the result too large.
absl::StatusOr<ImageInput> ToImageInput(const Image& image, const task::ImageSettings& settings);

}  // namespace berth

#endif  // BERTH_TASK_IMAGE_INPUT_H_
