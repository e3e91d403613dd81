#ifndef BERTH_CALBIN_EXPECTATION_H_
#define BERTH_CALBIN_EXPECTATION_H_

#include <optional>
#include <string>

#include "base/bytes.h"
#include "proto/manifest.pb.h"

namespace berth {

struct GoldenMiss {
  std::string message;
  bool is_finite = true;
};

// Compares one output of a golden step, from the program's whole `output` region, with
// the `expected` bytes of the expectation's section. The manifest must be verified.
std::optional<GoldenMiss> Compare(const manifest::Program& program,
                                  const manifest::Expectation& expectation, Bytes output,
                                  Bytes expected);

}  // namespace berth

#endif  // BERTH_CALBIN_EXPECTATION_H_
