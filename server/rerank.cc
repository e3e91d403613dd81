#include "server/rerank.h"

#include <algorithm>
#include <utility>

#include "base/byte_size.h"
#include "base/status.h"
#include "server/limits.h"

namespace berth {

absl::StatusOr<Batch> StartRerank(const Session& session, const std::string& model,
                                  RerankRequest request, std::function<void()> wake) {
  const size_t count = request.texts.size();
  // The query is tokenized with each text, so a small message could ask for a great deal of work.
  if (request.query.size() * count > kMaxMessageBytes) {
    return Invalid("the query is too long: once for each text, it may have ",
                   FormatBytes(kMaxMessageBytes), " in all");
  }
  auto request_for = [request = std::move(request)](size_t index) {
    return ClassifyRequest{{.text = request.query,
                            .second_text = request.texts[index],
                            .truncate = request.truncate,
                            .reranks = true},
                           request.urgency};
  };
  return Batch::Classify(session, model, count, std::move(request_for), std::move(wake));
}

std::vector<RankedText> BestTexts(const Batch::Result& result, size_t most) {
  std::vector<RankedText> texts;
  for (const Classification& pair : result.classifications)
    texts.push_back({static_cast<uint32_t>(texts.size()), pair.scores[0]});
  std::ranges::stable_sort(texts, std::greater(), &RankedText::score);
  if (most > 0 && most < texts.size()) texts.resize(most);
  return texts;
}

}  // namespace berth
