#include "tests/conformance/rig.h"

#include <algorithm>
#include <thread>

#include "absl/strings/str_join.h"
#include "base/utf8.h"
#include "driver_shim/open_driver.h"

namespace berth::conformance {
namespace {

// Ids use all 64 bits, and have gaps.
constexpr uint64_t kFirstJobId = 0xFEDC'BA98'7654'3210;
constexpr uint64_t kJobIdStep = 3;

std::string StatusName(berth_status status) {
  constexpr std::array kNames = {"OK",          "INVALID_ARGUMENT", "UNSUPPORTED", "OUT_OF_MEMORY",
                                 "UNAVAILABLE", "COMPUTE_FAULT",    "DEVICE_LOST", "ABORTED",
                                 "INTERNAL"};
  return status < kNames.size() ? absl::StrCat("BERTH_", kNames[status])
                                : absl::StrCat("the status ", status);
}

template <typename T>
T OrFail(absl::StatusOr<T> result, std::string_view rule) {
  if (!result.ok()) Violate(rule, std::string(result.status().message()));
  return *std::move(result);
}

}  // namespace

void Reply::MustBe(std::initializer_list<berth_status> allowed, std::string_view occasion) const {
  if (std::ranges::count(allowed, status) > 0) return;
  const auto name = [](std::string* out, berth_status one) { *out += StatusName(one); };
  Violate("", absl::StrCat(source, occasion.empty() ? "" : " ", occasion, " gave ",
                           StatusName(status), message.empty() ? "" : " (" + message + ")",
                           ", and must give ", absl::StrJoin(allowed, " or ", name)));
}

Rig::Rig(const Subject& subject, Progress& progress)
    : subject_(subject), progress_(progress), spec_(DriverSpec::Parse(subject.driver).value()) {
  progress_.call = "berth_get_driver_api";
  spec_.isolate = is_isolated();
  api_ = OrFail(ResolveDriver(spec_, subject.timeout / 2), "A1");
  if (const Reply opened = TryOpen(); opened.status != BERTH_OK) Violate("A1", opened.message);
  progress_.call = "get_driver_info, get_device_info, get_chip_info or supports";
  inventory_ = OrFail(Inventory::Take(*api_, driver_), "A2");
  progress_.call = nullptr;
  if (chip() >= inventory_.chips.size()) {
    Violate("A2", absl::StrCat("it has ", inventory_.chips.size(), " chips, and no chip ", chip()));
  }
  SetText(progress_.description,
          absl::StrCat(GetText(inventory_.info.name), " ", GetText(inventory_.info.version), " on ",
                       GetText(inventory_.devices[info(chip()).device].model)));
  for (uint32_t i = 0; i < inventory_.chips.size(); ++i) baseline_.push_back(Statistics(i));
}

Reply Rig::Judge(const char* name, berth_status status, const berth_error& error) {
  Reply reply = {.source = absl::StrCat(name, "()"), .status = status};
  if (status == BERTH_OK) return reply;
  const std::string_view text(error.message, strnlen(error.message, sizeof(error.message)));
  if (text.empty() || text.size() == sizeof(error.message) || !IsValidUtf8(text) ||
      status > BERTH_INTERNAL) {
    Violate("A7", absl::StrCat(reply.source, " gave ", StatusName(status), " with the text ",
                               Quoted(text)));
  }
  reply.message = Printable(text);
  return reply;
}

Reply Rig::TryOpen(std::span<const berth_option> further_options) {
  std::vector options(further_options.begin(), further_options.end());
  for (const auto& [key, value] : spec_.options) options.push_back({key.c_str(), value.c_str()});
  const auto args =
      Wrap<berth_open_args>({.options = options.data(),
                             .option_count = static_cast<uint32_t>(options.size()),
                             .on_completion =
                                 [](void* self, const berth_completion* completion) {
                                   static_cast<Rig*>(self)->Complete(CopyIn(*completion));
                                 },
                             .context = this});
  berth_driver* opened = nullptr;
  Reply reply = Call("open", api_->open, &args.value, &opened);
  if (reply.status == BERTH_OK) driver_ = opened;
  return reply;
}

void Rig::Close() {
  progress_.call = "close";
  api_->close(std::exchange(driver_, nullptr));
  progress_.call = nullptr;
  ++life_;
  const std::lock_guard lock(mutex_);
  for (const auto& [id, job] : jobs_) {
    if (!job.refused && !job.ending) Violate("Q7", "close() returned before a job's completion");
  }
}

void Rig::Finish() {
  if (driver_ == nullptr) return;
  for (uint32_t chip = 0; chip < baseline_.size(); ++chip) {
    const berth_memory_statistics left = Statistics(chip);
    if (left.used_bytes == baseline_[chip].used_bytes &&
        left.allocation_count == baseline_[chip].allocation_count) {
      continue;
    }
    Violate("M8",
            absl::StrCat("with all released, chip ", chip, " has ", left.used_bytes, " bytes in ",
                         left.allocation_count, " allocations. It began with ",
                         baseline_[chip].used_bytes, " in ", baseline_[chip].allocation_count));
  }
  Close();
}

Owned<berth_memory> Rig::Allocate(uint32_t chip, uint64_t size) {
  berth_memory* memory = nullptr;
  CALL(*this, allocate, chip, size, &memory)
      .MustBe({BERTH_OK}, absl::StrCat("for ", size, " bytes"));
  return Own("free", api_->free, memory);
}

void Rig::Write(const berth_span& to, std::string_view bytes) {
  const berth_span span = {to.memory, to.offset, bytes.size()};
  CALL(*this, write, &span, AsBytes(bytes).data()).Must();
}

std::string Rig::Read(const berth_span& from) {
  std::string bytes(from.size, '?');
  CALL(*this, read, &from, bytes.data()).Must();
  return bytes;
}

berth_memory_statistics Rig::Statistics(uint32_t chip) {
  auto statistics = Wrap<berth_memory_statistics>();
  CALL(*this, get_memory_statistics, chip, &statistics.value).Must();
  return statistics.value;
}

berth_chip_health Rig::Health(uint32_t chip) {
  auto health = Wrap<berth_chip_health>();
  CALL(*this, query_health, chip, &health.value).Must();
  return health.value;
}

std::vector<uint32_t> Rig::Reach(uint32_t chip, uint32_t level) const {
  std::vector<uint32_t> chips;
  const int32_t group = info(chip).reset_groups[level];
  for (uint32_t other = 0; other < inventory_.chips.size() && group != BERTH_NO_GROUP; ++other) {
    if (info(other).reset_groups[level] == group) chips.push_back(other);
  }
  return chips;
}

std::vector<uint32_t> Rig::ResetLevels(uint32_t lowest) const {
  std::vector<uint32_t> levels;
  for (uint32_t level = lowest; level < BERTH_RESET_LEVEL_COUNT; ++level) {
    if (!Reach(chip(), level).empty()) levels.push_back(level);
  }
  if (levels.empty()) Unsupported("the chip has no such reset");
  return levels;
}

std::vector<uint32_t> Rig::LinkedChips(uint32_t chip) const {
  std::vector chips = {chip};
  const int32_t group = info(chip).link_group;
  for (uint32_t other = 0; other < inventory_.chips.size() && group != BERTH_NO_GROUP; ++other) {
    if (other != chip && info(other).link_group == group) chips.push_back(other);
  }
  return chips;
}

const void* Rig::Extension(const char* name) {
  if (!BERTH_HAS_MEMBER(berth_driver_api, api_, get_extension) || api_->get_extension == nullptr) {
    return nullptr;
  }
  return api_->get_extension(driver_, name);
}

void Rig::Inject(uint32_t chip, const char* kind, uint32_t after_jobs) {
  const auto* faults =
      static_cast<const berth_faults_extension*>(Extension(BERTH_FAULTS_EXTENSION));
  if (faults == nullptr) Unsupported("the driver has no fault injection");
  const Reply reply = Call("inject", faults->inject, driver_, chip, kind, after_jobs);
  if (reply.status == BERTH_UNSUPPORTED) Unsupported(absl::StrCat("it cannot inject ", kind));
  reply.Must();
}

Reply Rig::Submit(berth_plan* plan, Bytes output, uint64_t& id) {
  std::unique_lock lock(mutex_);
  id = kFirstJobId + kJobIdStep * jobs_.size();
  Job& job = jobs_[id] = {.output = output};
  lock.unlock();
  const auto request = Wrap<berth_job>({.id = id, .plan = plan});
  Reply reply = CALL(*this, submit, &request.value);
  lock.lock();
  job.refused = reply.status != BERTH_OK;
  if (job.refused && job.ending) Violate("Q2", "a job that submit() refused had a completion");
  return reply;
}

void Rig::Complete(const berth_completion& completion) {
  const std::lock_guard lock(mutex_);
  const auto found = jobs_.find(completion.job_id);
  if (found == jobs_.end()) {
    Violate("Q2", absl::StrCat("a completion has the id 0x", absl::Hex(completion.job_id),
                               ", which no job had"));
  }
  Job& job = found->second;
  if (job.refused) Violate("Q2", "a job that submit() refused had a completion");
  if (job.ending) Violate("Q2", "a job had a second completion");
  // From the end, which a transfer that is still under way reaches last.
  std::string output(job.output.size(), '\0');
  std::copy_backward(job.output.begin(), job.output.end(), AsMutableBytes(output).end());
  const char* message = completion.message != nullptr ? completion.message : "";
  job.ending = {
      {"a job", completion.status, Printable(message)}, completion.chip, std::move(output)};
  completed_.notify_all();
}

bool Rig::HasEnded(uint64_t id) {
  const std::lock_guard lock(mutex_);
  return jobs_.at(id).ending.has_value();
}

Ending Rig::Await(uint64_t id) {
  std::unique_lock lock(mutex_);
  std::optional<Ending>& ending = jobs_.at(id).ending;
  const auto patience = std::chrono::milliseconds(subject_.timeout) / 2;
  if (!completed_.wait_for(lock, patience, [&] { return ending.has_value(); })) {
    Violate("Q2", absl::StrCat("a job had no completion within ", patience.count(), " ms"));
  }
  return std::exchange(*ending, {});
}

void Linger() { std::this_thread::sleep_for(std::chrono::milliseconds(100)); }

}  // namespace berth::conformance
