// The calls of berth.v1 that run a model.

#include <optional>
#include <utility>

#include "server/batch.h"
#include "server/rerank.h"
#include "server/service.h"
#include "server/translation.h"

namespace berth {
namespace {

using rpc::Context;
using rpc::Output;
using rpc::Poller;

absl::StatusOr<Poller> Generate(const Context& context, const v1::GenerateRequest& request) {
  BERTH_ASSIGN_OR_RETURN(GenerateRequest translated, FromApi(request));
  translated.urgency = context.WithDeadline(translated.urgency);
  BERTH_ASSIGN_OR_RETURN(auto answer,
                         context.session->Generate(request.model(), std::move(translated)));
  return
      [relay = PolledRelay(std::move(answer), context.wake)]() mutable -> absl::StatusOr<Output> {
        BERTH_ASSIGN_OR_RETURN(const std::optional<AnswerPart> part, relay.Poll());
        if (!part) return Output();
        const v1::GenerateResponse response = ToApi(*part, relay.answer());
        return part->is_last ? Output::Last(response) : Output::More(response);
      };
}

absl::StatusOr<Poller> Infer(const Context& context, const v1::InferRequest& request) {
  BERTH_ASSIGN_OR_RETURN(const Urgency urgency, FromApi(request.urgency()));
  std::vector<HostTensor> inputs;
  for (const v1::Tensor& tensor : request.inputs()) {
    BERTH_ASSIGN_OR_RETURN(inputs.emplace_back(), FromApi(tensor));
  }
  BERTH_ASSIGN_OR_RETURN(Batch batch,
                         Batch::Infer(*context.session, request.model(), std::move(inputs),
                                      context.WithDeadline(urgency), context.wake));
  std::vector<std::string> names(request.outputs().begin(), request.outputs().end());
  return [batch = std::move(batch), names = std::move(names)]() mutable -> absl::StatusOr<Output> {
    BERTH_ASSIGN_OR_RETURN(std::optional<Batch::Result> result, batch.Poll());
    if (!result) return Output();
    BERTH_ASSIGN_OR_RETURN(const auto outputs, SelectOutputs(std::move(result->outputs), names));
    v1::InferResponse response;
    AddAll(outputs, response.mutable_outputs());
    return Output::Last(response);
  };
}

absl::StatusOr<Poller> Embed(const Context& context, const v1::EmbedRequest& request) {
  BERTH_ASSIGN_OR_RETURN(const Urgency urgency, FromApi(request.urgency()));
  const EmbedRequest settings = {.truncate = request.truncate(),
                                 .urgency = context.WithDeadline(urgency)};
  BERTH_ASSIGN_OR_RETURN(Batch batch, Batch::Embed(*context.session, request.model(),
                                                   {request.text()}, settings, context.wake));
  return [batch = std::move(batch)]() mutable -> absl::StatusOr<Output> {
    BERTH_ASSIGN_OR_RETURN(const std::optional<Batch::Result> result, batch.Poll());
    if (!result) return Output();
    const auto values = ViewAs<float>(AsBytes(result->outputs[0].bytes));
    v1::EmbedResponse response;
    response.mutable_embedding()->Add(values.begin(), values.end());
    response.set_prompt_tokens(result->tokens);
    return Output::Last(response);
  };
}

absl::StatusOr<Poller> Classify(const Context& context, const v1::ClassifyRequest& request) {
  BERTH_ASSIGN_OR_RETURN(ClassifyRequest translated, FromApi(request));
  translated.urgency = context.WithDeadline(translated.urgency);
  BERTH_ASSIGN_OR_RETURN(auto answer, context.session->Classify(request.model(), translated));
  return
      [relay = PolledRelay(std::move(answer), context.wake)]() mutable -> absl::StatusOr<Output> {
        BERTH_ASSIGN_OR_RETURN(const std::optional<AnswerPart> part, relay.Poll());
        if (!part) return Output();
        v1::ClassifyResponse response =
            ToApi(part->read_logits(ViewAs<float>(AsBytes(part->outputs[0].bytes))));
        response.set_prompt_tokens(relay.answer().prompt_tokens());
        return Output::Last(response);
      };
}

absl::StatusOr<Poller> Rerank(const Context& context, const v1::RerankRequest& request) {
  BERTH_ASSIGN_OR_RETURN(const Urgency urgency, FromApi(request.urgency()));
  BERTH_ASSIGN_OR_RETURN(Batch batch, StartRerank(*context.session, request.model(),
                                                  {request.query(),
                                                   {request.texts().begin(), request.texts().end()},
                                                   request.truncate(),
                                                   context.WithDeadline(urgency)},
                                                  context.wake));
  return [batch = std::move(batch), most = request.top()]() mutable -> absl::StatusOr<Output> {
    BERTH_ASSIGN_OR_RETURN(const std::optional<Batch::Result> result, batch.Poll());
    if (!result) return Output();
    v1::RerankResponse response;
    for (const RankedText& text : BestTexts(*result, most)) {
      v1::RerankResponse::Result& added = *response.add_results();
      added.set_index(text.index);
      added.set_score(text.score);
    }
    response.set_prompt_tokens(result->tokens);
    return Output::Last(response);
  };
}

}  // namespace

std::vector<rpc::Method> InferenceMethods() {
  return {rpc::Polled("Generate", Role::kInference, CallKind::kRequest, Generate),
          rpc::Polled("Infer", Role::kInference, CallKind::kRequest, Infer),
          rpc::Polled("Embed", Role::kInference, CallKind::kRequest, Embed),
          rpc::Polled("Classify", Role::kInference, CallKind::kRequest, Classify),
          rpc::Polled("Rerank", Role::kInference, CallKind::kRequest, Rerank)};
}

}  // namespace berth
