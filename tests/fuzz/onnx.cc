#include <array>
#include <cstring>
#include <fstream>
#include <map>
#include <set>

#include "absl/log/check.h"
#include "base/file.h"
#include "compiler/compile.h"
#include "compiler/onnx/ops/table.h"
#include "onnx/defs/parser.h"
#include "tests/fuzz/messages.h"
#include "tests/fuzz/targets.h"

namespace berth::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

constexpr size_t kMostChanges = 4;
constexpr uint64_t kMostBytes = 1 << 20;

const std::vector<onnx::ModelProto>& Samples() {
  static const std::vector<onnx::ModelProto> kSamples = [] {
    std::vector<onnx::ModelProto> samples;
    for (const char* path : {"tests/fuzz/seeds/text.onnxtxt", "tests/fuzz/seeds/vision.onnxtxt"}) {
      const std::string text = ReadFile(path, kMostBytes).value();
      const auto status = onnx::OnnxParser::Parse(samples.emplace_back(), text.c_str());
      CHECK(status.IsOK()) << status.ErrorMessage();
    }
    return samples;
  }();
  return kSamples;
}

int64_t ChangedInteger(const Change& change, int64_t old) {
  constexpr auto kEdges =
      std::to_array<int64_t>({INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN, 1 << 25});
  if (change.manner % 8 == 0) return kEdges[change.element % kEdges.size()];
  if (change.manner % 8 > 3) return change.value % 5;
  return static_cast<int64_t>(static_cast<uint64_t>(old) + change.value % 3);
}

float ChangedReal(const Change& change, float /*old*/) {
  return static_cast<float>(change.value % 8) / static_cast<float>(change.manner % 4);
}

// Another op, or a name that the model has somewhere.
std::string ChangedText(const Change& change, const FieldDescriptor& field,
                        const onnx::ModelProto& model) {
  std::set<std::string> texts = {""};
  if (field.name() == "op_type") {
    for (const auto& [type, op] : onnx_import::OpImporters()) texts.emplace(type);
  } else {
    for (const auto& node : model.graph().node())
      texts.insert(node.input().begin(), node.input().end());
  }
  return *std::next(texts.begin(), static_cast<uint16_t>(change.value) % std::ssize(texts));
}

template <typename T, typename Changed>
void ChangeElement(Message& message, const FieldDescriptor& field, const Change& change,
                   const Changed& changed) {
  const auto list = message.GetReflection()->GetMutableRepeatedFieldRef<T>(&message, &field);
  const int index = change.element % (list.size() + 1);
  if (index < list.size()) return list.Set(index, changed(change, list.Get(index)));
  change.value < 0 ? list.Add(changed(change, T())) : list.RemoveLast();
}

// Changes one of the fields that are set.
void Apply(const Change& change, onnx::ModelProto& model) {
  Message& message = change.Choose(model);
  const auto& own = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  own.ListFields(message, &fields);
  if (fields.empty()) return;
  const FieldDescriptor& field = *fields[change.field % fields.size()];
  const auto text = [&](const Change& /*change*/, const std::string& /*old*/) {
    return ChangedText(change, field, model);
  };
  const bool is_list = field.is_repeated();
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT64:
      return is_list ? ChangeElement<int64_t>(message, field, change, ChangedInteger)
                     : own.SetInt64(&message, &field,
                                    ChangedInteger(change, own.GetInt64(message, &field)));
    case FieldDescriptor::CPPTYPE_INT32:
      return is_list ? own.ClearField(&message, &field)
                     : own.SetInt32(&message, &field, change.element % 13);
    case FieldDescriptor::CPPTYPE_FLOAT:
      return is_list ? ChangeElement<float>(message, field, change, ChangedReal)
                     : own.SetFloat(&message, &field, ChangedReal(change, 0));
    case FieldDescriptor::CPPTYPE_STRING:
      return is_list ? ChangeElement<std::string>(message, field, change, text)
                     : own.SetString(&message, &field, text(change, ""));
    default:
      return is_list ? ChangeList(message, field, change) : own.ClearField(&message, &field);
  }
}

std::string FileFor(std::string_view input) {
  if (input.empty() || input.size() > 1 + kMostChanges * sizeof(Change)) return std::string(input);
  onnx::ModelProto model = Samples()[static_cast<uint8_t>(input[0]) % Samples().size()];
  for (size_t i = 0; i < (input.size() - 1) / sizeof(Change); ++i) {
    Change change{};
    std::memcpy(&change, &input[1 + i * sizeof(change)], sizeof(change));
    Apply(change, model);
  }
  return model.SerializeAsString();
}

}  // namespace

std::vector<std::string> OnnxSeeds() {
  std::vector<std::string> seeds;
  for (const onnx::ModelProto& sample : Samples()) {
    seeds.emplace_back(1, static_cast<char>(seeds.size() / 2));
    seeds.push_back(sample.SerializeAsString());
  }
  return seeds;
}

bool RunOnnx(std::string_view input) {
  const std::filesystem::path path = Scratch() / "model.onnx";
  std::ofstream(path, std::ios::binary) << FileFor(input);
  const CompileOptions options = {.batches = {1, 2}};
  const absl::StatusOr<manifest::Manifest> outline = Outline(path, options);
  CHECK(!absl::IsInternal(outline.status())) << outline.status();
  if (!outline.ok()) return false;
  const manifest::Reservations& reserved = outline->chips(0).reservations();
  return reserved.parameter_bytes() + reserved.workspace_bytes() + reserved.io_slot_bytes() >
             kMostBytes ||
         Compile(path, options, Scratch() / "model.calbin").ok();
}

}  // namespace berth::fuzz
