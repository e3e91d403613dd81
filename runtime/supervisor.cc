#include "runtime/supervisor.h"

namespace berth {

Supervisor::~Supervisor() {
  node_.Update([&] { stopping_ = true; });
  node_.fault_reported.notify_one();
  thread_.join();
}

void Supervisor::Run() {
  const RuntimeOptions& options = node_.options;
  auto last_probe = std::chrono::steady_clock::now();
  while (true) {
    {
      std::unique_lock lock(node_.mutex);
      node_.fault_reported.wait_for(lock, options.health_interval,
                                    [&] { return node_.has_new_fault || stopping_; });
      if (stopping_) return;
      node_.has_new_fault = false;
    }
    const std::lock_guard control(node_.control);
    reconciler_.Reconcile();

    const auto now = std::chrono::steady_clock::now();
    if (options.probe_interval.count() == 0 || now - last_probe < options.probe_interval) continue;
    last_probe = now;
    for (const std::shared_ptr<Deployment>& deployment : node_.deployments) {
      if (deployment->state == ModelState::kReady) deployment->executor->RequestProbe();
    }
  }
}

}  // namespace berth
