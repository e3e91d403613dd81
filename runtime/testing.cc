#include "runtime/testing.h"

#include <map>
#include <random>

#include "base/testing.h"
#include "calbin/writer.h"
#include "compiler/random_checkpoint.h"
#include "compiler/tiny_model.h"

namespace berth {
namespace {

// A copy whose first two sections, which are parameters, are as `change` makes them.
std::filesystem::path WithOtherParameters(const std::filesystem::path& path,
                                          const std::function<void(int, std::string&)>& change) {
  const auto good = Must(Calbin::Open(path));
  const auto output = NewTestFolder() / "wrong.calbin";
  CalbinWriter writer = Must(CalbinWriter::Create(output));
  writer.manifest() = good->manifest();
  writer.manifest().clear_sections();
  for (int i = 0; i < good->manifest().sections_size(); ++i) {
    std::string bytes = Must(good->ReadSection(i));
    if (i < 2) change(i, bytes);
    writer.BeginSection(good->manifest().sections(i).name());
    CHECK_OK(writer.Append(AsBytes(bytes)));
  }
  CHECK_OK(std::move(writer).Commit());
  return output;
}

}  // namespace

RuntimeOptions TestOptions(const std::string& driver) {
  return {.drivers = {driver},
          .threads = 1,
          .watchdog = std::chrono::milliseconds(400),
          .probe_interval = {},
          .reset_budget = 1'000'000};
}

std::filesystem::path TinyPath(uint32_t seed, uint32_t chips) {
  static std::map<std::pair<uint32_t, uint32_t>, std::filesystem::path> paths;
  std::filesystem::path& path = paths[{seed, chips}];
  if (path.empty())
    path = TinyCalbin(seed, {.weights = "f32", .batches = {1, 4}, .chips = chips})->path();
  return path;
}

std::filesystem::path TinyPathWith(std::string_view kind) {
  static std::map<std::string, std::filesystem::path> paths;
  std::filesystem::path& path = paths[std::string(kind)];
  if (path.empty())
    path = RandomCalbin(TinyConfigWith(kind), {.weights = "f32", .batches = {1, 4}});
  return path;
}

std::filesystem::path RandomCalbin(std::string_view config, const CompileOptions& options) {
  const std::filesystem::path folder = NewTestFolder();
  CHECK_OK(WriteRandomCheckpoint(folder, config, /*seed=*/1));
  CHECK_OK(CompileCheckpoint(folder, options, folder / "random.calbin"));
  return folder / "random.calbin";
}

std::filesystem::path WithWrongGolden(const std::filesystem::path& path) {
  const auto other = Must(Calbin::Open(TinyPath(99)));
  return WithOtherParameters(
      path, [&](int section, std::string& bytes) { bytes = Must(other->ReadSection(section)); });
}

std::filesystem::path WithNanWeights(const std::filesystem::path& path) {
  return WithOtherParameters(path,
                             [](int, std::string& bytes) { bytes.assign(bytes.size(), '\xff'); });
}

uint64_t TinyBytes() {
  const auto runtime = Must(Runtime::Create(TestOptions()));
  CHECK_OK(runtime->Load({.name = "a", .path = TinyPath()}));
  return runtime->Health()[0].memory_used_bytes;
}

RuntimeOptions Cramped() {
  return TestOptions(absl::StrCat("sim:chips=1,memory=", TinyBytes() * 10 / 6));
}

GenerateRequest SeededRequest(uint32_t seed, uint32_t new_tokens) {
  std::mt19937 random(seed);
  Tokens prompt(1 + random() % 100);
  for (int32_t& token : prompt) token = static_cast<int32_t>(random() % kTinyVocabularySize);
  return {.prompt = prompt, .max_tokens = new_tokens, .temperature = 1, .seed = seed};
}

absl::StatusOr<Tokens> Collect(const absl::StatusOr<std::shared_ptr<Answer>>& answer) {
  BERTH_RETURN_IF_ERROR(answer.status());
  Tokens tokens;
  while (true) {
    const std::optional<AnswerPart> part = (*answer)->NextWithin(std::chrono::minutes(1));
    if (!part) return absl::DeadlineExceededError("the request hangs");
    BERTH_RETURN_IF_ERROR(part->status);
    if (part->token) tokens.push_back(*part->token);
    if (part->is_last) return tokens;
  }
}

Tokens Undisturbed(const std::filesystem::path& calbin, uint32_t seed, uint32_t new_tokens) {
  const auto runtime = Must(Runtime::Create(TestOptions()));
  CHECK_OK(runtime->Load({.name = "solo", .path = calbin}));
  return Must(Collect(runtime->Generate("solo", SeededRequest(seed, new_tokens))));
}

void AwaitUntil(const Runtime& runtime, const std::function<bool()>& holds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  for (uint64_t seen = 0; !holds();) {
    ASSERT_LT(std::chrono::steady_clock::now(), deadline);
    for (const Event& event : runtime.EventsAfter(seen, std::chrono::milliseconds(5)))
      seen = event.sequence;
  }
}

void AwaitState(const Runtime& runtime, size_t chip, ChipState state) {
  AwaitUntil(runtime, [&] { return runtime.Health()[chip].state == state; });
}

void AwaitState(const Runtime& runtime, const std::string& model, ModelState state) {
  AwaitUntil(runtime, [&] {
    const absl::StatusOr<ModelReport> report = runtime.Model(model);
    return report.ok() && report->state == state;
  });
}

void ExpectExactAnswer(Runtime& runtime, const std::string& model, uint32_t chips) {
  const absl::StatusOr<Tokens> tokens = Collect(runtime.Generate(model, SeededRequest(7)));
  ASSERT_OK(tokens);
  EXPECT_EQ(*tokens, Undisturbed(TinyPath(1, chips), 7));
}

size_t CountEvents(const Runtime& runtime, std::string_view kind) {
  return std::ranges::count(runtime.EventsAfter(0), kind, &Event::kind);
}

}  // namespace berth
