// The meaning of each op, as plain loops that sum in double precision. Goldens
// come from here, and the fast kernels are tested against it.

#ifndef BERTH_KERNELS_REFERENCE_INTERPRETER_H_
#define BERTH_KERNELS_REFERENCE_INTERPRETER_H_

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "base/bytes.h"
#include "kernels/command.h"
#include "kernels/regions.h"

namespace berth::reference {

// Fills `out` with a parameter's stored bytes from `offset` on. Parameters are
// read a few rows at a time, so that a model need not fit in memory.
using ParameterReader = std::function<absl::Status(uint64_t id, uint64_t offset, MutableBytes out)>;

// One chip's state between commands: its KV pages. Not thread-safe.
class Interpreter {
 public:
  Interpreter(ParameterReader read_parameter, size_t kv_page_count)
      : read_parameter_(std::move(read_parameter)), kv_page_count_(kv_page_count) {}

  // The command must pass CheckCommand() for `regions`. Fails only if a parameter
  // cannot be read.
  absl::Status Run(const Command& command, const Regions& regions);

 private:
  class Step;

  struct KvEntry {
    std::vector<float> key;
    std::vector<float> value;
  };
  // KV id, page, slot, group.
  using KvAddress = std::tuple<uint64_t, size_t, size_t, size_t>;

  ParameterReader read_parameter_;
  size_t kv_page_count_;
  // By KV id and page, for BERTH_SPACE_STATE.
  std::map<std::pair<uint64_t, size_t>, std::vector<float>> state_;
  std::map<KvAddress, KvEntry> kv_;
};

}  // namespace berth::reference

#endif  // BERTH_KERNELS_REFERENCE_INTERPRETER_H_
