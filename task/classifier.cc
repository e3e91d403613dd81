#include "task/classifier.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/status.h"
#include "base/utf8.h"
#include "calbin/conversions.h"
#include "task/image_input.h"
#include "task/scores.h"
#include "text/encoder_input.h"

namespace berth {
namespace {

using task::Task;

absl::Status Unsuited(std::string_view why) { return absl::FailedPreconditionError(why); }

absl::StatusOr<Task> ReadTask(const Calbin& calbin) {
  BERTH_ASSIGN_OR_RETURN(const std::string bytes,
                         calbin.ReadSection(calbin.manifest().task_section()));
  Task task;
  BERTH_RETURN_IF_ERROR(ParseKnownFields(bytes, task));
  if (task.kind() == Task::KIND_UNSPECIFIED || !Task::Kind_IsValid(task.kind()) ||
      !task::Activation_IsValid(task.activation()) ||
      !task::Activation_IsValid(task.rerank_activation()))
    return Unimplemented("its kind or its activation needs a newer Berth");
  if (task.labels().empty() || calbin.manifest().has_decoder())
    return Invalid("it needs labels, and a model that is no decoder");
  if (task.kind() == Task::KIND_IMAGE) BERTH_RETURN_IF_ERROR(CheckImageSettings(task.image()));
  return task;
}

}  // namespace

absl::StatusOr<Classifier> Classifier::Create(const Calbin& calbin,
                                              std::shared_ptr<const Tokenizer> tokenizer) {
  const std::string label = "the task section of " + Quoted(calbin.path().native());
  BERTH_ASSIGN_OR_RETURN(Task task, Annotate(ReadTask(calbin), label));
  Classifier classifier;
  classifier.task_ = std::make_shared<const Task>(std::move(task));
  classifier.tokenizer_ = std::move(tokenizer);
  // The last program that is no batch takes the longest text.
  const manifest::Program& program = *std::ranges::find(
      calbin.manifest().programs() | std::views::reverse, false, &manifest::Program::has_batch);
  BERTH_RETURN_IF_ERROR(Annotate(classifier.ReadPorts(program), label));
  return classifier;
}

absl::Status Classifier::ReadPorts(const manifest::Program& program) {
  logits_port_ = program.outputs_size() == 1 ? program.outputs(0).name() : "logits";
  if (task_->kind() == Task::KIND_IMAGE) {
    // A model with other inputs still loads, and takes tensors. An image is refused for lack of
    // them.
    if (!program.inputs().empty()) image_port_ = program.inputs(0).name();
    return absl::OkStatus();
  }
  for (const manifest::Port& port : program.inputs()) {
    if (port.name() == "input_ids") most_tokens_ = *port.tensor().dimensions().rbegin();
    if (port.name() == "token_type_ids") takes_token_types_ = port.index_limit() != 1;
  }
  return most_tokens_ > 0 ? absl::OkStatus() : Invalid("a text needs the input input_ids");
}

absl::Status Classifier::CheckKind(const ClassifierInput& input) const {
  if (input.text.has_value() == input.image.has_value() || (input.second_text && !input.text))
    return Invalid("a request needs either a text or an image");
  if (input.reranks && (task_->kind() != Task::KIND_TEXT || task_->labels_size() != 1)) {
    return Unsuited(
        "this model does not rerank: that takes a cross-encoder with one label. Use `berth "
        "classify`.");
  }
  if (task_->kind() == Task::KIND_IMAGE)
    return input.image ? absl::OkStatus() : Unsuited("this model classifies images, and no text");
  if (input.image) return Unsuited("this model classifies text, and no images");
  if (task_->kind() == Task::KIND_TOKENS && input.second_text)
    return Unsuited("this model labels the tokens of one text, and takes no pair");
  if (tokenizer_ != nullptr) return absl::OkStatus();
  return Unsuited(
      "this model was compiled without a tokenizer, so it knows no text. Use `berth infer`.");
}

absl::StatusOr<Classifier::Prepared> Classifier::Prepare(const ClassifierInput& input) const {
  BERTH_RETURN_IF_ERROR(CheckKind(input));
  return input.image ? PrepareImage(input) : PrepareText(input);
}

absl::StatusOr<Classifier::Prepared> Classifier::PrepareText(const ClassifierInput& input) const {
  const std::string& text = input.text.value();
  const bool labels_tokens = task_->kind() == Task::KIND_TOKENS;
  const size_t most = input.truncate ? most_tokens_ : SIZE_MAX;
  BERTH_ASSIGN_OR_RETURN(EncoderInput encoded,
                         input.second_text
                             ? EncodePair(*tokenizer_, text, *input.second_text, most)
                             : EncodeText(*tokenizer_, text, most, /*wants_spans=*/labels_tokens));
  const auto length = static_cast<uint32_t>(encoded.tokens.size());
  if (length == 0) return Invalid("the text is empty");
  if (length > most_tokens_) {
    return Invalid(input.second_text ? "the two texts are too long: they have "
                                     : "the text is too long: it has ",
                   length, " tokens, and the model takes ", most_tokens_,
                   ". Shorten the input, or use --truncate.");
  }
  const size_t labels = task_->labels_size();
  Prepared prepared = {.tokens = length, .logit_count = labels_tokens ? length * labels : labels};
  const auto add = [&](const char* port, std::span<const int32_t> values) {
    prepared.inputs.push_back(TensorOf(port, BERTH_TYPE_I32, {1, length}, values));
  };
  add("input_ids", encoded.tokens);
  add("attention_mask", std::vector<int32_t>(length, 1));
  if (takes_token_types_) add("token_type_ids", encoded.types);
  if (!labels_tokens) {
    prepared.read_logits = LabelsReader(input);
    return prepared;
  }
  prepared.read_logits = [task = task_, text, spans = std::move(encoded.spans),
                          skipped = encoded.first_of_text * labels](std::span<const float> logits) {
    return FindEntities(*task, logits.subspan(skipped), text, spans);
  };
  return prepared;
}

absl::StatusOr<Classifier::Prepared> Classifier::PrepareImage(const ClassifierInput& input) const {
  BERTH_ASSIGN_OR_RETURN(const Image image, DecodeImage(input.image.value()));
  BERTH_ASSIGN_OR_RETURN(const ImageInput pixels, ToImageInput(image, task_->image()));
  Prepared prepared = {.logit_count = static_cast<size_t>(task_->labels_size()),
                       .read_logits = LabelsReader(input)};
  prepared.inputs.push_back(TensorOf<float>(image_port_, BERTH_TYPE_F32,
                                            {1, Image::kChannels, pixels.height, pixels.width},
                                            pixels.values));
  return prepared;
}

LogitsReader Classifier::LabelsReader(const ClassifierInput& input) const {
  return [task = task_, most_labels = input.most_labels,
          activation = input.reranks ? task_->rerank_activation()
                                     : task_->activation()](std::span<const float> logits) {
    return RankLabels(*task, activation, logits, most_labels);
  };
}

}  // namespace berth
