// Decoding JPEG and PNG files that clients send.

#ifndef BERTH_TASK_IMAGE_FILE_H_
#define BERTH_TASK_IMAGE_FILE_H_

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/byte_size.h"

namespace berth {

inline constexpr uint64_t kMaxImageFileBytes = 32 * kMiB;
inline constexpr uint64_t kMaxImagePixels = uint64_t{1} << 26;
inline constexpr uint32_t kMaxImageSide = 1U << 15;

struct Image {
  static constexpr size_t kChannels = 3;

  static Image Black(size_t height, size_t width) {
    return {height, width, std::vector<uint8_t>(height * width * kChannels)};
  }
  uint8_t* At(size_t row, size_t column) { return &pixels[(row * width + column) * kChannels]; }
  const uint8_t* At(size_t row, size_t column) const {
    return &pixels[(row * width + column) * kChannels];
  }

  size_t height = 0;
  size_t width = 0;
  std::vector<uint8_t> pixels;  // Red, green and blue, row by row.
};

// Gives the image upright, by its EXIF orientation. As in Pillow, transparency and colour profiles
// are ignored. A file beyond the limits above is refused before it is decoded, and one that is
// damaged or cut short is refused too.
absl::StatusOr<Image> DecodeImage(std::string_view file);

}  // namespace berth

#endif  // BERTH_TASK_IMAGE_FILE_H_
