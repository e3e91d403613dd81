// Times each command of a model's jobs, for `berth profile`.

#ifndef BERTH_DIAGNOSIS_PROFILE_H_
#define BERTH_DIAGNOSIS_PROFILE_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "diagnosis/bench.h"
#include "executor/resident_model.h"
#include "kernels/work.h"

namespace berth {

struct ProfileRequest {
  // By name. With none: a decoder's largest prefill and smallest decode, or else the programs of
  // the golden.
  std::vector<std::string> programs;
  uint32_t context_tokens = 128;  // What each sequence of a decode step has before it.
};

struct Profile {
  struct Command {
    std::string chip;
    std::string layer;  // Its name in the model's source, if the calbin has that.
    std::string op;
    uint32_t type = 0;  // Of its weights or KV.
    Duration time{};
    Work work;
  };
  // The fastest of a few runs.
  struct Job {
    std::string program;
    Duration time{};  // From its submission to its completion.
    std::vector<Command> commands;
  };

  std::vector<Job> jobs;
  // If not, each command ran as a job of its own, and has that job's overhead in its time.
  bool is_timed_by_driver = true;
  // The most that the chip has reached, in these jobs or in a large matmul.
  std::map<uint32_t, double> peak_operations;  // In a second, by Command::type.
  double peak_bytes = 0;                       // In a second.
};

// One job to time.
struct ProfiledJob {
  int program = 0;
  std::string input;  // The whole region.
};

// A decoder's sequences share `kv_pages` pages, so their results mean nothing if those are few.
absl::StatusOr<std::vector<ProfiledJob>> ChooseJobs(const manifest::Manifest& manifest,
                                                    const ProfileRequest& request,
                                                    uint32_t kv_pages);

// Adds the jobs to `profile`. The model must have no job in flight. If the driver cannot time
// commands, the failure is kRefused with kUnimplemented.
std::optional<JobFailure> TimeJobs(ResidentModel& model, std::span<const ProfiledJob> jobs,
                                   std::chrono::milliseconds watchdog, Profile& profile);

// Sets the peaks of a profile that has its jobs. Those of a matmul that has no room or no kernel
// come from the jobs alone.
absl::Status MeasurePeaks(const Bench& bench, Profile& profile);

// The memory that MeasurePeaks() can use.
inline constexpr uint64_t kPeakBytes = uint64_t{136} << 20;

// All of the above, for a calbin and chips that nothing else uses. It does without the driver's
// timing if need be. After an error, their drivers may have been closed.
absl::StatusOr<Profile> ProfileCalbin(const std::shared_ptr<const Calbin>& calbin,
                                      std::span<const Chip> chips, const ProfileRequest& request);

}  // namespace berth

#endif  // BERTH_DIAGNOSIS_PROFILE_H_
