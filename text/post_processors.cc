#include "text/post_processors.h"

#include <array>
#include <string>
#include <utility>

namespace berth {
namespace {

using Tokens = google::protobuf::RepeatedField<int32_t>;

// `token` is a list of a token's text and its id.
void AddId(const Json& token, Tokens& tokens) {
  for (const Json& part : token.Elements()) {
    if (!part.is_string()) tokens.Add(ReadTokenId(part));
  }
}

void AddSpecialToken(const Json& step, const Json& piece, Tokens& tokens) {
  const Json ids = step["special_tokens"][piece["SpecialToken"]["id"].String()]["ids"];
  for (const Json& id : ids.Elements()) tokens.Add(ReadTokenId(id));
}

void ReadPairTemplate(const Json& step, text_model::Tokenizer& spec) {
  text_model::PairTemplate pair;
  const std::array parts = {pair.mutable_prefix(), pair.mutable_middle(), pair.mutable_suffix()};
  size_t texts = 0;
  for (const Json& piece : step["pair"].Elements()) {
    const bool is_text = piece["Sequence"].present();
    const auto type = static_cast<int32_t>(
        piece[is_text ? "Sequence" : "SpecialToken"]["type_id"].Integer(0, INT32_MAX, 0));
    if (is_text) {
      if (texts == 2 || piece["Sequence"]["id"].String() != (texts == 0 ? "A" : "B")) return;
      if (++texts == 2) pair.set_second_type(type);
    } else {
      AddSpecialToken(step, piece, *parts[texts]);
    }
    if (type != pair.second_type()) return;
  }
  if (texts == 2) *spec.mutable_pair() = std::move(pair);
}

}  // namespace

int32_t ReadTokenId(const Json& json) {
  constexpr int64_t kMaxTokenId = (1 << 22) - 1;
  return static_cast<int32_t>(json.Integer(0, kMaxTokenId));
}

void ReadPostProcessor(const Json& step, text_model::Tokenizer& spec) {
  const std::string type = step["type"].String();
  if (type == "ByteLevel") return;  // It changes offsets only.
  if (type == "BertProcessing" || type == "RobertaProcessing") {
    AddId(step["cls"], *spec.mutable_prefix());
    AddId(step["sep"], *spec.mutable_suffix());
    return SetPairTemplate(type == "BertProcessing" ? PairStyle::kBert : PairStyle::kRoberta, spec);
  }
  if (type != "TemplateProcessing") {
    return step["type"].RejectAsUnsupported(
        "ByteLevel, BertProcessing, RobertaProcessing and TemplateProcessing");
  }
  Tokens* side = spec.mutable_prefix();
  for (const Json& piece : step["single"].Elements()) {
    if (piece["Sequence"].present()) {
      side = spec.mutable_suffix();
    } else {
      AddSpecialToken(step, piece, *side);
    }
  }
  ReadPairTemplate(step, spec);
}

void SetPairTemplate(PairStyle style, text_model::Tokenizer& spec) {
  text_model::PairTemplate& pair = *spec.mutable_pair();
  *pair.mutable_prefix() = spec.prefix();
  *pair.mutable_middle() = *pair.mutable_suffix() = spec.suffix();
  if (style == PairStyle::kRoberta) pair.mutable_middle()->MergeFrom(spec.suffix());
  pair.set_second_type(style == PairStyle::kBert ? 1 : 0);
}

}  // namespace berth
