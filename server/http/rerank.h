// The HTTP routes that score documents against a query.

#ifndef BERTH_SERVER_HTTP_RERANK_H_
#define BERTH_SERVER_HTTP_RERANK_H_

#include <vector>

#include "server/http/listener.h"

namespace berth::http {

// /v1/rerank, as the clients of Cohere, Jina, vLLM and llama-server use it, and its other paths.
std::vector<Route> RerankRoutes();

}  // namespace berth::http

#endif  // BERTH_SERVER_HTTP_RERANK_H_
