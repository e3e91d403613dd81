#include "driver_shim/worker/process.h"

#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <system_error>

#include "base/status.h"
#include "driver_shim/timeout.h"
#include "driver_shim/worker/spawn.h"

namespace berth::worker {
namespace {

// Opening a device, clearing its memory or compiling a program can take far longer than other
// calls.
constexpr int kSlowCallFactor = 12;

bool IsSlow(Call call) {
  return call == Call::kOpen || call == Call::kLoadProgram || call == Call::kReset ||
         call == Call::kAllocate || call == Call::kCreatePlan;
}

absl::Status Lost(std::string_view why) {
  return FromAbi(BERTH_DEVICE_LOST, absl::StrCat("the driver's worker process is gone: ", why));
}

absl::Status Stopped() { return FromAbi(BERTH_ABORTED, "the driver's worker process was stopped"); }

}  // namespace

absl::StatusOr<std::shared_ptr<Process>> Process::Start(const Settings& settings) {
  const std::shared_ptr<Process> process(new Process(settings));
  std::promise<absl::Status> spawned;
  std::future<absl::Status> result = spawned.get_future();
  try {
    process->thread_ = std::thread(&Process::Run, process, std::move(spawned));
  } catch (const std::system_error&) {
    return absl::ResourceExhaustedError("the host has no room for a thread");
  }
  // The thread may outlive the callers, so they count as one owner among themselves.
  std::shared_ptr<Process> callers(process.get(), [process](Process*) { process->Close(); });
  BERTH_RETURN_IF_ERROR(result.get());
  return callers;
}

// A child's parent-death signal follows the thread that started it, so that must be a thread that
// lives as long as the child.
void Process::Run(std::promise<absl::Status> spawned) {
  absl::StatusOr<Spawned> child = Spawn(settings_.program, settings_.plugin);
  if (!child.ok()) return spawned.set_value(child.status());
  {
    const MutexLock lock(mutex_);
    pid_ = child->pid;
  }
  control_ = std::move(child->control);
  spawned.set_value(absl::OkStatus());
  ForwardCompletions();
  Reap(child->pid);
}

void Process::ForwardCompletions() {
  while (true) {
    absl::StatusOr<Message> message = control_.Receive();
    if (!message.ok()) return;
    auto completion = Sized(message->Take<berth_completion>());
    const auto text = message->Take<std::string>();
    completion.message = text.c_str();
    const MutexLock lock(mutex_);
    jobs_.erase(completion.job_id);
    if (!is_closed_) settings_.report(completion);
    ++completions_forwarded_;
    changed_.NotifyAll();
  }
}

void Process::Reap(pid_t pid) {
  kill(pid, SIGKILL);
  // This leaves the zombie, so that the id cannot be reused while Kill() may still signal it.
  siginfo_t end = {};
  while (waitid(P_PID, pid, &end, WEXITED | WNOWAIT) < 0 && errno == EINTR) {
  }
  const MutexLock lock(mutex_);
  waitpid(std::exchange(pid_, 0), nullptr, WNOHANG);
  death_.Update(Lost(end.si_code == CLD_EXITED
                         ? absl::StrCat("it exited with ", end.si_status)
                         : absl::StrCat("signal ", end.si_status, " ended it")));
  connections_.ShutDown();
  FailJobs();
  changed_.NotifyAll();
}

void Process::FailJobs() {
  const std::string message(death_.message());
  for (const auto& [id, chip] : std::exchange(jobs_, {})) {
    settings_.report(Sized<berth_completion>(
        {.job_id = id, .status = ToAbi(death_), .chip = chip, .message = message.c_str()}));
  }
}

absl::Status Process::Kill(const absl::Status& reason) {
  const MutexLock lock(mutex_);
  death_.Update(reason);
  if (pid_ != 0) kill(pid_, SIGKILL);
  // A process that does not exit closes no socket, and neither does a child that it has forked.
  connections_.ShutDown();
  control_.ShutDown();
  changed_.NotifyAll();
  return death_;
}

absl::Status Process::Stop() {
  Kill(Stopped()).IgnoreError();
  const MutexLock lock(mutex_);
  WaitInLooks(settings_.patience, [&](auto look) {
    mutex_.AssertHeld();
    const auto end = std::chrono::steady_clock::now() + look;
    while (pid_ != 0 && !is_interrupted_) {
      if (!changed_.WaitUntil(mutex_, end)) return false;
    }
    return true;
  });
  if (pid_ == 0) return absl::OkStatus();
  return Error(absl::StatusCode::kUnavailable, "the driver's worker process, ", pid_,
               ", was killed and has not exited. It is probably stuck in a kernel driver.");
}

void Process::Interrupt() {
  if (connections_.is_busy()) Kill(Stopped()).IgnoreError();
  const MutexLock lock(mutex_);
  is_interrupted_ = true;
  changed_.NotifyAll();
}

void Process::Close() {
  {
    const MutexLock lock(mutex_);
    is_interrupted_ = false;  // Those calls have returned, and this one should wait.
  }
  if (Stop().ok()) return thread_.join();
  thread_.detach();
  const MutexLock lock(mutex_);
  FailJobs();
  is_closed_ = true;
}

absl::StatusOr<ConnectionPool::Lease> Process::Connect() {
  absl::StatusOr<ConnectionPool::Lease> connection = connections_.Acquire();
  const MutexLock lock(mutex_);
  BERTH_RETURN_IF_ERROR(death_);
  return connection;
}

absl::StatusOr<Message> Process::Ask(Call call, const Message& request) {
  BERTH_ASSIGN_OR_RETURN(const ConnectionPool::Lease connection, Connect());
  return Exchange(*connection, call, request);
}

absl::Status Process::Transfer(Call call, Message request, Bytes in, MutableBytes out) {
  BERTH_ASSIGN_OR_RETURN(const ConnectionPool::Lease connection, Connect());
  BERTH_ASSIGN_OR_RETURN(const MutableBytes buffer,
                         connection->ShareBuffer(std::max(in.size(), out.size()), request));
  std::ranges::copy(in, buffer.begin());
  BERTH_RETURN_IF_ERROR(Exchange(*connection, call, request).status());
  std::ranges::copy(buffer.first(out.size()), out.begin());
  return absl::OkStatus();
}

absl::StatusOr<Message> Process::Exchange(const Connection& connection, Call call,
                                          const Message& request) {
  const bool is_slow = IsSlow(call);
  const int factor = is_slow ? kSlowCallFactor : 1;
  int looks = 0;
  const auto look = [&]() -> absl::Status {
    // A driver with one lock keeps a quick call waiting for a slow one. The slow one has a limit
    // of its own, so meanwhile it is enough that the process lives.
    if (!is_slow && call != Call::kPing && slow_calls_ > 0) {
      const auto other = connections_.TryAcquire();
      if (!other.ok()) return absl::OkStatus();
      return Exchange(**other, Call::kPing, Message::Of(Call::kPing)).status();
    }
    if (++looks < kLooksPerTimeout * factor) return absl::OkStatus();
    return Error(absl::StatusCode::kDeadlineExceeded, "it did not answer for ",
                 settings_.patience.count() * factor, " ms");
  };
  const Patience patience = {
      .interval = std::max(settings_.patience / kLooksPerTimeout, std::chrono::milliseconds(1)),
      .look = std::ref(look)};
  slow_calls_ += is_slow ? 1 : 0;
  const absl::Status sent = connection.channel().Send(request, patience);
  absl::StatusOr<Message> reply = sent.ok() ? connection.channel().Receive(patience) : sent;
  slow_calls_ -= is_slow ? 1 : 0;
  if (!reply.ok()) return Kill(Lost(reply.status().message()));
  const auto status = reply->Take<berth_status>();
  BERTH_RETURN_IF_ERROR(FromAbi(status, reply->Take<std::string>()));
  return reply;
}

// Completions have a socket of their own, so the reply can overtake them.
absl::Status Process::Reset(uint32_t chip, uint32_t level) {
  BERTH_ASSIGN_OR_RETURN(Message reply, Ask(Call::kReset, Message::Of(Call::kReset, chip, level)));
  const auto sent = reply.Take<uint64_t>();
  const MutexLock lock(mutex_);
  while (completions_forwarded_ < sent && death_.ok()) changed_.Wait(mutex_);
  return completions_forwarded_ >= sent ? absl::OkStatus() : death_;
}

absl::Status Process::Submit(uint32_t chip, const berth_job& job) {
  {
    const MutexLock lock(mutex_);
    BERTH_RETURN_IF_ERROR(death_);
    jobs_[job.id] = chip;
  }
  const absl::Status status = Ask(Call::kSubmit, Message::Of(Call::kSubmit, chip, job)).status();
  const MutexLock lock(mutex_);
  // If the process died meanwhile, the job may have started. Its completion says so.
  if (status.ok() || !death_.ok()) return absl::OkStatus();
  jobs_.erase(job.id);
  return status;
}

}  // namespace berth::worker
