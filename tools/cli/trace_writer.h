#ifndef BERTH_TOOLS_CLI_TRACE_WRITER_H_
#define BERTH_TOOLS_CLI_TRACE_WRITER_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "tools/cli/output.pb.h"

namespace berth::cli {

// Builds a trace that Perfetto opens: processes that have tracks, and slices on those.
class TraceWriter {
 public:
  // Slices go on this track from now on.
  void UseTrack(const std::string& process, const std::string& track);
  Trace::Event& AddSlice(std::string_view name, double start_us, double duration_us);

  const Trace& trace() const { return trace_; }

 private:
  uint32_t IdOf(const std::string& key, std::string_view kind, const std::string& label);

  Trace trace_;
  std::map<std::string, uint32_t> ids_;
  uint32_t process_ = 0;
  uint32_t track_ = 0;
};

}  // namespace berth::cli

#endif  // BERTH_TOOLS_CLI_TRACE_WRITER_H_
