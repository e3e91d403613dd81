#include "tools/cli/soak_traffic.h"

#include <algorithm>

#include "base/status.h"
#include "tools/cli/stream_timing.h"

namespace berth::cli {
namespace {

constexpr int kCases = 48;

// Hangs up once it has `most` tokens.
absl::StatusOr<std::vector<int32_t>> Generate(Client& client, const v1::GenerateRequest& request,
                                              size_t most) {
  std::vector<int32_t> tokens;
  const absl::Status status = client.Generate(request, [&](const v1::GenerateResponse& part) {
    tokens.insert(tokens.end(), part.tokens().begin(), part.tokens().end());
    return tokens.size() < most;
  });
  if (tokens.size() < most) BERTH_RETURN_IF_ERROR(status);
  return tokens;
}

absl::StatusOr<std::vector<float>> Embed(Client& client, const v1::EmbedRequest& request) {
  BERTH_ASSIGN_OR_RETURN(const v1::EmbedResponse response, client.Embed(request));
  return std::vector(response.embedding().begin(), response.embedding().end());
}

// Mostly short, and sometimes up to `most`.
uint32_t RandomLength(uint32_t most, std::mt19937& random) {
  return 1 + random() % (random() % 2 == 0 ? most : most / 8 + 1);
}

}  // namespace

absl::StatusOr<SoakTraffic> SoakTraffic::Record(Client& client, const v1::Model& model,
                                                uint32_t prompt_tokens, uint32_t new_tokens) {
  SoakTraffic traffic;
  std::mt19937 random(1);
  for (int i = 0; i < kCases && model.context_length() == 0; ++i) {
    auto& [request, answer] = traffic.embeddings_.emplace_back();
    request.set_model(model.name());
    request.set_truncate(true);
    for (uint32_t words = RandomLength(prompt_tokens, random); words > 0; --words) {
      absl::StrAppend(request.mutable_text(), random() % 100, " ");
    }
    BERTH_ASSIGN_OR_RETURN(answer, Embed(client, request));
  }
  if (model.context_length() == 0) return traffic;

  const auto room =
      static_cast<uint32_t>(std::min<uint64_t>(model.context_length(), model.kv_tokens()));
  const uint32_t longest = std::min(prompt_tokens, room - std::min(new_tokens, room / 2));
  const std::vector<int32_t> common = RandomTokens(longest, model.vocabulary_size(), random);
  for (int i = 0; i < kCases; ++i) {
    auto& [request, answer] = traffic.generations_.emplace_back();
    std::vector<int32_t> prompt =
        RandomTokens(RandomLength(longest, random), model.vocabulary_size(), random);
    if (i % 2 == 0) std::copy_n(common.begin(), prompt.size() * 3 / 4, prompt.begin());
    request.set_model(model.name());
    request.mutable_tokens()->Add(prompt.begin(), prompt.end());
    request.set_max_tokens(1 + random() % new_tokens);
    request.set_ignore_eos(true);
    request.set_temperature(i % 3 == 0 ? 0 : 1);
    request.set_top_k(i % 3 == 1 ? 40 : 0);
    request.set_seed(i);
    // An owner of its own, so that it reuses nothing.
    request.set_owner(absl::StrCat("soak reference ", std::random_device{}()));
    BERTH_ASSIGN_OR_RETURN(answer, Generate(client, request, SIZE_MAX));
  }
  return traffic;
}

absl::StatusOr<SoakTraffic::Outcome> SoakTraffic::Send(Client& client, std::mt19937& random) const {
  v1::Urgency urgency;
  urgency.set_priority(
      static_cast<v1::Urgency::Priority>(random() % v1::Urgency::Priority_ARRAYSIZE));
  if (!embeddings_.empty()) {
    auto [request, expected] = embeddings_[random() % kCases];
    *request.mutable_urgency() = urgency;
    BERTH_ASSIGN_OR_RETURN(const std::vector<float> actual, Embed(client, request));
    return actual == expected ? Outcome::kRight : Outcome::kWrong;
  }
  auto [request, expected] = generations_[random() % kCases];
  *request.mutable_urgency() = urgency;
  request.set_owner(absl::StrCat("soak ", random() % 2));
  const bool hangs_up = random() % 10 == 0;
  if (hangs_up) expected.resize(1 + random() % expected.size());
  BERTH_ASSIGN_OR_RETURN(const std::vector<int32_t> actual,
                         Generate(client, request, hangs_up ? expected.size() : SIZE_MAX));
  if (actual != expected) return Outcome::kWrong;
  return hangs_up ? Outcome::kCancelled : Outcome::kRight;
}

}  // namespace berth::cli
