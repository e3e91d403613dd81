#ifndef BERTH_RUNTIME_FAILED_JOB_H_
#define BERTH_RUNTIME_FAILED_JOB_H_

#include <chrono>
#include <string>
#include <vector>

#include "proto/manifest.pb.h"

namespace berth {

// What a vendor needs to know of a job that failed. It holds no input, output or weight.
struct FailedJob {
  std::chrono::system_clock::time_point time;
  std::string model;
  std::string digest;
  std::vector<std::string> chips;  // By logical chip.
  std::string error;
  bool is_golden = false;
  manifest::Program program;
};

}  // namespace berth

#endif  // BERTH_RUNTIME_FAILED_JOB_H_
