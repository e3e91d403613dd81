#include "server/http/rerank.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "server/http/openai_choice.h"
#include "server/http/openai_parameters.h"
#include "server/rerank.h"
#include "text/json_value.h"

namespace berth::http {
namespace {

// Each document is a string, or an object with one under "text".
absl::StatusOr<std::vector<std::string>> TextsIn(const Json& documents) {
  if (!documents.is_array()) documents.Reject("and must be a list");
  std::vector<std::string> texts;
  for (const Json& document : documents.Elements()) {
    if (document.is_object()) BERTH_RETURN_IF_ERROR(RefuseOthers(document, {"text"}));
    texts.push_back((document.is_object() ? document["text"] : document).String());
  }
  return texts;
}

absl::StatusOr<Response> Rerank(const Request& call) {
  BERTH_RETURN_IF_ERROR(call.session.Need(Role::kInference));
  BERTH_ASSIGN_OR_RETURN(const Json json, Json::Parse(call.body, "the request"));
  BERTH_RETURN_IF_ERROR(
      RefuseOthers(json, {"model", "query", "documents", "top_n", "return_documents", "truncate"}));
  const std::string model = json["model"].String();
  RerankRequest request = {.query = json["query"].String(),
                           .truncate = json["truncate"].Bool(false)};
  BERTH_ASSIGN_OR_RETURN(request.texts, TextsIn(json["documents"]));
  const int64_t most = json["top_n"].Integer(0, INT32_MAX, 0);
  const bool returns_documents = json["return_documents"].Bool(true);
  BERTH_RETURN_IF_ERROR(json.status());

  const auto create = [&](std::function<void()> wake) {
    return StartRerank(call.session, model, request, std::move(wake));
  };
  BERTH_ASSIGN_OR_RETURN(const Batch::Result result, AwaitBatch(create, call.has_left));
  const auto format = [&](std::string* out, const RankedText& text) {
    absl::StrAppendFormat(out, R"({"index":%d,"relevance_score":%.9g)", text.index, text.score);
    if (returns_documents)
      absl::StrAppend(out, R"(,"document":{"text":)", JsonString(request.texts[text.index]), "}");
    out->push_back('}');
  };
  return Response{absl::StrFormat(R"({"id":"%s","object":"list","model":%s,"results":[%s],)"
                                  R"("usage":{"prompt_tokens":%d,"total_tokens":%d}})"
                                  "\n",
                                  NewId("rerank-"), JsonString(model),
                                  absl::StrJoin(BestTexts(result, most), ",", format),
                                  result.tokens, result.tokens)};
}

}  // namespace

std::vector<Route> RerankRoutes() {
  return {{Route::kPost, "/v1/rerank", Rerank},
          {Route::kPost, "/v2/rerank", Rerank},
          {Route::kPost, "/rerank", Rerank}};
}

}  // namespace berth::http
