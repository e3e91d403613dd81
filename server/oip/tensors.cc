#include "server/oip/tensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/arithmetic.h"
#include "base/narrow.h"
#include "base/utf8.h"
#include "calbin/ports.h"
#include "kernels/tensor.h"
#include "server/relay.h"

namespace berth::oip {
namespace {

using Contents = inference::InferTensorContents;
using Input = inference::ModelInferRequest::InferInputTensor;
using Converted = absl::StatusOr<std::string>;

// The type of a HostTensor that holds strings.
constexpr uint32_t kText = 0;

Converted AsItIs(std::string_view data) { return std::string(data); }

template <typename To, typename From>
Converted Pack(const google::protobuf::RepeatedField<From>& values) {
  using Stored = std::conditional_t<std::is_same_v<From, bool>, uint8_t, From>;
  return Narrow<Stored, To>(
      {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(From)});
}

Converted Ints(const Contents& in) { return Pack<int32_t>(in.int_contents()); }
Converted Unsigned(const Contents& in) { return Pack<int32_t>(in.uint_contents()); }
Converted RawOnly(const Contents& /*in*/) {
  return Invalid("its type travels in raw_input_contents only");
}

struct Datatype {
  std::string_view name;
  size_t bytes;
  std::string_view type;  // What it is read as.
  Converted (*from_raw)(std::string_view);
  Converted (*from_contents)(const Contents&);
};

// A type is sent as the first that has it.
constexpr auto kDatatypes = std::to_array<Datatype>({
    {"FP32", 4, "f32", AsItIs, [](const Contents& in) { return Pack<float>(in.fp32_contents()); }},
    {"FP64", 8, "f32", Narrow<double, float>,
     [](const Contents& in) { return Pack<float>(in.fp64_contents()); }},
    {"FP16", 2, "f16", AsItIs, RawOnly},
    {"BF16", 2, "bf16", AsItIs, RawOnly},
    {"UINT8", 1, "u8", AsItIs,
     [](const Contents& in) { return Pack<uint8_t>(in.uint_contents()); }},
    {"INT32", 4, "i32", AsItIs, Ints},
    {"INT8", 1, "i32", Narrow<int8_t, int32_t>, Ints},
    {"INT16", 2, "i32", Narrow<int16_t, int32_t>, Ints},
    {"INT64", 8, "i32", Narrow<int64_t, int32_t>,
     [](const Contents& in) { return Pack<int32_t>(in.int64_contents()); }},
    {"UINT16", 2, "i32", Narrow<uint16_t, int32_t>, Unsigned},
    {"UINT32", 4, "i32", Narrow<uint32_t, int32_t>, Unsigned},
    {"UINT64", 8, "i32", Narrow<uint64_t, int32_t>,
     [](const Contents& in) { return Pack<int32_t>(in.uint64_contents()); }},
    {"BOOL", 1, "i32", Narrow<uint8_t, int32_t>,
     [](const Contents& in) { return Pack<int32_t>(in.bool_contents()); }},
});

// Each has its length in 4 bytes before it.
absl::StatusOr<std::vector<std::string>> ReadTexts(const Input& input, const std::string* raw,
                                                   uint64_t count) {
  if (count > kMaxBatch) return Invalid("it has ", count, " strings, and the limit is ", kMaxBatch);
  const auto& typed = input.contents().bytes_contents();
  std::vector<std::string> texts(typed.begin(), typed.end());
  for (std::string_view rest = raw != nullptr ? *raw : std::string_view();
       !rest.empty() && texts.size() <= count;) {
    uint32_t length = 0;
    std::memcpy(&length, rest.data(), std::min(rest.size(), sizeof(length)));
    if (!FitsWithin(sizeof(length), length, rest.size()))
      return Invalid("a string runs past the end of its contents");
    texts.emplace_back(rest.substr(sizeof(length), length));
    rest.remove_prefix(sizeof(length) + length);
  }
  if (texts.size() != count)
    return Invalid("it does not have the ", count, " strings of its shape");
  if (input.name() != kImageInput && !std::ranges::all_of(texts, IsValidUtf8))
    return Invalid("a string is not valid UTF-8");
  return texts;
}

absl::Status ReadInput(const Input& input, const std::string* raw, Inputs& inputs) {
  if (!input.parameters().empty())
    return Unimplemented("Berth does not implement its parameter ",
                         Quoted(input.parameters().begin()->first));
  if (raw != nullptr && input.contents().ByteSizeLong() > 0)
    return Invalid("it has contents, and the request has raw_input_contents too");
  if (std::cmp_greater(input.shape_size(), kMaxPortRank))
    return Invalid("it has more than ", kMaxPortRank, " dimensions");
  std::vector<uint32_t> shape;
  uint64_t count = 1;
  for (const int64_t size : input.shape()) {
    if (size < 1 || size > kMaxDimension)
      return Invalid("it has a dimension of ", size, ", and each must be 1 to ", kMaxDimension);
    count = SaturatingMultiply(count, shape.emplace_back(size));
  }
  if (inputs.texts.contains(input.name()) ||
      std::ranges::count(inputs.tensors, input.name(), &HostTensor::name) > 0)
    return Invalid("it is given twice");
  if (input.datatype() == "BYTES") {
    BERTH_ASSIGN_OR_RETURN(inputs.texts[input.name()], ReadTexts(input, raw, count));
    return absl::OkStatus();
  }
  const auto* datatype = std::ranges::find(kDatatypes, input.datatype(), &Datatype::name);
  if (datatype == kDatatypes.end())
    return Invalid("it has the unknown datatype ", Quoted(input.datatype()));
  BERTH_ASSIGN_OR_RETURN(HostTensor tensor,
                         HostTensor::Named(input.name(), datatype->type, shape, {}));
  BERTH_RETURN_IF_ERROR(CheckShape(tensor.type, shape));
  if (raw != nullptr && raw->size() != count * datatype->bytes) {
    return Invalid("it has ", raw->size(), " bytes, and its shape and datatype need ",
                   count * datatype->bytes);
  }
  BERTH_ASSIGN_OR_RETURN(tensor.bytes, raw != nullptr ? datatype->from_raw(*raw)
                                                      : datatype->from_contents(input.contents()));
  if (tensor.bytes.size() != ShapeBytes(tensor.type, shape))
    return Invalid("its contents are not the ", count, " values of ", datatype->name,
                   " that its shape needs");
  inputs.tensors.push_back(std::move(tensor));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Inputs> ReadInputs(const inference::ModelInferRequest& request) {
  constexpr int kMaxInputs = 1024;
  if (request.inputs_size() > kMaxInputs)
    return Invalid("a request may have ", kMaxInputs, " inputs at most");
  const int raw_count = request.raw_input_contents_size();
  if (raw_count > 0 && raw_count != request.inputs_size()) {
    return Invalid("the request has ", request.inputs_size(),
                   " inputs, and raw_input_contents for ", raw_count);
  }
  Inputs inputs;
  for (int i = 0; i < request.inputs_size(); ++i) {
    const Input& input = request.inputs(i);
    BERTH_RETURN_IF_ERROR(
        Annotate(ReadInput(input, raw_count > 0 ? &request.raw_input_contents(i) : nullptr, inputs),
                 "input " + Quoted(input.name())));
  }
  return inputs;
}

HostTensor TextTensor(std::string name, std::span<const std::string> texts) {
  HostTensor tensor = {std::move(name), kText, {static_cast<uint32_t>(texts.size())}};
  for (const std::string& text : texts) {
    const auto length = static_cast<uint32_t>(text.size());
    tensor.bytes.append(reinterpret_cast<const char*>(&length), sizeof(length)).append(text);
  }
  return tensor;
}

void AddOutput(HostTensor output, inference::ModelInferResponse& response) {
  auto& added = *response.add_outputs();
  added.set_name(output.name);
  added.set_datatype(DatatypeOf(output.type == kText ? "text" : output.type_name()));
  added.mutable_shape()->Add(output.shape.begin(), output.shape.end());
  response.add_raw_output_contents(std::move(output.bytes));
}

std::string_view DatatypeOf(std::string_view type) {
  if (type == "bool") return "BOOL";
  if (type == "i8") return "INT8";
  if (type == "i64") return "INT64";
  const auto* found = std::ranges::find(kDatatypes, type, &Datatype::type);
  return found != kDatatypes.end() ? found->name : "BYTES";
}

}  // namespace berth::oip
