#include "text/grammar/automaton.h"

#include <algorithm>
#include <utility>

namespace berth {
namespace {

using enum Grammar::Node::Kind;

constexpr uint32_t kEmptyStack = 0;
// In frames that are unfolded, each of which takes some tens of nanoseconds.
constexpr int64_t kAllowance = 500'000;
constexpr int64_t kCostOfAState = 50;

}  // namespace

size_t Automaton::FrameHash::operator()(const Frame& frame) const {
  constexpr uint64_t kOdd = 0x9E3779B97F4A7C15;
  return ((frame.rule * kOdd + frame.done) * kOdd + frame.below) * kOdd;
}

Automaton::Automaton(std::shared_ptr<const Grammar> grammar) : grammar_(std::move(grammar)) {
  RenewAllowance();
  Clear();
}

void Automaton::Clear() {
  frames_.assign(1, {});
  last_visit_.assign(1, 0);
  frame_numbers_.clear();
  state_numbers_.clear();
  closures_.clear();
  states_.clear();
  transitions_.clear();
  stacks_kept_ = 0;
  StateOf({});
  transitions_[kDead].fill(kDead);
}

void Automaton::RenewAllowance() { allowance_ = kAllowance; }

uint32_t Automaton::Intern(const Frame& frame) {
  const auto [place, is_new] = frame_numbers_.try_emplace(frame, frames_.size());
  if (is_new) {
    frames_.push_back(frame);
    last_visit_.push_back(0);
  }
  return place->second;
}

Automaton::State Automaton::StateOf(Stacks stacks) {
  std::ranges::sort(stacks);
  const auto [place, is_new] = state_numbers_.try_emplace(std::move(stacks), states_.size());
  if (is_new) {
    allowance_ -= kCostOfAState;
    stacks_kept_ += place->first.size();
    states_.push_back(&place->first);
    transitions_.emplace_back().fill(kUnknown);
  }
  return place->second;
}

Automaton::State Automaton::Start() { return Close({Intern({grammar_->root(), 0, kEmptyStack})}); }

Automaton::State Automaton::Explore(State state, uint8_t byte) {
  if (is_exhausted_) return kDead;
  Stacks advanced;
  for (const uint32_t top : *states_[state]) {
    if (top != kEmptyStack && (*grammar_)[frames_[top].rule].bytes[byte])
      advanced.push_back(frames_[top].below);
  }
  allowance_ -= static_cast<int64_t>(states_[state]->size() / 32);
  const auto [closure, is_new] = closures_.try_emplace(std::move(advanced));
  allowance_ -= static_cast<int64_t>(1 + closure->first.size() / 8);
  if (is_new) {
    stacks_kept_ += closure->first.size();
    closure->second = Close(closure->first);
  }
  transitions_[state][byte] = closure->second;
  return closure->second;
}

Automaton::State Automaton::Close(Stacks pending) {
  ++visit_;
  Stacks closed;
  while (!pending.empty() && allowance_ > 0) {
    const uint32_t top = pending.back();
    pending.pop_back();
    --allowance_;
    if (std::exchange(last_visit_[top], visit_) == visit_) continue;
    if (top == kEmptyStack || (*grammar_)[frames_[top].rule].kind == kByte) {
      closed.push_back(top);
    } else {
      Unfold(frames_[top], pending);
    }
  }
  is_exhausted_ |= allowance_ <= 0;
  return is_exhausted_ || closed.empty() ? kDead : StateOf(std::move(closed));
}

void Automaton::Unfold(Frame frame, Stacks& pending) {
  const Grammar::Node& node = (*grammar_)[frame.rule];
  const auto enter = [&](Grammar::Rule child, uint32_t below) {
    if ((*grammar_)[child].matches_something) pending.push_back(Intern({child, 0, below}));
  };
  if (node.kind == kChoice) {
    for (const Grammar::Rule option : node.children) enter(option, frame.below);
  } else if (node.kind == kRepeat) {
    if (frame.done >= node.least) pending.push_back(frame.below);
    if (frame.done >= node.most) return;
    // Without a limit, counting stops at the least, so that the same states come round again.
    const uint32_t done =
        node.most == Grammar::kUnbounded ? std::min(frame.done + 1, node.least) : frame.done + 1;
    enter(node.children[0], Intern({frame.rule, done, frame.below}));
  } else if (node.children.empty()) {
    pending.push_back(frame.below);
  } else {
    // The last part takes its sequence's place, so that recursion there does not grow the stack.
    const bool is_last = frame.done + 1 == node.children.size();
    enter(node.children[frame.done],
          is_last ? frame.below : Intern({frame.rule, frame.done + 1, frame.below}));
  }
}

bool Automaton::IsMatch(State state) const {
  return state != kDead && states_[state]->front() == kEmptyStack;
}

bool Automaton::CanGoOn(State state) const {
  return state != kDead && states_[state]->back() != kEmptyStack;
}

bool Automaton::is_large() const {
  return states_.size() > 4096 || frames_.size() + stacks_kept_ / 8 > 200'000;
}

Automaton::State Automaton::KeepOnly(State state) {
  Stacks stacks = *states_[state];
  const std::vector<Frame> old = std::move(frames_);
  Clear();
  // A frame comes after the one below it, so one pass each way marks and then renumbers them.
  std::vector<uint32_t> numbers(old.size());
  for (const uint32_t top : stacks) numbers[top] = 1;
  for (size_t i = old.size() - 1; i > 0; --i) numbers[old[i].below] |= numbers[i];
  numbers[kEmptyStack] = kEmptyStack;
  for (size_t i = 1; i < old.size(); ++i) {
    if (numbers[i] != 0) numbers[i] = Intern({old[i].rule, old[i].done, numbers[old[i].below]});
  }
  for (uint32_t& top : stacks) top = numbers[top];
  return StateOf(std::move(stacks));
}

}  // namespace berth
