#include "task/image_file.h"

#include <png.h>
#include <turbojpeg.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstring>
#include <memory>
#include <string>
#include <utility>

#include "base/status.h"
#include "base/utf8.h"

namespace berth {
namespace {

using std::string_view_literals::operator""sv;

// Each scan of a progressive JPEG goes over the whole image, and encoders write about ten.
constexpr int kMaxJpegScans = 100;

absl::Status CheckSize(uint64_t height, uint64_t width) {
  if (std::max(height, width) <= kMaxImageSide && height * width <= kMaxImagePixels)
    return absl::OkStatus();
  return Invalid("the image is too large: it has ", width, " by ", height,
                 " pixels, and the limits are ", kMaxImageSide, " on a side and ", kMaxImagePixels,
                 " in all");
}

// 0 if the number is not wholly within `bytes`.
size_t NumberAt(std::string_view bytes, size_t offset, size_t length, bool is_big_endian) {
  if (offset + length > bytes.size()) return 0;
  size_t number = 0;
  for (size_t i = 0; i < length; ++i)
    number =
        number << 8 | static_cast<uint8_t>(bytes[offset + (is_big_endian ? i : length - 1 - i)]);
  return number;
}

// EXIF data is a TIFF header and lists of tags. Returns 0 if the first list has no orientation.
size_t OrientationIn(std::string_view exif) {
  constexpr size_t kOrientationTag = 0x112;
  constexpr size_t kTagBytes = 12;
  const auto number = [&](size_t offset, size_t length) {
    return NumberAt(exif, offset, length, exif.starts_with("MM"));
  };
  const size_t list = number(4, 4);
  for (size_t i = 0; i < number(list, 2); ++i) {
    const size_t tag = list + 2 + i * kTagBytes;
    if (number(tag, 2) == kOrientationTag) return number(tag + 8, 2);
  }
  return 0;
}

Image Upright(Image stored, std::string_view exif) {
  // Where a pixel is stored: perhaps with row and column swapped, and then counted from the far
  // end.
  struct Turn {
    bool swaps;
    bool flips_rows;
    bool flips_columns;
  };
  constexpr auto kTurnsFromTwo = std::to_array<Turn>({{false, false, true},
                                                      {false, true, true},
                                                      {false, true, false},
                                                      {true, false, false},
                                                      {true, true, false},
                                                      {true, true, true},
                                                      {true, false, true}});
  const size_t orientation = OrientationIn(exif);
  if (orientation < 2 || orientation - 2 >= kTurnsFromTwo.size()) return stored;
  const Turn turn = kTurnsFromTwo[orientation - 2];
  Image image = turn.swaps ? Image::Black(stored.width, stored.height)
                           : Image::Black(stored.height, stored.width);
  for (size_t row = 0; row < stored.height; ++row) {
    const size_t y = turn.flips_rows ? stored.height - 1 - row : row;
    for (size_t column = 0; column < stored.width; ++column) {
      const size_t x = turn.flips_columns ? stored.width - 1 - column : column;
      std::copy_n(stored.At(row, column), Image::kChannels,
                  turn.swaps ? image.At(x, y) : image.At(y, x));
    }
  }
  return image;
}

// Empty if none of the segments before the first scan has any.
std::string_view ExifOfJpeg(std::string_view file) {
  constexpr std::string_view kName = "Exif\0\0"sv;
  for (size_t at = 2; at + 4 <= file.size() && file[at] == '\xFF' && file[at + 1] != '\xDA';) {
    const size_t length = std::max<size_t>(NumberAt(file, at + 2, 2, /*is_big_endian=*/true), 2);
    const std::string_view data = file.substr(at + 4, length - 2);
    if (file[at + 1] == '\xE1' && data.starts_with(kName)) return data.substr(kName.size());
    at += 2 + length;
  }
  return {};
}

// A JPEG stores its inks inverted, so 255 is no ink.
void InksToColours(std::vector<uint8_t>& pixels) {
  const size_t count = pixels.size() / 4;
  for (size_t i = 0; i < count; ++i) {
    const int white = pixels[4 * i + 3];
    for (size_t channel = 0; channel < Image::kChannels; ++channel)
      pixels[Image::kChannels * i + channel] = (pixels[4 * i + channel] * white + 127) / 255;
  }
  pixels.resize(count * Image::kChannels);
}

absl::StatusOr<Image> DecodeJpeg(std::string_view file) {
  const std::unique_ptr<void, decltype(&tj3Destroy)> owner(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  tjhandle decoder = owner.get();
  const auto failure = [&] {
    return Invalid("the JPEG file cannot be decoded: ", Printable(tj3GetErrorStr(decoder)));
  };
  // Cameras write harmless oddities, such as stray bytes. Missing data is not among them.
  const auto has_failed = [&](int result) {
    const std::string_view message = tj3GetErrorStr(decoder);
    return result != 0 && (tj3GetErrorCode(decoder) == TJERR_FATAL ||
                           (message.starts_with("Corrupt") &&
                            message.find("extraneous bytes") == std::string_view::npos) ||
                           message.starts_with("Premature"));
  };
  const auto* bytes = reinterpret_cast<const unsigned char*>(file.data());
  if (decoder == nullptr || tj3Set(decoder, TJPARAM_SCANLIMIT, kMaxJpegScans) != 0 ||
      has_failed(tj3DecompressHeader(decoder, bytes, file.size())))
    return failure();
  const int height = tj3Get(decoder, TJPARAM_JPEGHEIGHT);
  const int width = tj3Get(decoder, TJPARAM_JPEGWIDTH);
  if (height < 1 || width < 1) return Invalid("the JPEG file holds no image");
  BERTH_RETURN_IF_ERROR(CheckSize(height, width));
  const int space = tj3Get(decoder, TJPARAM_COLORSPACE);
  const bool has_inks = space == TJCS_CMYK || space == TJCS_YCCK;
  Image image = {static_cast<size_t>(height), static_cast<size_t>(width)};
  image.pixels.resize(image.height * image.width * (has_inks ? 4 : Image::kChannels));
  if (has_failed(tj3Decompress8(decoder, bytes, file.size(), image.pixels.data(), /*pitch=*/0,
                                has_inks ? TJPF_CMYK : TJPF_RGB)))
    return failure();
  if (has_inks) InksToColours(image.pixels);
  return Upright(std::move(image), ExifOfJpeg(file));
}

// libpng reports an error by a jump, so the functions that it may leave have no local objects.
class PngDecoder {
 public:
  explicit PngDecoder(std::string_view file) : unread_(file) {}
  PngDecoder(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  absl::StatusOr<Image> Decode() && {
    if (info_ == nullptr || !Try(&PngDecoder::ReadHeader)) return Failure();
    const size_t height = png_get_image_height(png_, info_);
    const size_t width = png_get_image_width(png_, info_);
    BERTH_RETURN_IF_ERROR(CheckSize(height, width));
    image_ = Image::Black(height, width);
    if (!Try(&PngDecoder::ReadPixels)) return Failure();
    png_uint_32 length = 0;
    png_bytep exif = nullptr;
    png_get_eXIf_1(png_, info_, &length, &exif);
    return Upright(std::move(image_), {reinterpret_cast<const char*>(exif), length});
  }

 private:
  static void Fail(png_structp png, png_const_charp message) {
    static_cast<PngDecoder*>(png_get_error_ptr(png))->error_ = message;
    png_longjmp(png, 1);
  }

  static void Read(png_structp png, png_bytep out, size_t count) {
    std::string_view& unread = static_cast<PngDecoder*>(png_get_io_ptr(png))->unread_;
    if (count > unread.size()) png_error(png, "it is cut short");
    std::memcpy(out, unread.data(), count);
    unread.remove_prefix(count);
  }

  bool Try(void (PngDecoder::*step)()) {
    if (setjmp(png_jmpbuf(png_)) != 0) return false;
    (this->*step)();
    return true;
  }

  void ReadHeader() {
    png_set_read_fn(png_, this, Read);
    // Other optional chunks change no pixel here, and some would be inflated for nothing.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_AS_DEFAULT,
                                reinterpret_cast<png_const_bytep>("eXIf"), 1);
    png_read_info(png_, info_);
  }

  void ReadPixels() {
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_strip_alpha(png_);
    png_set_gray_to_rgb(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    if (png_get_rowbytes(png_, info_) != image_.width * Image::kChannels)
      png_error(png_, "its pixels cannot be turned into RGB");
    for (int pass = 0; pass < passes; ++pass) {
      for (size_t row = 0; row < image_.height; ++row)
        png_read_row(png_, image_.At(row, 0), nullptr);
    }
    png_read_end(png_, info_);
  }

  absl::Status Failure() const {
    return Invalid("the PNG file cannot be decoded: ", Printable(error_));
  }

  std::string_view unread_;
  std::string error_ = "out of memory";
  Image image_;
  png_structp png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, Fail,
                                            [](png_structp, png_const_charp) {});
  png_infop info_ = png_create_info_struct(png_);
};

}  // namespace

absl::StatusOr<Image> DecodeImage(std::string_view file) {
  if (file.size() > kMaxImageFileBytes) {
    return Invalid("the image is too large: its file has ", file.size(),
                   " bytes, and the limit is ", FormatBytes(kMaxImageFileBytes));
  }
  if (file.starts_with("\xFF\xD8\xFF")) return DecodeJpeg(file);
  if (file.starts_with("\x89PNG")) return PngDecoder(file).Decode();
  return Invalid("the image is neither a JPEG nor a PNG file. Convert it to one of those.");
}

}  // namespace berth
