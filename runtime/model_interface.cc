#include "runtime/model_interface.h"

#include <algorithm>
#include <random>
#include <ranges>

#include "absl/strings/numbers.h"
#include "base/arithmetic.h"
#include "base/status.h"
#include "base/utf8.h"
#include "calbin/conversions.h"
#include "calbin/decoder.h"
#include "calbin/ports.h"
#include "executor/decoder_scheduler.h"
#include "executor/tensor_ports.h"
#include "executor/tensor_scheduler.h"
#include "kernels/tensor.h"
#include "task/classifier.h"
#include "text/chat/reply_grammar.h"
#include "text/text_interface.h"

namespace berth {
namespace {

constexpr std::string_view kEmbeddingPort = "embedding";

absl::Status Unsuited(std::string_view why) { return absl::FailedPreconditionError(why); }

bool Generates(const manifest::Manifest& manifest) {
  return manifest.has_decoder() && manifest.decoder().embedding_width() == 0;
}

uint64_t RandomSeed() {
  std::random_device device;
  return uint64_t{device()} << 32 | device();
}

HostTensor Row(std::string name, std::span<const int32_t> values) {
  return TensorOf(std::move(name), BERTH_TYPE_I32, {1, static_cast<uint32_t>(values.size())},
                  values);
}

using Ports = google::protobuf::RepeatedPtrField<manifest::Port>;

std::vector<ModelSignature::Port> SignatureOf(const Ports& ports) {
  std::vector<ModelSignature::Port> result;
  for (const manifest::Port& port : ports) {
    const std::vector<uint32_t> shape = ShapeOf(port);
    result.push_back({port.name(),
                      FindElementType(port.tensor().type())->name,
                      {shape.begin(), shape.end()},
                      port.zeros_if_absent()});
    if (port.has_padded_axis()) result.back().shape[port.padded_axis()] = -1;
  }
  return result;
}

// Marks the dimensions in which another program's ports differ.
void AllowShapesOf(const Ports& others, std::vector<ModelSignature::Port>& ports) {
  for (const manifest::Port& other : others) {
    const auto port = std::ranges::find(ports, other.name(), &ModelSignature::Port::name);
    const std::vector<uint32_t> shape = ShapeOf(other);
    if (port == ports.end() || port->shape.size() != shape.size()) continue;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (port->shape[axis] != shape[axis]) port->shape[axis] = -1;
    }
  }
}

ModelSignature::Classifies SubjectOf(const task::Task& task) {
  using enum ModelSignature::Classifies;
  if (task.kind() == task::Task::KIND_IMAGE) return kImages;
  return task.kind() == task::Task::KIND_TOKENS ? kTokens : kTexts;
}

// Drops the work's other outputs, and returns the shape of this one. Null unless it is f32.
std::vector<uint32_t>* KeepOnly(std::string_view port, const manifest::Manifest& manifest,
                                TensorWork& work) {
  const Ports& ports = manifest.programs(work.program).outputs();
  std::erase_if(work.outputs, [&](const auto& output) {
    return ports[output.first].name() != port ||
           ports[output.first].tensor().type() != BERTH_TYPE_F32;
  });
  return work.outputs.size() == 1 ? &work.outputs[0].second : nullptr;
}

}  // namespace

absl::StatusOr<ModelInterface> ModelInterface::Create(std::shared_ptr<const Calbin> calbin,
                                                      uint32_t kv_tokens) {
  if (kv_tokens > kMaxKvTokens) return Invalid("--kv-tokens may be at most ", kMaxKvTokens);
  ModelInterface model;
  if (calbin->manifest().has_decoder()) {
    const manifest::Decoder& decoder = calbin->manifest().decoder();
    for (const manifest::Property& property : calbin->manifest().properties()) {
      if (kv_tokens > 0 || property.key() != kKvTokensProperty) continue;
      if (!absl::SimpleAtoi(property.value(), &kv_tokens) || kv_tokens > kMaxKvTokens)
        return Invalid(Quoted(calbin->path().native()), " has a wrong ", kKvTokensProperty);
    }
    model.kv_pages_ = DivideRoundingUp(kv_tokens > 0 ? kv_tokens : decoder.context_length(),
                                       decoder.page_length());
  }
  BERTH_ASSIGN_OR_RETURN(text_model::TextModel text, calbin->ReadTextModel());
  if (text.has_tokenizer()) {
    BERTH_ASSIGN_OR_RETURN(model.tokenizer_,
                           Annotate(Tokenizer::Create(std::move(*text.mutable_tokenizer())),
                                    Quoted(calbin->path().native())));
    model.text_ = std::make_shared<const TextInterface>(
        model.tokenizer_, text, calbin->manifest().decoder().vocabulary_size());
  }
  if (calbin->manifest().has_task_section()) {
    BERTH_ASSIGN_OR_RETURN(Classifier classifier, Classifier::Create(*calbin, model.tokenizer_));
    model.classifier_ = std::make_shared<const Classifier>(std::move(classifier));
  }
  model.stop_tokens_.assign(text.stop_tokens().begin(), text.stop_tokens().end());
  model.embedding_prompt_ = text.embedding_prompt();
  model.embedding_dimensions_ = text.embedding_dimensions();
  model.calbin_ = std::move(calbin);
  return model;
}

ModelSignature ModelInterface::Signature() const {
  ModelSignature signature = {Generates(calbin_->manifest()), tokenizer_ != nullptr};
  signature.text = text_;
  if (signature.generates) return signature;
  if (const uint32_t width = calbin_->manifest().decoder().embedding_width(); width > 0) {
    signature.outputs.push_back({std::string(kEmbeddingPort), "f32", {1, DimensionsOf(width)}});
    signature.takes_rows = true;
    return signature;
  }
  if (classifier_ != nullptr) {
    signature.classifies = SubjectOf(classifier_->task());
    signature.label_count = classifier_->task().labels_size();
  }
  const auto& programs = calbin_->manifest().programs();
  const manifest::Program& first =
      *std::ranges::find(programs, false, &manifest::Program::has_batch);
  signature.inputs = SignatureOf(first.inputs());
  signature.outputs = SignatureOf(first.outputs());
  for (const manifest::Program& program : programs) {
    if (program.has_batch()) continue;
    AllowShapesOf(program.inputs(), signature.inputs);
    AllowShapesOf(program.outputs(), signature.outputs);
  }
  // A list of one value is a row only if the compiler has found that rows can be stacked.
  const size_t least_rank = std::ranges::any_of(programs, &manifest::Program::has_batch) ? 1 : 2;
  const auto is_one_row = [&](const ModelSignature::Port& port) {
    return port.shape.size() >= least_rank && port.shape[0] == 1;
  };
  signature.takes_rows = std::ranges::all_of(signature.inputs, is_one_row) &&
                         std::ranges::all_of(signature.outputs, is_one_row);
  return signature;
}

std::unique_ptr<Scheduler> ModelInterface::NewScheduler(uint32_t most_drafts) const {
  const manifest::Manifest& manifest = calbin_->manifest();
  constexpr size_t kSamplingThreads = 4;
  if (manifest.has_decoder())
    return std::make_unique<DecoderScheduler>(manifest, kv_pages_, kSamplingThreads, most_drafts);
  return std::make_unique<TensorScheduler>(manifest);
}

absl::Status ModelInterface::SetPrompt(const GenerateRequest& request, SequenceWork& work) const {
  const auto* tokens = std::get_if<std::vector<int32_t>>(&request.prompt);
  if (tokenizer_ == nullptr && (tokens == nullptr || !request.stop_strings.empty())) {
    return Unsuited(
        "this model was compiled without a tokenizer.json, so it knows no text. Give it --tokens, "
        "and no --stop.");
  }
  if (const auto* messages = std::get_if<std::vector<ChatMessage>>(&request.prompt)) {
    BERTH_ASSIGN_OR_RETURN(TextInterface::ChatPrompt chat,
                           text_->EncodeChat(*messages, request.chat));
    work.prompt = std::move(chat.tokens);
    work.reply_format = chat.reply;
    return absl::OkStatus();
  }
  if (!request.chat.tools.empty() || !request.chat.template_arguments.empty())
    return Invalid("tools and chat_template_kwargs need messages, not a plain prompt");
  BERTH_ASSIGN_OR_RETURN(work.prompt,
                         tokens != nullptr
                             ? *tokens
                             : tokenizer_->EncodePrompt(std::get<std::string>(request.prompt)));
  return absl::OkStatus();
}

absl::Status ModelInterface::SetAnswerForm(const GenerateRequest& request,
                                           SequenceWork& work) const {
  if (request.top_logprobs > kMaxTopLogprobs)
    return Invalid("top_logprobs may be at most ", kMaxTopLogprobs);
  work.top_logprobs = request.top_logprobs;
  work.scores_prompt = request.scores_prompt;
  if (!request.ignore_stop_tokens) work.stop_tokens = stop_tokens_;
  if (text_ == nullptr) {
    if (!request.schema) return absl::OkStatus();
    return Unsuited("this model was compiled without a tokenizer.json, so it can follow no schema");
  }
  work.tokens_in_stop_strings = text_->ControlTokensIn(work.stop_strings);
  const ReplyFormat format = work.reply_format;
  BERTH_ASSIGN_OR_RETURN(work.grammar, ReplyGrammar(request.schema, request.chat, format));
  if (work.grammar != nullptr) {
    work.trie = text_->Trie();
  } else if (format.calls == CallFormat::kTagged && !request.chat.allows_several_calls) {
    work.stop_strings.emplace_back(kCallEnd);
  }
  if (work.grammar != nullptr || format.calls != CallFormat::kNone ||
      format.reasoning != ReplyFormat::Reasoning::kNone) {
    work.shown_tokens = text_->tag_tokens();
  }
  return absl::OkStatus();
}

absl::StatusOr<Request> ModelInterface::Prepare(const GenerateRequest& request) const {
  if (!Generates(calbin_->manifest())) {
    return Unsuited(
        classifier_ != nullptr
            ? "this model does not generate tokens. Use `berth classify`."
            : "this model does not generate tokens. Use `berth embed` or `berth infer`.");
  }
  SequenceWork work = {
      .sampling = {request.temperature, request.top_k, request.top_p,
                   request.seed ? *request.seed : RandomSeed(), request.min_p, request.penalties},
      .stop_strings = request.stop_strings,
      .tokenizer = tokenizer_,
      .wants_logits = request.wants_logits,
      .owner = request.owner,
      .digest = calbin_->digest(),
      .answered = request.answered,
      .answered_elsewhere = request.answered.size()};
  if (!request.digest.empty() && request.digest != work.digest) {
    return Unsuited(absl::StrCat("the answer cannot go on here: it began on the digest ",
                                 Quoted(request.digest), ", and this model has ", work.digest));
  }
  if (work.owner.size() > kMaxOwnerBytes)
    return Invalid("an owner may have ", kMaxOwnerBytes, " bytes at most");
  const manifest::Decoder& decoder = calbin_->manifest().decoder();
  BERTH_RETURN_IF_ERROR(work.sampling.Check(decoder.vocabulary_size()));
  BERTH_RETURN_IF_ERROR(TextStream::CheckStopStrings(work.stop_strings));
  BERTH_RETURN_IF_ERROR(SetPrompt(request, work));
  BERTH_RETURN_IF_ERROR(SetAnswerForm(request, work));

  const size_t length = work.prompt.size();
  const size_t kv_tokens = size_t{kv_pages_} * decoder.page_length();
  if (length == 0) return Invalid("the prompt is empty");
  if (length >= decoder.context_length()) {
    return Invalid("the prompt is too long: it has ", length,
                   " tokens, and the model's context of ", decoder.context_length(),
                   " must hold the answer too. Shorten it, or compile with a larger --context.");
  }
  if (length > kv_tokens) {
    return Invalid("the prompt is too long: it has ", length,
                   " tokens, and the model has KV room for ", kv_tokens,
                   ". Shorten it, or load with more --kv-tokens.");
  }
  for (const std::vector<int32_t>* tokens : {&work.prompt, &work.answered}) {
    for (const int32_t token : *tokens) {
      if (static_cast<uint32_t>(token) >= decoder.vocabulary_size()) {
        return Invalid("token ", token, " is outside the model's vocabulary of ",
                       decoder.vocabulary_size());
      }
    }
  }
  work.max_new_tokens =
      std::min<size_t>({request.max_tokens > 0 ? request.max_tokens : kDefaultMaxTokens,
                        decoder.context_length() - length, kv_tokens + 1 - length});
  if (work.answered.size() >= work.max_new_tokens ||
      std::ranges::find_first_of(work.answered, work.stop_tokens) != work.answered.end()) {
    return Invalid("the answer cannot go on: it has a stop token, or all ", work.max_new_tokens,
                   " tokens that it may have here");
  }
  return Request{std::move(work), {std::make_shared<Answer>(length), request.urgency}};
}

uint32_t ModelInterface::DimensionsOf(uint32_t width) const {
  return embedding_dimensions_ > 0 ? std::min(embedding_dimensions_, width) : width;
}

absl::StatusOr<std::vector<int32_t>> ModelInterface::TextTokens(const EmbedRequest& request,
                                                                size_t most) const {
  BERTH_ASSIGN_OR_RETURN(std::vector<int32_t> tokens,
                         tokenizer_->EncodePrompt(embedding_prompt_ + request.text,
                                                  request.truncate ? most : SIZE_MAX));
  if (tokens.size() > most) {
    return Invalid("the text is too long: it has ", tokens.size(), " tokens, and the model takes ",
                   most, ". Shorten it, or use --truncate.");
  }
  return tokens;
}

absl::StatusOr<Request> ModelInterface::PrepareForDecoder(const EmbedRequest& request) const {
  const manifest::Decoder& decoder = calbin_->manifest().decoder();
  // An owner of its own, so that no request learns from the prefix cache what another has sent.
  SequenceWork work = {.owner = absl::StrCat(RandomSeed()),
                       .embedding_dimensions = DimensionsOf(decoder.embedding_width())};
  const size_t kv_tokens = size_t{kv_pages_} * decoder.page_length();
  BERTH_ASSIGN_OR_RETURN(
      work.prompt, TextTokens(request, std::min<size_t>(decoder.context_length(), kv_tokens)));
  if (work.prompt.empty()) return Invalid("the text is empty, so it has no last token to embed");
  if (const auto highest = static_cast<uint32_t>(std::ranges::max(work.prompt));
      highest >= decoder.vocabulary_size()) {
    return Invalid("the text has the token ", highest, ", which is outside the model's vocabulary");
  }
  auto answer = std::make_shared<Answer>(work.prompt.size());
  return Request{std::move(work), {std::move(answer), request.urgency}};
}

absl::StatusOr<Request> ModelInterface::Prepare(const EmbedRequest& request) const {
  if (classifier_ != nullptr)
    return Unsuited("this model does not embed text. Use `berth classify` or `berth rerank`.");
  if (tokenizer_ != nullptr && calbin_->manifest().decoder().embedding_width() > 0)
    return PrepareForDecoder(request);
  // The last program that is no batch is the longest.
  const manifest::Program& program = *std::ranges::find(
      calbin_->manifest().programs() | std::views::reverse, false, &manifest::Program::has_batch);
  const auto ids = std::ranges::find(program.inputs(), "input_ids", &manifest::Port::name);
  if (tokenizer_ == nullptr || ids == program.inputs().end() ||
      std::ranges::count(program.outputs(), kEmbeddingPort, &manifest::Port::name) == 0) {
    return Unsuited("this model does not embed text. Use `berth generate` or `berth infer`.");
  }
  BERTH_ASSIGN_OR_RETURN(const std::vector<int32_t> tokens,
                         TextTokens(request, RowLength(FromManifest(ids->tensor()))));
  const std::array inputs = {Row("input_ids", tokens),
                             Row("attention_mask", std::vector<int32_t>(tokens.size(), 1))};
  BERTH_ASSIGN_OR_RETURN(TensorWork work, FitTensors(calbin_->manifest(), inputs));
  std::vector<uint32_t>* shape = KeepOnly(kEmbeddingPort, calbin_->manifest(), work);
  if (shape == nullptr || shape->empty()) return Unsuited("the model's embedding is not f32");
  shape->back() = DimensionsOf(shape->back());
  return Request{std::move(work), {std::make_shared<Answer>(tokens.size()), request.urgency}};
}

absl::StatusOr<Request> ModelInterface::Prepare(const ClassifyRequest& request) const {
  if (classifier_ == nullptr) {
    return Unsuited(
        "this model is no classifier or reranker: it was compiled without labels. Use `berth "
        "generate`, `berth embed` or `berth infer`.");
  }
  BERTH_ASSIGN_OR_RETURN(Classifier::Prepared prepared, classifier_->Prepare(request.input));
  BERTH_ASSIGN_OR_RETURN(TensorWork work, FitTensors(calbin_->manifest(), prepared.inputs));
  const auto* shape = KeepOnly(classifier_->logits_port(), calbin_->manifest(), work);
  if (shape == nullptr ||
      ShapeBytes(BERTH_TYPE_F32, *shape) != prepared.logit_count * sizeof(float)) {
    return Unsuited(absl::StrCat("the model's output is not the f32 logits of its ",
                                 classifier_->task().labels_size(), " labels"));
  }
  work.read_logits = std::move(prepared.read_logits);
  return Request{std::move(work), {std::make_shared<Answer>(prepared.tokens), request.urgency}};
}

absl::StatusOr<Request> ModelInterface::Prepare(std::span<const HostTensor> inputs,
                                                Urgency urgency) const {
  if (calbin_->manifest().has_decoder()) {
    return Unsuited(Generates(calbin_->manifest())
                        ? "this model generates tokens, and takes no tensors. Use `berth generate`."
                        : "this model embeds text, and takes no tensors. Use `berth embed`.");
  }
  BERTH_ASSIGN_OR_RETURN(TensorWork work, FitTensors(calbin_->manifest(), inputs));
  return Request{std::move(work), {std::make_shared<Answer>(), urgency}};
}

}  // namespace berth
