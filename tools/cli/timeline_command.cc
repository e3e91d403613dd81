// Writes the server's latest jobs as a trace: a process for each set of chips, and a
// track in it for each of a model's slots. Segments have a further track for each chip.

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/file.h"
#include "base/status.h"
#include "base/utf8.h"
#include "tools/cli/client.h"
#include "tools/cli/commands.h"
#include "tools/cli/output.pb.h"
#include "tools/cli/terminal.h"
#include "tools/cli/trace_writer.h"

namespace berth::cli {
namespace {

struct TimelineArguments : CommonArguments {
  std::string output;
};

class TraceBuilder {
 public:
  void Add(const v1::Job& job) {
    const std::string track = job.model() + (job.slot() == 0 ? " ping" : " pong");
    writer_.UseTrack(job.chips(), track);
    auto& args = *Slice(job.program(), job.submitted_ns(), job.completed_ns()).mutable_args();
    args["generation"] = absl::StrCat(job.generation());
    args["lanes"] = absl::StrCat(job.lanes());
    args["tokens"] = absl::StrCat(job.tokens());
    if (job.modelled_ns() > 0) args["modelled_ns"] = absl::StrCat(job.modelled_ns());
    args["requests"] = absl::StrJoin(job.requests(), " ");
    if (!job.error().empty()) args["error"] = job.error();
    Slice("deliver", job.completed_ns(), job.delivered_ns());
    if (job.segments().empty()) return AddStages(job);
    for (const v1::Job::Segment& segment : job.segments()) {
      writer_.UseTrack(job.chips(), track + " on " + segment.chip());
      Slice("segment", segment.submitted_ns(), segment.completed_ns());
    }
  }

  const Trace& trace() const { return writer_.trace(); }

 private:
  // A driver gives durations and no times, so these are laid back from the end.
  void AddStages(const v1::Job& job) {
    uint64_t end = job.completed_ns();
    for (const auto& [name, duration] :
         {std::pair("download", job.download_ns()), std::pair("compute", job.compute_ns()),
          std::pair("upload", job.upload_ns())}) {
      const uint64_t start = end - std::min(duration, end - job.submitted_ns());
      Slice(name, start, end);
      end = start;
    }
    Slice("queued", job.submitted_ns(), end);
  }

  Trace::Event& Slice(std::string_view name, uint64_t start_ns, uint64_t end_ns) {
    // Whole microseconds, so that rounding cannot push a slice out of its parent.
    const uint64_t start = start_ns / 1000;
    const uint64_t end = end_ns / 1000;
    return writer_.AddSlice(name, static_cast<double>(start), static_cast<double>(end - start));
  }

  TraceWriter writer_;
};

absl::Status TimelineCommand(const TimelineArguments& arguments) {
  BERTH_ASSIGN_OR_RETURN(const v1::ListJobsResponse jobs, Client(arguments.endpoint).ListJobs());
  TraceBuilder builder;
  for (const v1::Job& job : jobs.jobs()) builder.Add(job);
  BERTH_RETURN_IF_ERROR(WriteFile(arguments.output, ToJson(builder.trace())));
  Written written;
  written.set_path(Printable(arguments.output));
  written.set_jobs(jobs.jobs_size());
  return Report(
      arguments.json, written,
      absl::StrFormat("%s has %d jobs. Open it in Perfetto.\n", written.path(), written.jobs()));
}

}  // namespace

void AddTimelineCommand(Commands& commands) {
  auto [command, arguments] =
      commands.Add("timeline", "Write the latest jobs as a trace for Perfetto", TimelineCommand);
  command.Add("-o,--output", arguments.output, "The JSON file to write").Label("FILE").Required();
}

}  // namespace berth::cli
