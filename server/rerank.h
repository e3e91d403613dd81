// Ranking texts by their relevance to a query, for any protocol.

#ifndef BERTH_SERVER_RERANK_H_
#define BERTH_SERVER_RERANK_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "server/batch.h"

namespace berth {

struct RerankRequest {
  std::string query;
  std::vector<std::string> texts;
  bool truncate = false;
  Urgency urgency;
};

struct RankedText {
  uint32_t index = 0;
  float score = 0;
};

// Scores the query with each text. `wake` is as for a PolledRelay.
absl::StatusOr<Batch> StartRerank(const Session& session, const std::string& model,
                                  RerankRequest request, std::function<void()> wake);

// The best `most` texts of such a batch, or all for 0. Of two equal ones, the earlier is first.
std::vector<RankedText> BestTexts(const Batch::Result& result, size_t most);

}  // namespace berth

#endif  // BERTH_SERVER_RERANK_H_
