// Rotary position embedding and its scalings. Each scaling slows some of the
// frequencies by `factor`, keeps others, and blends those in between.

#include <algorithm>
#include <cmath>
#include <numbers>
#include <set>

#include "compiler/families/config.h"

namespace berth {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// A RoPE dictionary. It remembers what was read, so that the rest can be refused.
class Settings {
 public:
  Settings(const Json& config, const RopeReading& reading, uint32_t max_positions)
      : config_(config),
        dictionary_(reading.dictionary.value_or(
            config[config["rope_scaling"].Members().empty() ? "rope_parameters" : "rope_scaling"])),
        max_positions_(max_positions) {}

  Json operator[](const std::string& key) {
    read_.insert(key);
    return dictionary_[key];
  }

  // For the keys that older configs have at the top level.
  Json Inherited(const std::string& key, const std::string& top_level_key) {
    const Json own = (*this)[key];
    return own.present() ? own : config_[top_level_key];
  }

  double max_positions() const { return max_positions_; }

  // The context that the model was trained with. Here the top level wins.
  double OriginalPositions() {
    const std::string key = "original_max_position_embeddings";
    return ReadPositive(config_[key], ReadPositive((*this)[key], max_positions_));
  }

  void RefuseUnread() const {
    for (const Json& member : dictionary_.Members()) {
      if (member.present() && !read_.contains(std::string(member.name()))) {
        member.RejectAsUnsupported();
      }
    }
  }

 private:
  Json config_;
  Json dictionary_;
  double max_positions_;
  std::set<std::string> read_;
};

// `slowed` is the share, clamped to 0 to 1, that goes to the slowed frequency.
float Blend(float frequency, double factor, double slowed) {
  slowed = std::clamp(slowed, 0.0, 1.0);
  return static_cast<float>(frequency / factor * slowed + frequency * (1 - slowed));
}

// By how many turns a pair makes within the original context.
void ScaleAsLlama3(Settings& settings, Rope& rope) {
  const double factor = ReadPositive(settings["factor"]);
  const double low = ReadPositive(settings["low_freq_factor"]);
  const double high = ReadPositive(settings["high_freq_factor"]);
  const double original = settings.OriginalPositions();
  if (high < low) settings["high_freq_factor"].Reject("which is below low_freq_factor");
  for (float& frequency : rope.frequencies) {
    const double turns = original * frequency / kTurn;
    frequency = Blend(frequency, factor, turns <= low ? 1 : (high - turns) / (high - low));
  }
}

// By the pair's index, between those that make beta_fast and beta_slow turns.
void ScaleAsYarn(Settings& settings, double theta, std::optional<double> magnitude, Rope& rope) {
  const double original = settings.OriginalPositions();
  const double factor = ReadPositive(settings["factor"], settings.max_positions() / original);
  const auto pairs = static_cast<double>(rope.frequencies.size());
  const auto pair_that_turns = [&](double turns) {
    return pairs * std::log(original / (turns * kTurn)) / std::log(theta);
  };
  double first = pair_that_turns(ReadPositive(settings["beta_fast"], 32));
  double last = pair_that_turns(ReadPositive(settings["beta_slow"], 1));
  if (settings["truncate"].Bool(true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  const double span = first == last ? 0.001 : last - first;
  for (size_t i = 0; i < rope.frequencies.size(); ++i) {
    rope.frequencies[i] =
        Blend(rope.frequencies[i], factor, (static_cast<double>(i) - first) / span);
  }

  const auto gain = [&](double weight) {
    return 1 + 0.1 * weight * std::log(std::max(factor, 1.0));
  };
  const double over = settings["mscale"].Number(0);
  const double under = settings["mscale_all_dim"].Number(0);
  rope.magnitude = static_cast<float>(settings["attention_factor"].Number(
      magnitude.value_or(over != 0 && under != 0 ? gain(over) / gain(under) : gain(1))));
  rope.score_scale = gain(under) * gain(under);
}

// Divides each frequency by its number in the list.
std::vector<float> Slowed(std::vector<float> frequencies, const Json& list) {
  const std::vector<Json> factors = list.Elements();
  if (factors.size() != frequencies.size()) {
    list.Reject(absl::StrCat("and must be a list of ", frequencies.size(), " numbers"));
    return frequencies;
  }
  for (size_t i = 0; i < factors.size(); ++i) {
    if (factors[i].Number() <= 0) factors[i].Reject("and must be above 0");
    frequencies[i] = static_cast<float>(frequencies[i] / factors[i].Number());
  }
  return frequencies;
}

// By a list for short texts, and another for long ones.
void ScaleAsLongRope(Settings& settings, Rope& rope) {
  const double original = settings.OriginalPositions();
  const double factor = ReadPositive(settings["factor"], settings.max_positions() / original);
  rope.long_frequencies = Slowed(rope.frequencies, settings["long_factor"]);
  rope.frequencies = Slowed(rope.frequencies, settings["short_factor"]);
  rope.short_context = static_cast<uint32_t>(std::min<double>(original, INT32_MAX));
  rope.magnitude = static_cast<float>(settings["attention_factor"].Number(
      std::sqrt(1 + std::log(std::max(factor, 1.0)) / std::log(original))));
}

}  // namespace

Rope ReadRope(const Json& config, uint32_t head_width, uint32_t max_positions,
              const RopeReading& reading) {
  Settings settings(config, reading, max_positions);
  const Json older = settings["type"];
  const Json name = settings["rope_type"].present() ? settings["rope_type"] : older;
  std::string type = name.String("default");
  if (reading.calls_long_rope_yarn && (type == "su" || type == "yarn")) type = "longrope";

  const Json given_share = settings.Inherited("partial_rotary_factor", "partial_rotary_factor");
  const double share = given_share.Number(reading.share.value_or(1));
  if (share != 1 && !reading.share) given_share.RejectAsUnsupported();
  const auto rotated = static_cast<uint32_t>(head_width * std::clamp(share, 0.0, 1.0));
  // Gemma 4 spreads its frequencies as for a whole head, and leaves the last pairs still.
  const bool is_proportional = type == "proportional";
  if (share > 1 || rotated < 2 || (rotated % 2 != 0 && !is_proportional)) {
    given_share.Reject(
        absl::StrCat("which must rotate an even number of a head's ", head_width, " dimensions"));
    return {{1}};
  }
  const uint32_t width = is_proportional ? head_width : rotated;

  const double theta =
      ReadPositive(settings.Inherited("rope_theta", reading.theta_key), reading.theta);
  Rope rope;
  for (uint32_t i = 0; i < width; i += 2) {
    // In single precision, as models are trained: far positions magnify the last bit.
    rope.frequencies.push_back(i + 1 < rotated
                                   ? 1 / std::pow(static_cast<float>(theta),
                                                  static_cast<float>(i) / static_cast<float>(width))
                                   : 0);
  }
  if (type == "linear" || is_proportional) {
    const double factor =
        ReadPositive(settings["factor"], is_proportional ? std::optional(1.0) : std::nullopt);
    for (float& frequency : rope.frequencies) frequency = Blend(frequency, factor, 1);
  } else if (type == "llama3") {
    ScaleAsLlama3(settings, rope);
  } else if (type == "yarn") {
    ScaleAsYarn(settings, theta, reading.yarn_magnitude, rope);
  } else if (type == "longrope") {
    ScaleAsLongRope(settings, rope);
  } else if (type != "default") {
    name.RejectAsUnsupported("default, linear, llama3, longrope, proportional and yarn");
  }
  // A GGUF file may give its scaling so.
  if (const Json factors = settings["gguf_factors"]; factors.present())
    rope.frequencies = Slowed(rope.frequencies, factors);
  // These divide the frequencies among an image's axes, on which a text has one position.
  settings["mrope_section"];
  settings["mrope_interleaved"];
  settings.RefuseUnread();
  return rope;
}

}  // namespace berth
