#include "server/oip/classification.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "text/json_value.h"

namespace berth::oip {
namespace {

constexpr const char* kPairInput = "text_pair";

std::string EntitiesAsJson(const Classification& result) {
  const auto format = [](std::string* out, const Classification::Entity& entity) {
    absl::StrAppendFormat(out, R"({"label":%s,"score":%.9g,"start":%d,"end":%d,"text":%s})",
                          JsonString(entity.label), entity.score, entity.start, entity.end,
                          JsonString(entity.text));
  };
  return absl::StrCat("[", absl::StrJoin(result.entities, ",", format), "]");
}

}  // namespace

void AddClassifierPorts(ModelSignature& signature) {
  using enum ModelSignature::Classifies;
  for (ModelSignature::Port& port : signature.inputs) port.optional = true;
  signature.inputs.push_back(
      {signature.classifies == kImages ? kImageInput : kTextInput, "text", {-1}, true});
  if (signature.classifies == kTexts) signature.inputs.push_back({kPairInput, "text", {-1}, true});
  if (signature.classifies == kTokens) {
    signature.outputs.push_back({"entities", "text", {-1}});
    return;
  }
  signature.outputs.push_back({"scores", "f32", {-1, signature.label_count}});
  signature.outputs.push_back({"label", "text", {-1}});
}

absl::StatusOr<Batch> StartClassifying(const Session& session, const std::string& model,
                                       Inputs inputs, ClassifyRequest settings,
                                       std::function<void()> wake) {
  const bool has_images = inputs.texts.contains(kImageInput);
  std::vector<std::string> firsts = std::move(inputs.texts[has_images ? kImageInput : kTextInput]);
  std::vector<std::string> seconds = std::move(inputs.texts[kPairInput]);
  const size_t count = firsts.size();
  if (!seconds.empty() && seconds.size() != count)
    return Invalid(kPairInput, " must have one string for each of ", kTextInput);
  settings.input.most_labels = 1;
  auto request_for = [has_images, firsts = std::move(firsts), seconds = std::move(seconds),
                      settings = std::move(settings)](size_t index) {
    ClassifyRequest request = settings;
    (has_images ? request.input.image : request.input.text) = firsts[index];
    if (!seconds.empty()) request.input.second_text = seconds[index];
    return request;
  };
  return Batch::Classify(session, model, count, std::move(request_for), std::move(wake));
}

std::vector<HostTensor> ClassifierOutputs(std::span<const Classification> results) {
  std::vector<std::string> texts;
  std::vector<float> logits;
  std::vector<float> scores;
  for (const Classification& result : results) {
    texts.push_back(result.labels.empty() ? EntitiesAsJson(result) : result.labels[0].name);
    logits.insert(logits.end(), result.logits.begin(), result.logits.end());
    scores.insert(scores.end(), result.scores.begin(), result.scores.end());
  }
  if (logits.empty()) return {TextTensor("entities", texts)};
  const std::vector shape = {static_cast<uint32_t>(results.size()),
                             static_cast<uint32_t>(results[0].logits.size())};
  return {TensorOf<float>("logits", BERTH_TYPE_F32, shape, logits),
          TensorOf<float>("scores", BERTH_TYPE_F32, shape, scores), TextTensor("label", texts)};
}

}  // namespace berth::oip
