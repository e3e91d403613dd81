#include "task/image_input.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

#include "base/status.h"

namespace berth {
namespace {

using Settings = task::ImageSettings;

// Pillow rounds weights to this many binary places, and each pass to whole values. Doing the same
// gives the very pixels that the model was evaluated on.
constexpr int kWeightBits = 22;

double Triangle(double x) { return 1 - x; }

double Cubic(double x) {
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : -0.5 * (((x - 5) * x + 8) * x - 4);
}

double Sinc(double x) {
  return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi);
}

double Lanczos(double x) { return Sinc(x) * Sinc(x / 3); }

struct Filter {
  Settings::Filter id;
  double radius;
  double (*weight)(double distance);  // For a distance below the radius.
};

constexpr auto kFilters = std::to_array<Filter>({{Settings::FILTER_BILINEAR, 1, Triangle},
                                                 {Settings::FILTER_BICUBIC, 2, Cubic},
                                                 {Settings::FILTER_LANCZOS, 3, Lanczos}});

// The pixels along one axis of the image that make one pixel of the result. None makes it black.
struct Taps {
  size_t first = 0;
  std::vector<int32_t> weights;
};

// For resizing an axis from `source` pixels to `resized`, of which the middle `kept` are wanted.
// The others are never computed, so a very thin image costs no more than a square one.
std::vector<Taps> TapsOf(const Filter& filter, int64_t source, int64_t resized, int64_t kept) {
  const double step = static_cast<double>(source) / static_cast<double>(resized);
  const double stretch = std::max(step, 1.0);
  const int64_t skipped = (resized - kept) >> 1;  // Rounded down, also where it is negative.
  std::vector<Taps> all(kept);
  for (int64_t place = std::max<int64_t>(skipped, 0); place < std::min(skipped + kept, resized);
       ++place) {
    const double centre = (static_cast<double>(place) + 0.5) * step;
    const auto edge = [&](double side) {
      const double nearest = std::floor(centre + side * filter.radius * stretch + 0.5);
      return std::clamp<int64_t>(static_cast<int64_t>(nearest), 0, source);
    };
    std::vector<double> weights;
    for (int64_t pixel = edge(-1); pixel < edge(1); ++pixel) {
      const double distance = std::abs(static_cast<double>(pixel) - centre + 0.5) / stretch;
      weights.push_back(distance < filter.radius ? filter.weight(distance) : 0);
    }
    const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
    Taps& taps = all[place - skipped];
    taps.first = edge(-1);
    for (const double weight : weights)
      taps.weights.push_back(static_cast<int32_t>(std::round(weight / sum * (1 << kWeightBits))));
  }
  return all;
}

// `from` is the first pixel of the taps, and `stride` the bytes from one pixel to the next.
void Blend(const Taps& taps, const uint8_t* from, size_t stride, uint8_t* to) {
  std::array<int32_t, Image::kChannels> sums{};
  sums.fill(1 << (kWeightBits - 1));
  for (size_t i = 0; i < taps.weights.size(); ++i) {
    for (size_t channel = 0; channel < sums.size(); ++channel)
      sums[channel] += from[i * stride + channel] * taps.weights[i];
  }
  for (size_t channel = 0; channel < sums.size(); ++channel)
    to[channel] = std::clamp(sums[channel] >> kWeightBits, 0, 255);
}

Image Resample(const Image& image, const std::vector<Taps>& rows,
               const std::vector<Taps>& columns) {
  size_t top = image.height;
  size_t bottom = 0;
  for (const Taps& taps : rows) {
    if (taps.weights.empty()) continue;
    top = std::min(top, taps.first);
    bottom = std::max(bottom, taps.first + taps.weights.size());
  }
  Image narrow = Image::Black(bottom - top, columns.size());
  for (size_t y = top; y < bottom; ++y) {
    for (size_t x = 0; x < columns.size(); ++x)
      Blend(columns[x], image.At(y, columns[x].first), Image::kChannels, narrow.At(y - top, x));
  }
  Image result = Image::Black(rows.size(), columns.size());
  for (size_t y = 0; y < rows.size(); ++y) {
    if (rows[y].weights.empty()) continue;
    for (size_t x = 0; x < columns.size(); ++x) {
      Blend(rows[y], narrow.At(rows[y].first - top, x), narrow.width * Image::kChannels,
            result.At(y, x));
    }
  }
  return result;
}

std::vector<float> Normalize(const Image& image, const Settings& settings) {
  std::vector<float> values;
  values.reserve(image.pixels.size());
  for (int channel = 0; channel < settings.mean_size(); ++channel) {
    for (size_t at = channel; at < image.pixels.size(); at += Image::kChannels) {
      const auto scaled = static_cast<float>(image.pixels[at] * settings.scale());
      values.push_back((scaled - settings.mean(channel)) / settings.deviation(channel));
    }
  }
  return values;
}

bool IsSide(uint32_t pixels) { return pixels >= 1 && pixels <= kMaxImageInputSide; }

}  // namespace

absl::Status CheckImageSettings(const Settings& settings) {
  const auto is_size = [](const Settings::Size& size) {
    return IsSide(size.height()) && IsSide(size.width());
  };
  if ((settings.has_size() && !is_size(settings.size())) ||
      (settings.has_crop() && !is_size(settings.crop())) ||
      (settings.has_shortest_edge() && !IsSide(settings.shortest_edge())))
    return Invalid("the sides of an image input must have 1 to ", kMaxImageInputSide, " pixels");
  if (std::ranges::count(kFilters, settings.filter(), &Filter::id) == 0)
    return Unimplemented("the image filter ", settings.filter(), " needs a newer Berth");
  if (settings.mean_size() != Image::kChannels || settings.deviation_size() != Image::kChannels)
    return Invalid("an image input needs a mean and a deviation for each of three channels");
  const Image extremes = {1, 2, {0, 0, 0, 255, 255, 255}};
  if (!std::ranges::all_of(Normalize(extremes, settings),
                           [](float value) { return std::isfinite(value); }))
    return Invalid("an image input's scale, mean and deviation give values that are not finite");
  return absl::OkStatus();
}

absl::StatusOr<ImageInput> ToImageInput(const Image& image, const Settings& settings) {
  const auto source_height = static_cast<int64_t>(image.height);
  const auto source_width = static_cast<int64_t>(image.width);
  const auto resized = [&](int64_t source, int64_t fixed) {
    if (!settings.has_shortest_edge()) return settings.has_size() ? fixed : source;
    return settings.shortest_edge() * source / std::min(source_height, source_width);
  };
  const int64_t height = resized(source_height, settings.size().height());
  const int64_t width = resized(source_width, settings.size().width());
  ImageInput input = {
      settings.has_crop() ? settings.crop().height() : static_cast<uint32_t>(height),
      settings.has_crop() ? settings.crop().width() : static_cast<uint32_t>(width)};
  if (!IsSide(input.height) || !IsSide(input.width)) {
    return Invalid("the image would reach the model with ", input.width, " by ", input.height,
                   " pixels, and the limit is ", kMaxImageInputSide, " on a side");
  }
  const Filter& filter = *std::ranges::find(kFilters, settings.filter(), &Filter::id);
  input.values = Normalize(Resample(image, TapsOf(filter, source_height, height, input.height),
                                    TapsOf(filter, source_width, width, input.width)),
                           settings);
  return input;
}

}  // namespace berth
