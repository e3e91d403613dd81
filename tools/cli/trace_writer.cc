#include "tools/cli/trace_writer.h"

namespace berth::cli {

void TraceWriter::UseTrack(const std::string& process, const std::string& track) {
  process_ = IdOf(process, "process_name", process);
  track_ = IdOf(process + " " + track, "thread_name", track);
}

uint32_t TraceWriter::IdOf(const std::string& key, std::string_view kind,
                           const std::string& label) {
  const auto [entry, is_new] = ids_.try_emplace(key, ids_.size() + 1);
  if (is_new) {
    Trace::Event& event = *trace_.add_traceevents();
    event.set_name(kind);
    event.set_ph("M");
    event.set_pid(kind == "process_name" ? entry->second : process_);
    event.set_tid(entry->second);
    (*event.mutable_args())["name"] = label;
  }
  return entry->second;
}

Trace::Event& TraceWriter::AddSlice(std::string_view name, double start_us, double duration_us) {
  Trace::Event& event = *trace_.add_traceevents();
  event.set_name(name);
  event.set_ph("X");
  event.set_pid(process_);
  event.set_tid(track_);
  event.set_ts(start_us);
  event.set_dur(duration_us);
  return event;
}

}  // namespace berth::cli
