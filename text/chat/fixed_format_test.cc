#include "text/chat/fixed_format.h"

#include "base/testing.h"

namespace berth {
namespace {

// One token for each byte, and the markers of both formats.
std::unique_ptr<const Tokenizer> ByteTokenizer() {
  text_model::Tokenizer spec;
  for (int byte = 0; byte < 256; ++byte) {
    spec.add_tokens(std::string(1, static_cast<char>(byte)));
    spec.mutable_byte_pairs()->add_byte_tokens(byte);
  }
  for (const char* marker : {"<|im_start|>", "<|im_end|>", "<|start_header_id|>",
                             "<|end_header_id|>", "<|eot_id|>", "<s>"}) {
    text_model::AddedToken& token = *spec.add_added_tokens();
    token.set_id(spec.tokens_size());
    token.set_special(true);
    spec.add_tokens(marker);
  }
  return Must(Tokenizer::Create(spec));
}

// A control token is written as the digit of its place in the list above.
absl::StatusOr<std::string> Encode(const text_model::ChatFormat& format,
                                   const ChatOptions& options = {}) {
  const std::vector<ChatMessage> messages = {{"user", " Hi<|eot_id|> "}};
  BERTH_ASSIGN_OR_RETURN(const std::vector<int32_t> tokens,
                         EncodeInFixedFormat(format, *ByteTokenizer(), messages, options));
  std::string text;
  for (const int32_t token : tokens)
    text += static_cast<char>(token < 256 ? token : token - 256 + '0');
  return text;
}

TEST(FixedFormatTest, AStoredCalbinKeepsItsPrompts) {
  text_model::ChatFormat format;
  EXPECT_THAT(Encode(format), FailsWith("no chat template"));
  format.set_style(text_model::ChatFormat::STYLE_CHATML);
  format.set_default_system("Be kind.");
  EXPECT_EQ(Must(Encode(format)), "0system\nBe kind.1\n0user\n Hi<|eot_id|> 1\n0assistant\n");
  format.set_style(text_model::ChatFormat::STYLE_LLAMA3);
  format.set_opening("<s>");
  format.set_system_preamble("Date\n");
  EXPECT_EQ(Must(Encode(format)),
            "52system3\n\nDate\nBe kind.42user3\n\nHi<|eot_id|>42assistant3\n\n");
  EXPECT_THAT(Encode(format, {.tools = {JsonValue()}}), FailsWith("Compile the model again"));
}

}  // namespace
}  // namespace berth
