// How tokenizers' files spell bytes and patterns.

#ifndef BERTH_TEXT_SPELLINGS_H_
#define BERTH_TEXT_SPELLINGS_H_

#include <optional>
#include <string>
#include <string_view>

#include "proto/text_model.pb.h"

namespace berth {

// How ByteLevel cuts text into words.
inline constexpr std::string_view kByteLevelPattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
// Qwen3.5's, which keeps marks with their letters.
inline constexpr std::string_view kQwen35Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}|)"
    R"( ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// SentencePiece's space.
inline constexpr std::string_view kSpaceMark = "\u2581";

// A pattern that was written for the engine behind `tokenizers`.
std::string ToPcre(std::string_view pattern);

// These two turn the spelling of each token so far into its bytes, and fill in `byte_tokens`.
void ReadAsByteLevel(text_model::Tokenizer& spec);
// `<0x0A>` is a byte if the model `falls_back` on bytes.
void ReadAsSentencePiece(bool falls_back, text_model::Tokenizer& spec);

}  // namespace berth

#endif  // BERTH_TEXT_SPELLINGS_H_
