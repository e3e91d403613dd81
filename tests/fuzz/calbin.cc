#include "calbin/calbin.h"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <numeric>

#include "absl/log/check.h"
#include "calbin/conversions.h"
#include "calbin/header.h"
#include "calbin/state_groups.h"
#include "calbin/verifier.h"
#include "compiler/compile.h"
#include "compiler/random_checkpoint.h"
#include "kernels/reference/interpreter.h"
#include "kernels/tensor.h"
#include "runtime/runtime.h"
#include "tests/fuzz/messages.h"
#include "tests/fuzz/targets.h"

namespace berth::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

constexpr size_t kMostChanges = 4;
constexpr uint64_t kMostBytes = 16 << 20;

struct Sample {
  LoadRequest request;
  manifest::Manifest manifest;
  std::string sections;  // The file up to its manifest.
};

Sample Compiled(std::string_view family, CompileOptions options, LoadRequest request = {}) {
  const std::filesystem::path folder = Scratch() / "source";
  CHECK_OK(CreateFolders(folder));
  CHECK_OK(WriteRandomCheckpoint(
      folder,
      absl::StrCat(
          R"({"model_type": ")", family, R"(", "vocab_size": 9, "max_position_embeddings": 64,
      "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 4)",
          family == "qwen3_moe"
              ? R"(, "num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 4})"
              : "}"),
      1));
  options.batches = {2};
  options.context_length = options.assist ? 64 : 8;
  CHECK_OK(Compile(folder, options, folder / "calbin"));
  Sample sample = {std::move(request), Calbin::Open(folder / "calbin").value()->manifest(),
                   ReadFile(folder / "calbin", kMostBytes).value()};
  sample.sections.resize(sample.sections.size() - sample.manifest.ByteSizeLong());
  return sample;
}

const std::vector<Sample>& Samples() {
  static const std::vector<Sample> kSamples = {
      Compiled("llama", {.weights = "f32"}),
      Compiled("bert", {}),
      Compiled("qwen3_moe", {}, {.expert_budget_bytes = 16 << 10}),
      Compiled("qwen3_moe", {.chips = 2, .parallel = "expert"}),
      Compiled("qwen3", {.chips = 2, .parallel = "pipeline"}),
      Compiled("llama", {.assist = true}, {.assist_chip = "sim0-1"})};
  return kSamples;
}

template <typename Number>
void ChangeElement(Message& message, const FieldDescriptor& field, const Change& change) {
  const auto list = message.GetReflection()->GetMutableRepeatedFieldRef<Number>(&message, &field);
  const int index = change.element % (list.size() + 2);
  if (index < list.size()) return list.Set(index, change.Of(list.Get(index)));
  index == list.size() || list.empty() ? list.Add(change.Of(Number())) : list.RemoveLast();
}

void Apply(const Change& change, manifest::Manifest& manifest) {
  Message& message = change.Choose(manifest);
  const FieldDescriptor& field =
      *message.GetDescriptor()->field(change.field % message.GetDescriptor()->field_count());
  const auto& own = *message.GetReflection();
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_UINT32:
      return field.is_repeated()
                 ? ChangeElement<uint32_t>(message, field, change)
                 : own.SetUInt32(&message, &field, change.Of(own.GetUInt32(message, &field)));
    case FieldDescriptor::CPPTYPE_UINT64:
      return field.is_repeated()
                 ? ChangeElement<uint64_t>(message, field, change)
                 : own.SetUInt64(&message, &field, change.Of(own.GetUInt64(message, &field)));
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return field.is_repeated() ? ChangeElement<double>(message, field, change)
                                 : own.SetDouble(&message, &field, change.Of(0.0));
    case FieldDescriptor::CPPTYPE_STRING: {
      if (field.is_repeated()) return own.ClearField(&message, &field);
      // A golden's input has a word at every multiple of 256.
      std::string bytes = own.GetString(message, &field);
      const uint32_t word = change.Of(0U);
      if (const size_t at = change.element * size_t{256}; at + sizeof(word) <= bytes.size())
        std::memcpy(&bytes[at], &word, sizeof(word));
      return own.SetString(&message, &field, bytes);
    }
    default:
      return field.is_repeated() ? ChangeList(message, field, change)
                                 : own.ClearField(&message, &field);
  }
}

// In memory of the exact sizes, so that AddressSanitizer sees any step outside it.
void RunOnReference(const Calbin& calbin, const manifest::Program& program, int chip) {
  reference::Interpreter interpreter(
      [](uint64_t, uint64_t, MutableBytes out) {
        std::ranges::fill(out, std::byte{0});
        return absl::OkStatus();
      },
      1);
  const RegionSizes sizes = RegionSizesOf(program, calbin.manifest().chips(chip));
  std::vector<std::byte> workspace(sizes.workspace);
  std::vector<std::byte> input(sizes.input);
  std::vector<std::byte> output(sizes.output);
  std::ranges::fill(MutableViewAs<int32_t>(input), 1);
  for (const manifest::Segment& segment : program.segments()) {
    for (const manifest::Command& command : segment.streams(chip).commands()) {
      if (!berth_find_op(command.op())->collective)
        CHECK_OK(interpreter.Run(FromManifest(command),
                                 {workspace.data(), input.data(), output.data()}));
    }
  }
}

void RunOnSimulator(LoadRequest request, const std::filesystem::path& path) {
  static const std::unique_ptr<Runtime> kRuntime = Runtime::Create({.drivers = {"sim:memory=64MiB"},
                                                                    .threads = 1,
                                                                    .probe_interval = {},
                                                                    .reset_budget = UINT32_MAX})
                                                       .value();
  request.name = "model";
  request.path = path;
  if (!kRuntime->Load(request).ok()) return;
  if (const auto answer =
          kRuntime->Generate("model", {.prompt = std::vector{1, 2, 3}, .max_tokens = 2});
      answer.ok()) {
    for (AnswerPart part; part.status.ok() && !part.is_last;) part = (*answer)->Next();
  }
  CHECK_OK(kRuntime->Unload("model"));
}

}  // namespace

std::vector<std::string> CalbinSeeds() {
  std::vector<std::string> seeds;
  for (size_t i = 0; i < Samples().size(); ++i) seeds.emplace_back(1, static_cast<char>(i));
  return seeds;
}

bool RunCalbin(std::string_view input) {
  if (input.empty()) return false;
  const Sample& sample = Samples()[static_cast<uint8_t>(input[0]) % Samples().size()];
  manifest::Manifest manifest = sample.manifest;
  for (size_t i = 0; i < std::min((input.size() - 1) / sizeof(Change), kMostChanges); ++i) {
    Change change{};
    std::memcpy(&change, &input[1 + i * sizeof(change)], sizeof(change));
    Apply(change, manifest);
  }
  // Like the hashes, these follow from the rest.
  for (manifest::Chip& chip : *manifest.mutable_chips()) {
    if (std::ranges::all_of(
            chip.parameters(),
            [](const auto& own) { return CheckTensor(FromManifest(own.tensor())).ok(); }) &&
        std::ranges::all_of(chip.kv(),
                            [](const auto& own) { return CheckTensor(FromManifest(own)).ok(); }))
      *chip.mutable_reservations() =
          ComputeReservations(manifest, chip, chip.reservations().workspace_bytes());
  }
  const std::string bytes = manifest.SerializeAsString();
  CalbinHeader header = {.manifest_offset = sample.sections.size(),
                         .manifest_size = bytes.size(),
                         .manifest_hash = Hash64(AsBytes(bytes))};
  header.header_hash = header.ComputeHash();
  const std::filesystem::path path = Scratch() / "changed.calbin";
  std::ofstream(path, std::ios::binary)
          .write(reinterpret_cast<const char*>(&header), sizeof(header))
      << std::string_view(sample.sections).substr(sizeof(header)) << bytes;

  const auto calbin = Calbin::Open(path);
  if (!calbin.ok()) return false;
  for (int chip = 0; chip < manifest.chips_size(); ++chip) {
    if (ReservedBytes(manifest, manifest.chips(chip), 1) > kMostBytes) return true;
    for (const manifest::Program& program : manifest.programs())
      RunOnReference(**calbin, program, chip);
  }
  RunOnSimulator(sample.request, path);
  return true;
}

}  // namespace berth::fuzz
