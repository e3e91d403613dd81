#include "server/http/openai.h"

#include <deque>
#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "base/status.h"
#include "server/batch.h"
#include "server/http/errors.h"
#include "server/http/openai_choice.h"
#include "server/http/openai_requests.h"
#include "server/http/openai_tokens.h"
#include "server/http/rerank.h"
#include "server/protocol_terms.h"
#include "text/text_interface.h"

namespace berth::http {
namespace {

using nlohmann::json;

std::string Text(const json& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/false, json::error_handler_t::replace) + "\n";
}

// A server-sent event. `line` ends in a newline.
std::string Data(std::string_view line) { return absl::StrCat("data: ", line, "\n"); }

// The answers to one request's choices. They are generated together, and read in turn.
class Completion {
 public:
  Completion(CompletionRequest request, bool has_checkpoints)
      : request_(std::move(request)), has_checkpoints_(has_checkpoints) {
    if (!progress_.id.empty()) return;
    progress_.id = NewId(request_.is_chat ? "chatcmpl-" : "cmpl-");
    progress_.created = std::time(nullptr);
  }

  absl::Status Start(const Request& call) {
    for (size_t i = progress_.choice; i < request_.choice_count(); ++i) {
      GenerateRequest choice = request_.ForChoice(i);
      BERTH_ASSIGN_OR_RETURN(std::string echo, EchoOf(call.session, choice.prompt));
      BERTH_ASSIGN_OR_RETURN(auto answer, call.session.Generate(request_.model, std::move(choice)));
      relays_.emplace_back(std::move(answer), call.has_left);
      choices_.emplace_back(request_, i, std::move(echo));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> Whole() {
    while (!is_done()) BERTH_RETURN_IF_ERROR(ReadPart());
    json choices = json::array();
    for (Choice& choice : choices_) choices.push_back(choice.Take());
    return Text(Envelope(std::move(choices), Usage()));
  }

  bool is_done() const { return current_ == relays_.size(); }

  // Those up to the next text, or to the end of a choice.
  absl::StatusOr<std::string> NextEvents() {
    Choice& choice = choices_[current_];
    do {
      BERTH_RETURN_IF_ERROR(ReadPart());
    } while (!choice.has_news());
    std::string events = Data(Text(Envelope(json::array({choice.Take()}), nullptr)));
    if (is_done() && request_.streams_usage) events += Data(Text(Envelope(json::array(), Usage())));
    if (is_done()) events += Data("[DONE]\n");
    return has_checkpoints_
               ? absl::StrCat(kCheckpointStart, events.size(), " ", Text(TakeCheckpoint()), events)
               : events;
  }

 private:
  // It has only the tokens since the last one, which go after the first `from` of those before.
  json TakeCheckpoint() {
    if (is_done()) return nullptr;
    json checkpoint = {{"id", progress_.id},
                       {"created", progress_.created},
                       {"choice", progress_.choice},
                       {"prompt_tokens", progress_.prompt_tokens},
                       {"reused_tokens", progress_.reused_tokens},
                       {"new_tokens", progress_.new_tokens},
                       {"characters_scored", choices_[current_].characters_scored()},
                       {"seed", absl::StrCat(start_.seed)},
                       {"digest", start_.digest},
                       {"from", tokens_told_},
                       {"tokens", untold_}};
    tokens_told_ += std::exchange(untold_, {}).size();
    return checkpoint;
  }

  absl::StatusOr<std::string> EchoOf(const Session& session,
                                     const GenerateRequest::Prompt& prompt) const {
    if (!request_.echoes) return "";
    if (const auto* text = std::get_if<std::string>(&prompt)) return *text;
    BERTH_ASSIGN_OR_RETURN(const ModelSignature signature, session.Describe(request_.model));
    if (signature.text == nullptr) return "";
    return signature.text->Decode(std::get<std::vector<int32_t>>(prompt));
  }

  // An error ends all the choices.
  absl::Status ReadPart() {
    const absl::StatusOr<AnswerPart> part = relays_[current_].Next();
    if (!part.ok()) {
      current_ = relays_.size();
      return part.status();
    }
    choices_[current_].Add(*part);
    if (part->start) start_ = *part->start;
    if (has_checkpoints_) untold_.push_back(part->token.value());
    progress_.new_tokens += request_.only_echoes ? 0 : 1;
    if (!part->is_last) return absl::OkStatus();
    // A prompt counts once, however many choices it has.
    if (progress_.choice++ % request_.choices_per_prompt == 0) {
      progress_.prompt_tokens += relays_[current_].answer().prompt_tokens();
      progress_.reused_tokens += part->reused_prompt_tokens;
    }
    tokens_told_ = 0;
    untold_.clear();
    ++current_;
    return absl::OkStatus();
  }

  json Usage() const {
    return {{"prompt_tokens", progress_.prompt_tokens},
            {"completion_tokens", progress_.new_tokens},
            {"total_tokens", progress_.prompt_tokens + progress_.new_tokens},
            {"prompt_tokens_details", {{"cached_tokens", progress_.reused_tokens}}}};
  }

  json Envelope(json choices, json usage) const {
    const char* chat_object = request_.streams ? "chat.completion.chunk" : "chat.completion";
    return {{"id", progress_.id},
            {"object", request_.is_chat ? chat_object : "text_completion"},
            {"created", progress_.created},
            {"model", request_.model},
            {"choices", std::move(choices)},
            {"usage", std::move(usage)}};
  }

  const CompletionRequest request_;
  const bool has_checkpoints_;
  CompletionProgress progress_ = request_.progress;
  // These two are of the choices that this server generates.
  std::deque<Relay> relays_;
  std::deque<Choice> choices_;
  size_t current_ = 0;
  // The rest is of the current choice, for its checkpoints.
  AnswerStart start_;
  size_t tokens_told_ = request_.resumed.answered.size();
  std::vector<int32_t> untold_;
};

absl::StatusOr<Response> Complete(bool is_chat, const Request& call) {
  BERTH_RETURN_IF_ERROR(call.session.Need(Role::kInference));
  BERTH_ASSIGN_OR_RETURN(CompletionRequest request, ReadCompletion(call.body, is_chat));
  const bool streams = request.streams;
  const auto completion = std::make_shared<Completion>(std::move(request), call.wants_checkpoints);
  BERTH_RETURN_IF_ERROR(completion->Start(call));
  // The status waits for the first text, so that a request that never starts gets a true one.
  BERTH_ASSIGN_OR_RETURN(std::string body,
                         streams ? completion->NextEvents() : completion->Whole());
  if (!streams) return Response{std::move(body)};
  return Response{std::move(body), "text/event-stream",
                  [completion]() -> std::optional<std::string> {
                    if (completion->is_done()) return std::nullopt;
                    const absl::StatusOr<std::string> events = completion->NextEvents();
                    return events.ok() ? *events : Data(ErrorBody(events.status()));
                  }};
}

absl::StatusOr<Response> Embed(const Request& call) {
  BERTH_RETURN_IF_ERROR(call.session.Need(Role::kInference));
  BERTH_ASSIGN_OR_RETURN(const EmbeddingRequest request, ReadEmbedding(call.body));
  const auto create = [&](std::function<void()> wake) {
    return Batch::Embed(call.session, request.model, request.texts, {.truncate = request.truncates},
                        std::move(wake));
  };
  BERTH_ASSIGN_OR_RETURN(const Batch::Result result, AwaitBatch(create, call.has_left));
  const std::string_view rows = result.outputs[0].bytes;
  const size_t row_bytes = rows.size() / request.texts.size();
  if (request.dimensions != 0 && request.dimensions != row_bytes / sizeof(float)) {
    return Blame(Unimplemented("dimensions is ", request.dimensions, ", and this model gives ",
                               row_bytes / sizeof(float), ". Berth does not resize embeddings."),
                 "dimensions");
  }
  json data = json::array();
  for (size_t i = 0; i < request.texts.size(); ++i) {
    const std::string_view row = rows.substr(i * row_bytes, row_bytes);
    const std::span values = ViewAs<float>(AsBytes(row));
    data.push_back(
        {{"object", "embedding"},
         {"index", i},
         {"embedding", request.wants_base64 ? json(absl::Base64Escape(row))
                                            : json(std::vector(values.begin(), values.end()))}});
  }
  return Response{
      Text({{"object", "list"},
            {"data", std::move(data)},
            {"model", request.model},
            {"usage", {{"prompt_tokens", result.tokens}, {"total_tokens", result.tokens}}}})};
}

json ModelObject(const std::string& name) {
  return {{"id", name}, {"object", "model"}, {"created", 0}, {"owned_by", "berth"}};
}

absl::StatusOr<Response> ListModels(const Request& call) {
  json data = json::array();
  for (const ModelReport& model : call.session.Models()) data.push_back(ModelObject(model.name));
  return Response{Text({{"object", "list"}, {"data", std::move(data)}})};
}

absl::StatusOr<Response> GetModel(const Request& call) {
  const std::string name(call.path.substr(call.path.rfind('/') + 1));
  BERTH_RETURN_IF_ERROR(call.session.Describe(name).status());
  return Response{Text(ModelObject(name))};
}

}  // namespace

std::vector<Route> OpenAiRoutes() {
  std::vector<Route> routes = TokenRoutes();
  for (Route& route : RerankRoutes()) routes.push_back(std::move(route));
  routes.insert(
      routes.end(),
      {{Route::kPost, "/v1/chat/completions", std::bind_front(Complete, /*is_chat=*/true)},
       {Route::kPost, "/v1/completions", std::bind_front(Complete, /*is_chat=*/false)},
       {Route::kPost, "/v1/embeddings", Embed},
       {Route::kGet, "/v1/models", ListModels},
       {Route::kGet, "/v1/models/:name", GetModel}});
  return routes;
}

}  // namespace berth::http
