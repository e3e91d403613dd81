// The post-processors of a tokenizer.json, which put control tokens around a text or a pair.

#ifndef BERTH_TEXT_POST_PROCESSORS_H_
#define BERTH_TEXT_POST_PROCESSORS_H_

#include <cstdint>

#include "base/json.h"
#include "proto/text_model.pb.h"

namespace berth {

// Mistakes are recorded in the JSON, here and below.
int32_t ReadTokenId(const Json& json);

// Sets the prefix, the suffix and the template for pairs. That stays absent if the step's own has
// a form that Berth cannot store.
void ReadPostProcessor(const Json& step, text_model::Tokenizer& spec);

// Gives pairs the prefix and the suffix of a single text. BERT has the suffix once between the two
// texts, and gives the second one the type 1. RoBERTa has it twice, and has only the type 0.
enum class PairStyle { kBert, kRoberta };
void SetPairTemplate(PairStyle style, text_model::Tokenizer& spec);

}  // namespace berth

#endif  // BERTH_TEXT_POST_PROCESSORS_H_
