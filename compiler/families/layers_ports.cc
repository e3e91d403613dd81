// The part of Layers that names a program, and gives it its ports and its head.

#include "absl/strings/str_cat.h"
#include "calbin/decoder.h"
#include "compiler/families/config.h"
#include "compiler/families/layers.h"
#include "compiler/graph/sublayers.h"

namespace berth {

void Layers::DeclareDecoder() {
  graph().name = shape_.tokens == 1 ? absl::StrCat("decode_b", shape_.lanes)
                                    : absl::StrCat("prefill_", shape_.tokens);
  AddDecoderPorts();
  token_ids_ = decoder_ports_[kTokens];
  SetRowCount(decoder_ports_[kRowCount]);
}

void Layers::AddDecoderPorts() {
  manifest::Decoder decoder;
  decoder.set_context_length(shape_.context_length);
  decoder.set_page_length(model_.page_length);
  decoder.mutable_state_groups()->Assign(graph().state_groups.begin(), graph().state_groups.end());
  const std::vector<NamedTensor> all = DecoderInputs(decoder, {shape_.lanes, shape_.tokens});
  for (const auto& [name, tensor] : std::span(all).subspan(decoder_ports_.size()))
    decoder_ports_.push_back(
        Input(name, tensor.type, {tensor.dimensions, tensor.dimensions + tensor.rank}));
}

void Layers::DeclareEncoder() {
  graph().name = absl::StrCat("encode_", shape_.tokens,
                              shape_.lanes > 1 ? absl::StrCat("_b", shape_.lanes) : "");
  const auto declare = [&](std::string_view name, uint32_t limit) {
    const Value value = Input(name, BERTH_TYPE_I32, {shape_.lanes, shape_.tokens});
    graph().inputs.back().port.set_padded_axis(1);
    graph().inputs.back().port.set_index_limit(limit);
    return value;
  };
  token_ids_ = declare("input_ids", model_.vocabulary_size);
  mask_ = declare("attention_mask", 2);
  token_types_ = declare("token_type_ids", model_.token_types);
  graph().inputs.back().port.set_zeros_if_absent(true);
}

void Layers::AddOutputs(Value hidden_states) {
  model_.is_encoder ? AddEncoderOutputs(hidden_states) : AddDecoderOutputs(hidden_states);
}

void Layers::AddDecoderOutputs(Value hidden_states) {
  SetRowCount(decoder_ports_[kPickCount]);
  const Value picked = Op(BERTH_OP_GATHER, {decoder_ports_[kPicks], hidden_states});
  if (model_.task == Model::Task::kNextToken) {
    SetLayer(std::string(kHeadLayer));
    Affine head = {model_.head};
    const double cap = model_.logit_cap;
    const Value scaled = Times(picked, TakeScale(head) / (cap > 0 ? cap : 1));
    const Value logits = Op(BERTH_OP_MATMUL, {scaled, Weight(head.weight)});
    return Output("logits", cap > 0 ? Times(Apply(BERTH_FUNCTION_TANH, logits), cap) : logits);
  }
  // An embedder's programs have one lane, so the count of rows serves as a mask that keeps its
  // pick.
  SetLayer("pooling");
  Output("embedding", Op(BERTH_OP_POOL, {picked, decoder_ports_[kRowCount]},
                         {{"first", 1.0}, {"unit", model_.pooling.normalizes ? 1.0 : 0.0}}));
}

void Layers::AddEncoderOutputs(Value hidden_states) {
  const auto add_by_token = [&](std::string_view name, Value rows, int64_t width) {
    Output(name, Reshape(rows, {shape_.lanes, shape_.tokens, width}));
    graph().outputs.back().port.set_padded_axis(1);
  };
  const auto pool = [&](const Pooling& pooling) {
    SetLayer("pooling");
    return Op(BERTH_OP_POOL, {hidden_states, mask_},
              {{"first", pooling.mode == Pooling::Mode::kFirstToken ? 1.0 : 0.0},
               {"unit", pooling.normalizes ? 1.0 : 0.0}});
  };
  if (model_.task == Model::Task::kSequenceLabels) {
    Output("logits", model_.classify(*this, pool({.mode = Pooling::Mode::kFirstToken})));
  } else if (model_.task == Model::Task::kTokenLabels) {
    add_by_token("logits",
                 Project(Projection("classifier", model_.labels, model_.width), hidden_states),
                 model_.labels);
  } else {
    add_by_token("last_hidden_state", hidden_states, model_.width);
    Output("embedding", pool(model_.pooling));
  }
}

}  // namespace berth
