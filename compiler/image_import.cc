#include "compiler/image_import.h"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/json_keys.h"
#include "base/status.h"
#include "task/image_input.h"

namespace berth {
namespace {

using Settings = task::ImageSettings;
using Channels = std::array<float, Image::kChannels>;

constexpr Channels kHalves = {0.5F, 0.5F, 0.5F};
constexpr Channels kClipMean = {0.48145466F, 0.4578275F, 0.40821073F};
constexpr Channels kClipDeviation = {0.26862954F, 0.26130258F, 0.27577711F};

// What a class makes of a size that is one number.
enum class Sizing {
  kSquare,
  kShortestEdge,
  kCropShare,  // Below 384 it is a crop, which takes the share crop_pct of the shortest edge.
};

// An image processor of transformers, and its defaults.
struct Processor {
  std::string_view name;
  std::string_view model_types;  // Those that have it if they name none, each between spaces.
  Sizing sizing;
  uint32_t size;
  bool crops;
  Settings::Filter filter;
  Channels mean = kHalves;
  Channels deviation = kHalves;
};

using enum Sizing;
constexpr Settings::Filter kBilinear = Settings::FILTER_BILINEAR;
constexpr Settings::Filter kBicubic = Settings::FILTER_BICUBIC;

constexpr auto kProcessors = std::to_array<Processor>({
    {"Beit", " beit data2vec-vision ", kSquare, 224, false, kBicubic},
    {"Bit", " bit dinov2 focalnet ", kShortestEdge, 224, true, kBicubic, kClipMean, kClipDeviation},
    {"CLIP", " clip ", kShortestEdge, 224, true, kBicubic, kClipMean, kClipDeviation},
    {"ConvNext", " convnext convnextv2 cvt regnet resnet ", kCropShare, 384, false, kBicubic},
    {"DeiT", " deit ", kSquare, 256, true, kBicubic},
    {"MobileNetV1", " mobilenet_v1 ", kShortestEdge, 256, true, kBilinear},
    {"MobileNetV2", " mobilenet_v2 ", kShortestEdge, 256, true, kBilinear},
    {"ViT", " swin swinv2 vit vit_msn ", kSquare, 224, false, kBilinear},
});

// Null, with the error recorded, if the class is not among those above.
const Processor* FindProcessor(const Json& file, std::string_view model_type) {
  const Json setting = file["image_processor_type"].present() ? file["image_processor_type"]
                                                              : file["feature_extractor_type"];
  const std::string named = setting.String("");
  std::string_view name = named;
  for (const char* suffix : {"Fast", "Pil", "ImageProcessor", "FeatureExtractor"})
    absl::ConsumeSuffix(&name, suffix);
  std::vector<std::string_view> names;
  for (const Processor& known : kProcessors) {
    if (setting.present()
            ? known.name == name
            : absl::StrContains(known.model_types, absl::StrCat(" ", model_type, " ")))
      return &known;
    names.push_back(known.name);
  }
  (setting.present() ? setting : file["image_processor_type"])
      .RejectAsUnsupported("the image processors of " + absl::StrJoin(names, ", "));
  return nullptr;
}

void RefuseOtherSettings(const Json& file) {
  constexpr auto kKnown = std::to_array<std::string_view>(
      {"image_processor_type", "feature_extractor_type", "do_resize", "size", "resample",
       "crop_pct", "default_to_square", "do_center_crop", "crop_size", "do_rescale",
       "rescale_factor", "do_normalize", "image_mean", "image_std",
       // These change nothing for one RGB image.
       "do_convert_rgb", "do_reduce_labels", "reduce_labels", "processor_class", "return_tensors",
       "device", "disable_grouping", "input_data_format", "use_square_size"});
  for (const Json& setting : file.Members()) {
    if (!setting.present() || setting.name().starts_with('_')) continue;
    const bool is_harmless = setting.name() == "data_format"
                                 ? setting.String() == "channels_first"
                                 : setting.name().starts_with("do_") && !setting.Bool();
    if (!is_harmless && std::ranges::count(kKnown, setting.name()) == 0)
      setting.RejectAsUnsupported();
  }
  if (file["use_square_size"].Bool(false)) file["use_square_size"].RejectAsUnsupported();
}

uint32_t Side(const Json& side, std::optional<int64_t> fallback = {}) {
  return side.Integer(1, kMaxImageInputSide, fallback);
}

Settings::Size SizeOf(uint32_t height, uint32_t width) {
  Settings::Size size;
  size.set_height(height);
  size.set_width(width);
  return size;
}

Settings::Size ReadSize(const Json& size, uint32_t fallback) {
  if (!size.is_object()) return SizeOf(Side(size, fallback), Side(size, fallback));
  AllowOnly(size, {"height", "width"});
  return SizeOf(Side(size["height"]), Side(size["width"]));
}

void ReadResize(const Json& file, const Processor& processor, Settings& settings) {
  const Json size = file["size"];
  const bool is_square = size.is_object()
                             ? !size["shortest_edge"].present()
                             : file["default_to_square"].Bool(processor.sizing == kSquare);
  if (is_square && processor.sizing != kCropShare) {
    *settings.mutable_size() = ReadSize(size, processor.size);
    return;
  }
  if (size.is_object()) AllowOnly(size, {"shortest_edge"});
  const uint32_t edge = size.is_object() ? Side(size["shortest_edge"]) : Side(size, processor.size);
  if (processor.sizing != kCropShare) return settings.set_shortest_edge(edge);
  constexpr uint32_t kSmallestUncropped = 384;
  if (edge >= kSmallestUncropped) {
    *settings.mutable_size() = SizeOf(edge, edge);
    return;
  }
  const double share = file["crop_pct"].Number(0.875);
  if (share < 0.1 || share > 1) return file["crop_pct"].Reject("and must be from 0.1 to 1");
  settings.set_shortest_edge(static_cast<uint32_t>(edge / share));
  *settings.mutable_crop() = SizeOf(edge, edge);
}

Channels ReadChannels(const Json& values, Channels channels) {
  const std::vector<Json> listed = values.is_array() ? values.Elements() : std::vector(3, values);
  if (listed.size() != channels.size())
    values.Reject("and must have a value for red, green and blue");
  for (size_t i = 0; i < std::min(listed.size(), channels.size()); ++i)
    channels[i] = static_cast<float>(listed[i].Number(channels[i]));
  return channels;
}

}  // namespace

absl::StatusOr<Settings> ImportImageSettings(const Json& processor, std::string_view model_type) {
  const Processor* defaults = FindProcessor(processor, model_type);
  if (defaults == nullptr) return processor.status();
  RefuseOtherSettings(processor);

  Settings settings;
  const auto filter = static_cast<int>(processor["resample"].Integer(0, 5, defaults->filter));
  if (filter == Settings::FILTER_UNSPECIFIED || !Settings::Filter_IsValid(filter)) {
    processor["resample"].RejectAsUnsupported("1 (Lanczos), 2 (bilinear) and 3 (bicubic)");
  } else {
    settings.set_filter(static_cast<Settings::Filter>(filter));
  }
  if (processor["do_resize"].Bool(true)) ReadResize(processor, *defaults, settings);
  if (processor["do_center_crop"].Bool(defaults->crops)) {
    if (settings.has_crop()) processor["do_center_crop"].RejectAsUnsupported("one crop at most");
    *settings.mutable_crop() = ReadSize(processor["crop_size"], /*fallback=*/224);
  }
  settings.set_scale(
      processor["do_rescale"].Bool(true) ? processor["rescale_factor"].Number(1.0 / 255) : 1);
  Channels mean = {0, 0, 0};
  Channels deviation = {1, 1, 1};
  if (processor["do_normalize"].Bool(true)) {
    mean = ReadChannels(processor["image_mean"], defaults->mean);
    deviation = ReadChannels(processor["image_std"], defaults->deviation);
  }
  settings.mutable_mean()->Add(mean.begin(), mean.end());
  settings.mutable_deviation()->Add(deviation.begin(), deviation.end());
  BERTH_RETURN_IF_ERROR(processor.status());
  BERTH_RETURN_IF_ERROR(CheckImageSettings(settings));
  return settings;
}

}  // namespace berth
