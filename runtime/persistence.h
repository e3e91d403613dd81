// Between the node and its state folder. Both need `control`.

#ifndef BERTH_RUNTIME_PERSISTENCE_H_
#define BERTH_RUNTIME_PERSISTENCE_H_

#include "absl/status/status.h"
#include "runtime/node.h"

namespace berth {

// Does nothing if there is no state folder. `installing` is stored in the place of
// what its name has now.
absl::Status SaveState(Node& node, const Deployment* installing = nullptr);

// Opens the state folder, if the options name one, and fills a new node from it. Its
// models are left wanting chips. One whose calbin has changed or gone is failed.
absl::Status RestoreState(Node& node);

}  // namespace berth

#endif  // BERTH_RUNTIME_PERSISTENCE_H_
