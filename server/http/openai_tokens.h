// The HTTP routes that give clients a model's tokenizer.

#ifndef BERTH_SERVER_HTTP_OPENAI_TOKENS_H_
#define BERTH_SERVER_HTTP_OPENAI_TOKENS_H_

#include <vector>

#include "server/http/listener.h"

namespace berth::http {

// /tokenize and /detokenize, with vLLM's names for their parameters.
std::vector<Route> TokenRoutes();

}  // namespace berth::http

#endif  // BERTH_SERVER_HTTP_OPENAI_TOKENS_H_
