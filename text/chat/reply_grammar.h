#ifndef BERTH_TEXT_CHAT_REPLY_GRAMMAR_H_
#define BERTH_TEXT_CHAT_REPLY_GRAMMAR_H_

#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "text/chat.h"
#include "text/grammar/grammar.h"

namespace berth {

// What a whole answer must match: its reasoning, and then its calls or its content. Null if it is
// free, which is when there is no schema, no call is required and no tool is strict.
// Fails if a schema cannot be enforced, or allows no value.
absl::StatusOr<std::shared_ptr<const Grammar>> ReplyGrammar(const std::optional<JsonValue>& schema,
                                                            const ChatOptions& options,
                                                            ReplyFormat format);

}  // namespace berth

#endif  // BERTH_TEXT_CHAT_REPLY_GRAMMAR_H_
