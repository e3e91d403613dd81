#include "text/jinja/budget.h"

namespace berth::jinja {
namespace {

// Not passed along, since nearly every function here spends.
thread_local Budget* current = nullptr;

}  // namespace

void Fail(std::initializer_list<std::string_view> parts) {
  constexpr size_t kLongestPart = 100;
  std::string message;
  for (const std::string_view part : parts) message += part.substr(0, kLongestPart);
  throw Failure{std::move(message)};
}

Budget::Budget() { current = this; }
Budget::~Budget() { current = nullptr; }

void Spend(size_t steps) {
  if (current == nullptr) return;
  if (steps > static_cast<size_t>(current->steps_left_))
    Fail({"it takes more than ", std::to_string(kMaxSteps), " steps"});
  current->steps_left_ -= static_cast<int64_t>(steps);
}

Charge::Charge(size_t bytes) : budget_(current), bytes_(bytes) {
  if (budget_ == nullptr) return;
  if (budget_->bytes_ + bytes > kMaxMemoryBytes)
    Fail({"it needs more than ", std::to_string(kMaxMemoryBytes >> 20), " MiB of memory"});
  budget_->bytes_ += bytes;
}

Charge::~Charge() {
  if (budget_ != nullptr) budget_->bytes_ -= bytes_;
}

Level::Level(int& depth, int limit) : depth_(depth) {
  if (depth >= limit) Fail({"it nests more than ", std::to_string(limit), " levels deep"});
  ++depth;
}

}  // namespace berth::jinja
