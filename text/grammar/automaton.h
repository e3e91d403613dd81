#ifndef BERTH_TEXT_GRAMMAR_AUTOMATON_H_
#define BERTH_TEXT_GRAMMAR_AUTOMATON_H_

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "text/grammar/grammar.h"

namespace berth {

// Matches a grammar byte by byte, as a deterministic automaton whose states are made when they are
// first reached. A state is a set of parser stacks. Not thread-safe.
class Automaton {
 public:
  using State = uint32_t;

  // No text that starts with the bytes so far can match. Every other state can lead to a match.
  static constexpr State kDead = 0;

  // Grammar::Finish() must have returned true.
  explicit Automaton(std::shared_ptr<const Grammar> grammar);

  State Start();

  State Next(State state, uint8_t byte) {
    const State next = transitions_[state][byte];
    return next != kUnknown ? next : Explore(state, byte);
  }

  bool IsMatch(State state) const;
  bool CanGoOn(State state) const;

  // Making states is work, and an ambiguous grammar can need any amount. Once it has used up its
  // allowance, the automaton is exhausted for good, and its new transitions lead to kDead.
  void RenewAllowance();
  bool is_exhausted() const { return is_exhausted_; }

  // Whether it holds so much that it is time to call KeepOnly().
  bool is_large() const;
  // Forgets every other state. Returns the state's new number.
  State KeepOnly(State state);

 private:
  static constexpr State kUnknown = UINT32_MAX;

  // The top of a stack. Stacks share the frames below it.
  struct Frame {
    bool operator==(const Frame&) const = default;

    Grammar::Rule rule;
    uint32_t done;   // The parts of a sequence, or the turns of a repeat.
    uint32_t below;  // An index in frames_.
  };
  struct FrameHash {
    size_t operator()(const Frame& frame) const;
  };
  using Stacks = std::vector<uint32_t>;  // Indices in frames_, in order.

  void Clear();
  uint32_t Intern(const Frame& frame);
  State StateOf(Stacks stacks);
  State Explore(State state, uint8_t byte);
  // Unfolds each stack until it waits for a byte, or is empty.
  State Close(Stacks pending);
  void Unfold(Frame frame, Stacks& pending);

  std::shared_ptr<const Grammar> grammar_;
  std::vector<Frame> frames_;  // The first stands for the empty stack.
  std::unordered_map<Frame, uint32_t, FrameHash> frame_numbers_;
  std::vector<uint32_t> last_visit_;  // By frame: the call of Close() that last saw it.
  uint32_t visit_ = 0;
  std::map<Stacks, State> state_numbers_;
  std::map<Stacks, State> closures_;  // What Close() gave. Many bytes advance the same stacks.
  std::vector<const Stacks*> states_;
  std::vector<std::array<State, 256>> transitions_;
  size_t stacks_kept_ = 0;
  int64_t allowance_ = 0;
  bool is_exhausted_ = false;
};

}  // namespace berth

#endif  // BERTH_TEXT_GRAMMAR_AUTOMATON_H_
