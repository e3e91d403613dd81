// Brings a node to a state that its caller has declared, through the calls that it could make
// itself.

#ifndef BERTH_SERVER_ACCESS_DECLARED_STATE_H_
#define BERTH_SERVER_ACCESS_DECLARED_STATE_H_

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "server/access/gate.h"

namespace berth {

struct DeclaredState {
  std::vector<VirtualDevice> virtual_devices;
  std::vector<LoadRequest> models;
  bool prunes = false;  // What is not listed is removed, unless it is a pod's.
};

struct DeclaredChange {
  std::string kind;  // "virtual_device" or "model".
  std::string name;
  std::string action;  // "create", "update" or "delete".
  std::vector<std::string> differences;
  std::function<absl::Status(const Wait&)> make;  // It needs the session.
};

// In the order in which they can be made. It opens every calbin, and changes nothing.
absl::StatusOr<std::vector<DeclaredChange>> ChangesFor(const Session& session,
                                                       DeclaredState wanted);

// Stops at the first that fails, and says how far it had come.
absl::Status MakeChanges(std::span<const DeclaredChange> changes, const Wait& wait);

}  // namespace berth

#endif  // BERTH_SERVER_ACCESS_DECLARED_STATE_H_
