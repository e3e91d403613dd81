// How the interpreter fails, and what stops a template that would run away.

#ifndef BERTH_TEXT_JINJA_BUDGET_H_
#define BERTH_TEXT_JINJA_BUDGET_H_

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

namespace berth::jinja {

inline constexpr size_t kMaxSourceBytes = size_t{1} << 20;
inline constexpr size_t kMaxTextBytes = size_t{4} << 20;  // Of the output, and of any string.
inline constexpr size_t kMaxMemoryBytes = size_t{128} << 20;
inline constexpr int64_t kMaxSteps = 10'000'000;
inline constexpr int kMaxNesting = 100;  // Of brackets and blocks, and of lists and dicts.
inline constexpr int kMaxDepth = 500;    // Of evaluation, with the calls of macros.

// Thrown inside this folder only. Template turns it into a status.
struct Failure {
  std::string message;
  int line = 0;            // 0 until it is known.
  bool is_raised = false;  // By the template's own raise_exception().
};

// Throws a Failure whose message is the concatenation of `parts`.
[[noreturn]] void Fail(std::initializer_list<std::string_view> parts);

// While one exists, the calls below count against it on its thread. Without one they are free.
// It must outlive every value that is made meanwhile.
class Budget {
 public:
  Budget();
  Budget(const Budget&) = delete;
  ~Budget();

 private:
  friend void Spend(size_t steps);
  friend class Charge;

  int64_t steps_left_ = kMaxSteps;
  size_t bytes_ = 0;
};

// A step is about the work of evaluating one node. Each fails once the steps have run out.
void Spend(size_t steps);
inline void SpendOnCopying(size_t bytes) { Spend(1 + bytes / 128); }
inline void SpendOnScanning(size_t bytes) { Spend(1 + bytes / 4); }

// Counts memory for as long as it exists. Making one fails if that is over the limit.
class Charge {
 public:
  explicit Charge(size_t bytes);
  Charge(const Charge&) = delete;
  ~Charge();

 private:
  Budget* const budget_;
  const size_t bytes_;
};

// One more level of recursion, for as long as it exists. Making one fails beyond `limit`.
class Level {
 public:
  Level(int& depth, int limit);
  Level(const Level&) = delete;
  ~Level() { --depth_; }

 private:
  int& depth_;
};

}  // namespace berth::jinja

#endif  // BERTH_TEXT_JINJA_BUDGET_H_
