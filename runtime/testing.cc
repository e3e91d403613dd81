#include "runtime/testing.h"

#include <map>
#include <random>

#include "base/testing.h"
#include "compiler/tiny_model.h"

namespace berth {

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

size_t CountEvents(const Runtime& runtime, std::string_view kind) {
  return std::ranges::count(runtime.EventsAfter(0), kind, &Event::kind);
}

}  // namespace berth
