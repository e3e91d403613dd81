#ifndef BERTH_RUNTIME_STORED_STATE_H_
#define BERTH_RUNTIME_STORED_STATE_H_

#include <map>
#include <string>

#include "proto/state.pb.h"

namespace berth {

// A state::State in a form to which a Change applies in a time that does not grow with the node.
class StoredState {
 public:
  StoredState() = default;
  explicit StoredState(state::State state);

  void Apply(const state::Change& change);
  state::State ToProto() const;

  uint64_t last_change() const { return rest_.last_change(); }
  // The EventLog decides which events are kept.
  void ReplaceEvents(google::protobuf::RepeatedPtrField<state::Event> events) {
    *rest_.mutable_events() = std::move(events);
  }

 private:
  void Apply(const state::Observations& observed);
  state::Chip& ChipNamed(const std::string& id);

  std::map<std::string, state::Model> models_;
  std::map<std::string, state::VirtualDevice> virtual_devices_;
  std::map<std::string, state::Chip> chips_;
  state::State rest_;
};

}  // namespace berth

#endif  // BERTH_RUNTIME_STORED_STATE_H_
