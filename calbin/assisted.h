#ifndef BERTH_CALBIN_ASSISTED_H_
#define BERTH_CALBIN_ASSISTED_H_

#include <vector>

#include "absl/status/statusor.h"
#include "proto/manifest.pb.h"

namespace berth {

// A manifest's assists, as plain programs of two models of one chip each.
struct Assisted {
  struct Way {
    int program = 0;  // The one that it stands in for.
    int assist = 0;
    int primary_program = 0;
    int first_helper_program = 0;
  };

  static absl::StatusOr<Assisted> Unfold(const manifest::Manifest& manifest);

  manifest::Manifest primary;  // It has a further program for each assist.
  manifest::Manifest helper;   // It has a program for each segment, and no golden.
  std::vector<Way> ways;
};

}  // namespace berth

#endif  // BERTH_CALBIN_ASSISTED_H_
