#include "task/scores.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <vector>

#include "absl/strings/strip.h"

namespace berth {
namespace {

constexpr std::string_view kOutsideLabel = "O";

std::vector<float> Scores(task::Activation activation, std::span<const float> logits) {
  std::vector<float> scores(logits.begin(), logits.end());
  if (activation == task::ACTIVATION_SIGMOID) {
    for (float& score : scores) score = 1 / (1 + std::exp(-score));
  } else if (activation == task::ACTIVATION_TANH) {
    for (float& score : scores) score = std::tanh(score);
  } else if (activation == task::ACTIVATION_SOFTMAX) {
    const float highest = std::ranges::max(logits);
    for (float& score : scores) score = std::exp(score - highest);
    const auto sum = static_cast<float>(std::reduce(scores.begin(), scores.end(), 0.0));
    for (float& score : scores) score /= sum;
  }
  return scores;
}

uint32_t CountCodePoints(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

struct Group {
  std::string_view label;
  TextSpan span;
  float score_sum = 0;
  float tokens = 0;
};

}  // namespace

Classification RankLabels(const task::Task& task, task::Activation activation,
                          std::span<const float> logits, uint32_t most_labels) {
  Classification result = {.logits = {logits.begin(), logits.end()},
                           .scores = Scores(activation, logits)};
  std::vector<uint32_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](uint32_t index) { return logits[index]; });
  if (most_labels > 0 && most_labels < order.size()) order.resize(most_labels);
  for (const uint32_t index : order)
    result.labels.push_back({task.labels(static_cast<int>(index)), index, result.scores[index]});
  return result;
}

Classification FindEntities(const task::Task& task, std::span<const float> logits,
                            std::string_view text, std::span<const TextSpan> spans) {
  const size_t width = task.labels_size();
  std::vector<Group> groups;
  for (size_t token = 0; token < spans.size(); ++token) {
    const std::vector<float> scores =
        Scores(task.activation(), logits.subspan(token * width, width));
    const auto best = std::ranges::max_element(scores);
    std::string_view label = task.labels(static_cast<int>(best - scores.begin()));
    const bool begins = absl::ConsumePrefix(&label, "B-");
    if (!begins) absl::ConsumePrefix(&label, "I-");
    if (begins || groups.empty() || groups.back().label != label)
      groups.push_back({label, spans[token]});
    Group& group = groups.back();
    group.span.end = std::max(group.span.end, spans[token].end);
    group.score_sum += *best;
    ++group.tokens;
  }

  Classification result;
  for (const Group& group : groups) {
    if (group.label == kOutsideLabel) continue;
    const std::string_view own = text.substr(group.span.begin, group.span.end - group.span.begin);
    const uint32_t start = CountCodePoints(text.substr(0, group.span.begin));
    result.entities.push_back({std::string(group.label), group.score_sum / group.tokens, start,
                               start + CountCodePoints(own), std::string(own)});
  }
  return result;
}

}  // namespace berth
