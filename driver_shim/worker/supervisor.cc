#include "driver_shim/worker/supervisor.h"

#include "base/status.h"

namespace berth::worker {
namespace {

// Keeps one process through a diagnosis of a drained chip, which holds no object between its steps.
constexpr auto kParkingDelay = std::chrono::seconds(1);

void Close(const std::shared_ptr<Process>& process) {
  if (process != nullptr) process->Ask(Call::kClose, Message::Of(Call::kClose)).IgnoreError();
}

}  // namespace

Supervisor::~Supervisor() { Close(Peek().process); }

Supervisor::Life Supervisor::Peek() {
  const MutexLock lock(mutex_);
  return life_;
}

absl::StatusOr<std::shared_ptr<Process>> Supervisor::Use() {
  while (true) {
    {
      const MutexLock lock(mutex_);
      last_use_ = std::chrono::steady_clock::now();
      if (life_.process != nullptr) return life_.process;
    }
    const MutexLock parking(parking_mutex_);
    if (Peek().process == nullptr) BERTH_RETURN_IF_ERROR(Replace(/*is_restart=*/false));
  }
}

absl::Status Supervisor::Restart() {
  if (const Life life = Peek(); life.process != nullptr)
    BERTH_RETURN_IF_ERROR(life.process->Stop());
  return Replace(/*is_restart=*/true);
}

absl::Status Supervisor::Replace(bool is_restart) {
  BERTH_ASSIGN_OR_RETURN(const std::shared_ptr<Process> process, Process::Start(settings_));
  // These two are let go after the lock, since that may wait for a process.
  std::shared_ptr<Process> overtaken;
  std::shared_ptr<Process> replaced;
  {
    const MutexLock lock(mutex_);
    if (is_interrupted_) return absl::AbortedError("the driver is being closed");
    overtaken = std::exchange(successor_, process);
    replaced = life_.process;
  }
  // An earlier restart may be under way, or have just ended.
  absl::Status status;
  for (Process* earlier : {replaced.get(), overtaken.get()}) {
    if (earlier != nullptr) status.Update(earlier->Stop());
  }
  if (status.ok()) status = process->Ask(Call::kOpen, open_request_).status();
  const MutexLock lock(mutex_);
  if (successor_ != process) return absl::AbortedError("another reset overtook it");
  successor_.reset();
  BERTH_RETURN_IF_ERROR(status);
  life_ = {process, life_.number + 1, life_.restarts + (is_restart ? 1 : 0)};
  last_use_ = std::chrono::steady_clock::now();
  return absl::OkStatus();
}

void Supervisor::ParkIfUnused() {
  if (Peek().process == nullptr) return;  // Waking may be slow, and this must not wait for it.
  const MutexLock parking(parking_mutex_);
  std::shared_ptr<Process> parked;
  {
    const MutexLock lock(mutex_);
    // Each object and each call in progress holds the process.
    if (life_.process.use_count() != 1 || successor_ != nullptr ||
        std::chrono::steady_clock::now() < last_use_ + kParkingDelay)
      return;
    parked = std::move(life_.process);
  }
  // It has nothing to lose, and a sick card may keep close() from returning.
  parked->Stop().IgnoreError();
}

void Supervisor::Interrupt() {
  const MutexLock lock(mutex_);
  is_interrupted_ = true;
  for (Process* process : {life_.process.get(), successor_.get()}) {
    if (process != nullptr) process->Interrupt();
  }
}

}  // namespace berth::worker
