#ifndef BERTH_KERNELS_CPU_BOUND_CASE_H_
#define BERTH_KERNELS_CPU_BOUND_CASE_H_

#include <vector>

#include "base/mapping.h"
#include "kernels/cpu/kernels.h"
#include "kernels/op_case.h"

namespace berth::cpu {

// An OpCase made ready for the CPU kernels of the current instruction set. KV pages
// and scratch start as NaNs, so that reading what was never written shows.
class BoundCase {
 public:
  BoundCase(OpCase op_case, size_t kv_page_count, size_t threads);

  void Run(const Command& command);
  void RunAll();

  OpCase& op_case() { return case_; }

 private:
  std::byte* Allocate(uint64_t size, std::byte fill);

  OpCase case_;
  ThreadPool pool_;
  std::vector<Mapping> memory_;
  std::vector<std::byte*> parameters_;
  std::byte* kv_ = nullptr;
  Bindings bindings_;
};

}  // namespace berth::cpu

#endif  // BERTH_KERNELS_CPU_BOUND_CASE_H_
