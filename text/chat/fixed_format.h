// The ChatML and Llama 3 formats of calbins from before templates were stored.

#ifndef BERTH_TEXT_CHAT_FIXED_FORMAT_H_
#define BERTH_TEXT_CHAT_FIXED_FORMAT_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/text_model.pb.h"
#include "text/chat.h"
#include "text/tokenizer.h"

namespace berth {

// The conversation so far, up to the start of the assistant's answer. A control token that a
// message spells out stays text. These formats have no tools and take no arguments, so a request
// with either fails. The messages must be UTF-8, and have known roles.
absl::StatusOr<std::vector<int32_t>> EncodeInFixedFormat(const text_model::ChatFormat& format,
                                                         const Tokenizer& tokenizer,
                                                         std::span<const ChatMessage> messages,
                                                         const ChatOptions& options);

}  // namespace berth

#endif  // BERTH_TEXT_CHAT_FIXED_FORMAT_H_
