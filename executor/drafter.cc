#include "executor/drafter.h"

#include <algorithm>
#include <bit>

#include "base/status.h"
#include "calbin/decoder.h"

namespace berth {
namespace {

// How far one outcome moves a chance.
constexpr float kLearningRate = 0.1F;

}  // namespace

absl::Status CheckCanSpeculate(const manifest::Manifest& manifest) {
  const auto refuse = [](std::string_view why) {
    return Invalid("this model cannot speculate: ", why);
  };
  if (!manifest.has_decoder() || manifest.decoder().embedding_width() > 0)
    return refuse("it does not generate tokens");
  if (!manifest.native_driver().empty())
    return refuse("the lanes of a native program may not see each other's keys");
  if (std::ranges::any_of(manifest.decoder().state_groups(), &manifest::StateGroup::is_recurrent))
    return refuse("it has recurrent state, which cannot be taken back to the middle of a job");
  for (int i = 0; i < manifest.programs_size(); ++i) {
    if (DecoderProgram::Find(manifest, i)->shape().lanes > 1) return absl::OkStatus();
  }
  return refuse("it has no batch larger than 1. Compile it with --batch 1,4,8,16.");
}

void Drafter::Draft(std::span<const int32_t> tokens, size_t most, float least_chance,
                    std::vector<int32_t>& draft) {
  if (size_ != tokens.size()) Match(tokens);
  draft.clear();
  for (float chance = 1; length_ > 0 && draft.size() < most;) {
    chance *= ChanceAfter(length_ + draft.size());
    if (chance < least_chance) return;
    // Text that repeats itself runs on into the draft.
    const size_t source = next_ + draft.size();
    draft.push_back(source < size_ ? tokens[source] : draft[source - size_]);
  }
}

void Drafter::Learn(std::span<const int32_t> tokens) {
  if (size_ + 1 == tokens.size() && length_ > 0) {
    float& chance = ChanceAfter(length_);
    chance += kLearningRate * ((tokens[next_] == tokens.back() ? 1.0F : 0.0F) - chance);
  }
  Match(tokens);
}

void Drafter::Match(std::span<const int32_t> tokens) {
  size_ = tokens.size();
  length_ = 0;
  for (size_t end = size_ - 1; end > length_ && length_ < kLongestMatch; --end) {
    size_t length = 0;
    while (length < std::min(end, kLongestMatch) &&
           tokens[end - 1 - length] == tokens[size_ - 1 - length])
      ++length;
    if (length <= length_) continue;
    length_ = length;
    next_ = end;
  }
}

float& Drafter::ChanceAfter(size_t length) {
  return chances_[std::min<size_t>(std::bit_width(length - 1), chances_.size() - 1)];
}

}  // namespace berth
