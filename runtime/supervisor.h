#ifndef BERTH_RUNTIME_SUPERVISOR_H_
#define BERTH_RUNTIME_SUPERVISOR_H_

#include <thread>

#include "runtime/node.h"
#include "runtime/reconciler.h"

namespace berth {

// The thread that reconciles when nobody else does: at once after a fault, and at
// intervals so that a chip that dies while idle is noticed. It also starts the probes.
class Supervisor {
 public:
  Supervisor(Node& node, Reconciler& reconciler)
      : node_(node), reconciler_(reconciler), thread_(&Supervisor::Run, this) {}
  ~Supervisor();

 private:
  void Run();

  Node& node_;
  Reconciler& reconciler_;
  bool stopping_ = false;  // Guarded by the node's `mutex`.
  std::thread thread_;
};

}  // namespace berth

#endif  // BERTH_RUNTIME_SUPERVISOR_H_
