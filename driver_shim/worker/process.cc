#include "driver_shim/worker/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <future>

#include "base/posix.h"
#include "base/status.h"
#include "base/utf8.h"

namespace berth::worker {
namespace {

// Opening a device, clearing its memory or compiling a program can take far longer than other
// calls.
constexpr int kSlowCallFactor = 12;

absl::Status Lost(std::string_view why) {
  return FromAbi(BERTH_DEVICE_LOST, absl::StrCat("the driver's worker process is gone: ", why));
}

}  // namespace

absl::StatusOr<std::shared_ptr<Process>> Process::Start(const Settings& settings) {
  std::shared_ptr<Process> process(new Process(settings));
  std::promise<absl::Status> spawned;
  std::future<absl::Status> result = spawned.get_future();
  // A child's parent-death signal follows the thread that started it, so that must be
  // a thread that lives as long as the child.
  process->thread_ = std::thread([self = process.get(), spawned = std::move(spawned)]() mutable {
    const absl::Status status = self->Spawn();
    spawned.set_value(status);
    if (!status.ok()) return;
    self->ForwardCompletions();
    self->Reap();
  });
  BERTH_RETURN_IF_ERROR(result.get());
  return process;
}

absl::Status Process::Spawn() {
  BERTH_ASSIGN_OR_RETURN(auto calls, Channel::CreatePair());
  BERTH_ASSIGN_OR_RETURN(auto completions, Channel::CreatePair());
  // Copies above the targets, so that placing one cannot overwrite the other.
  const Channel call_end(
      fcntl(calls.second.descriptor(), F_DUPFD_CLOEXEC, kCompletionDescriptor + 1));
  const Channel completion_end(
      fcntl(completions.second.descriptor(), F_DUPFD_CLOEXEC, kCompletionDescriptor + 1));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, call_end.descriptor(), kCallDescriptor);
  posix_spawn_file_actions_adddup2(&actions, completion_end.descriptor(), kCompletionDescriptor);
  // What a driver prints must not end up in a command's output.
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  std::string program = settings_.program;
  std::string plugin = settings_.plugin;
  const std::array<char*, 3> arguments = {program.data(), plugin.data(), nullptr};
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
#ifdef __APPLE__
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_CLOEXEC_DEFAULT);
  posix_spawn_file_actions_addinherit_np(&actions, STDIN_FILENO);
  posix_spawn_file_actions_addinherit_np(&actions, STDERR_FILENO);
#endif
  pid_t pid = 0;
  const int error =
      posix_spawn(&pid, program.c_str(), &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return absl::ErrnoToStatus(error, "cannot start " + Quoted(program));
  pid_ = pid;
  calls_ = std::move(calls.first);
  completions_ = std::move(completions.first);
  return absl::OkStatus();
}

void Process::ForwardCompletions() {
  while (true) {
    absl::StatusOr<Message> message = completions_.Receive();
    if (!message.ok()) return;
    auto completion = Sized(message->Take<berth_completion>());
    const auto text = message->Take<std::string>();
    completion.message = text.c_str();
    {
      const std::lock_guard lock(mutex_);
      jobs_.erase(completion.job_id);
    }
    settings_.report(completion);
    const std::lock_guard lock(mutex_);
    ++completions_forwarded_;
    forwarded_.notify_all();
  }
}

void Process::Reap() {
  std::unique_lock lock(mutex_);
  kill(pid_, SIGKILL);
  // Only once it is gone has it surely stopped touching the jobs' memory.
  int status = 0;
  while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
  }
  pid_ = 0;
  forwarded_.notify_all();
  death_.Update(Lost(WIFSIGNALED(status) ? absl::StrCat("signal ", WTERMSIG(status), " ended it")
                                         : absl::StrCat("it exited with ", WEXITSTATUS(status))));
  const std::string message(death_.message());
  for (const auto& [id, chip] : std::exchange(jobs_, {})) {
    settings_.report(Sized<berth_completion>(
        {.job_id = id, .status = ToAbi(death_), .chip = chip, .message = message.c_str()}));
  }
}

absl::Status Process::Kill(const absl::Status& reason) {
  const std::lock_guard lock(mutex_);
  death_.Update(reason);
  if (pid_ != 0) kill(pid_, SIGKILL);
  return death_;
}

void Process::Stop() {
  Kill(FromAbi(BERTH_ABORTED, "the driver's worker process was stopped")).IgnoreError();
  std::call_once(joined_, [&] { thread_.join(); });
}

absl::StatusOr<Message> Process::Ask(Call call, const Message& request) {
  const bool slow = call == Call::kOpen || call == Call::kLoadProgram || call == Call::kReset ||
                    call == Call::kAllocate || call == Call::kCreatePlan;
  const auto patience = settings_.patience * (slow ? kSlowCallFactor : 1);
  const std::lock_guard call_lock(call_mutex_);
  {
    const std::lock_guard lock(mutex_);
    BERTH_RETURN_IF_ERROR(death_);
  }
  const absl::Status sent = calls_.Send(request, patience);
  absl::StatusOr<Message> reply = sent.ok() ? calls_.Receive(patience) : sent;
  if (!reply.ok()) return Kill(Lost(reply.status().message()));
  const auto status = reply->Take<berth_status>();
  BERTH_RETURN_IF_ERROR(FromAbi(status, reply->Take<std::string>()));
  return reply;
}

// Completions have a socket of their own, so the reply can overtake them.
absl::Status Process::Reset(uint32_t chip, uint32_t level) {
  BERTH_ASSIGN_OR_RETURN(Message reply, Ask(Call::kReset, Message::Of(Call::kReset, chip, level)));
  const auto sent = reply.Take<uint64_t>();
  std::unique_lock lock(mutex_);
  forwarded_.wait(lock, [&] { return completions_forwarded_ >= sent || pid_ == 0; });
  return absl::OkStatus();
}

absl::Status Process::Submit(uint32_t chip, const berth_job& job) {
  {
    const std::lock_guard lock(mutex_);
    BERTH_RETURN_IF_ERROR(death_);
    jobs_[job.id] = chip;
  }
  const absl::Status status = Ask(Call::kSubmit, Message::Of(Call::kSubmit, chip, job)).status();
  const std::lock_guard lock(mutex_);
  // If the process died meanwhile, the job may have started. Its completion says so.
  if (status.ok() || !death_.ok()) return absl::OkStatus();
  jobs_.erase(job.id);
  return status;
}

}  // namespace berth::worker
