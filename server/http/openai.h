#ifndef BERTH_SERVER_HTTP_OPENAI_H_
#define BERTH_SERVER_HTTP_OPENAI_H_

#include <vector>

#include "server/http/listener.h"

namespace berth::http {

// Chat completions, completions, embeddings and models, under /v1, and the routes of
// openai_tokens.h and rerank.h.
std::vector<Route> OpenAiRoutes();

}  // namespace berth::http

#endif  // BERTH_SERVER_HTTP_OPENAI_H_
