#include "runtime/servable.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/status.h"
#include "base/utf8.h"
#include "calbin/conversions.h"
#include "calbin/state_groups.h"
#include "executor/drafter.h"
#include "kernels/tensor.h"
#include "runtime/job_accounting.h"

namespace berth {
namespace {

// Whoever replaces a file that is being served may keep the old one beside it, as PATH.DIGEST.
absl::StatusOr<std::shared_ptr<const Calbin>> OpenCalbin(const ModelSpec& spec,
                                                         const KeptCalbins& history) {
  absl::StatusOr<std::shared_ptr<const Calbin>> calbin = Calbin::Open(spec.path);
  if (spec.digest.empty() || (calbin.ok() && (*calbin)->digest() == spec.digest)) return calbin;
  for (const std::filesystem::path& path :
       {std::filesystem::path(spec.path.native() + "." + spec.digest),
        history.PathOf(spec.digest)}) {
    auto kept = Calbin::Open(path);
    if (kept.ok() && (*kept)->digest() == spec.digest) return kept;
  }
  BERTH_RETURN_IF_ERROR(calbin.status());
  return absl::FailedPreconditionError(Quoted(spec.path.native()) +
                                       " has changed since it was loaded");
}

// The most that it takes on any of the chips, so that a budget holds wherever the model goes.
uint64_t MeasureMatrix(std::span<const Chip> chips, const berth_tensor& matrix) {
  uint64_t most = TensorBytes(matrix);
  for (const Chip& chip : chips) {
    most = std::max(
        most,
        RoundUp(chip.driver->MeasureTensor(chip.index, BERTH_SPACE_PARAMETER, matrix).value_or(0),
                chip.info().alignment));
  }
  return most;
}

// As opposed to an answer, which may be that the calbin cannot run on the chip.
bool IsDriverTrouble(const absl::Status& status) {
  return !status.ok() && !absl::IsUnimplemented(status) && !absl::IsInvalidArgument(status) &&
         !absl::IsResourceExhausted(status);
}

absl::StatusOr<uint64_t> BytesOf(const absl::StatusOr<Footprint>& footprint) {
  BERTH_RETURN_IF_ERROR(footprint.status());
  return footprint->total_bytes();
}

}  // namespace

Servable::Servable(const Surroundings& surroundings, ModelSpec spec, ModelInterface interface)
    : prefixes(interface.kv_pages()),
      surroundings_(surroundings),
      spec_(std::move(spec)),
      interface_(std::move(interface)),
      arranged_(interface_.calbin()),
      counters_{.programs = CountersFor(arranged_->manifest())} {}

absl::StatusOr<std::shared_ptr<Servable>> Servable::Open(const Surroundings& surroundings,
                                                         ModelSpec spec,
                                                         std::span<const Chip> chips,
                                                         std::vector<uint64_t> expert_uses,
                                                         const Servable* sibling) {
  BERTH_ASSIGN_OR_RETURN(
      std::shared_ptr<const Calbin> calbin,
      sibling != nullptr ? sibling->interface_.calbin() : OpenCalbin(spec, surroundings.kept));
  if (!calbin->manifest().native_driver().empty() && !surroundings.options.allow_native) {
    return Error(absl::StatusCode::kPermissionDenied, Quoted(spec.path.native()),
                 " holds native programs, which cannot be verified. If you trust it, start the "
                 "server with --allow-native.");
  }
  spec.digest = calbin->digest();
  BERTH_ASSIGN_OR_RETURN(ModelInterface interface,
                         sibling != nullptr
                             ? sibling->interface_
                             : ModelInterface::Create(std::move(calbin), spec.kv_tokens));
  std::shared_ptr<Servable> servable(
      new Servable(surroundings, std::move(spec), std::move(interface)));
  if (servable->spec_.holds_answers) BERTH_RETURN_IF_ERROR(servable->CheckCanHoldAnswers());
  if (servable->spec_.most_drafts > 0)
    BERTH_RETURN_IF_ERROR(CheckCanSpeculate(servable->arranged_->manifest()));
  BERTH_RETURN_IF_ERROR(servable->Arrange(chips, std::move(expert_uses)));
  servable->executor_ =
      std::make_unique<Executor>(servable->interface_.NewScheduler(servable->spec_.most_drafts),
                                 surroundings.turns, servable->ExecutorOptions());
  return servable;
}

absl::Status Servable::Arrange(std::span<const Chip> chips, std::vector<uint64_t> expert_uses) {
  const std::shared_ptr<const Calbin>& calbin = interface_.calbin();
  if (spec_.expert_budget_bytes > 0 && !spec_.assist_chip.empty())
    return Invalid("a model cannot have both an expert budget and a helper");
  if (spec_.expert_budget_bytes > 0) {
    manifest::Manifest manifest = calbin->manifest();
    BERTH_ASSIGN_OR_RETURN(ExpertPools pools,
                           ExpertPools::Create(manifest, spec_.expert_budget_bytes,
                                               std::bind_front(MeasureMatrix, chips)));
    // Damage must show now, and not when some request happens to choose that expert.
    BERTH_RETURN_IF_ERROR(calbin->VerifyContents());
    experts_ = std::make_unique<BudgetedExperts>(std::move(pools), std::move(expert_uses));
    arranged_ = calbin->With(manifest);
  } else if (!spec_.assist_chip.empty()) {
    BERTH_ASSIGN_OR_RETURN(Assisted assisted, Annotate(Assisted::Unfold(calbin->manifest()),
                                                       Quoted(spec_.path.native())));
    assistance_ = std::make_unique<Assistance>(
        calbin->manifest(), std::move(assisted.ways), surroundings_.options.watchdog,
        [this] { surroundings_.on_fault(*this, /*is_helper=*/true); });
    helper_calbin_ = calbin->With(assisted.helper);
    arranged_ = calbin->With(assisted.primary);
  }
  return absl::OkStatus();
}

absl::Status Servable::CheckCanHoldAnswers() const {
  if (!spec_.assist_chip.empty())
    return Invalid(
        "a model with a helper cannot hold its answers: a helper's fault fails no probe");
  if (std::ranges::none_of(arranged_->manifest().golden(),
                           &manifest::GoldenStep::expectations_size))
    return Invalid("this model cannot hold its answers: its golden checks no output");
  return absl::OkStatus();
}

Executor::Options Servable::ExecutorOptions() {
  const RuntimeOptions& options = surroundings_.options;
  const auto on_overlap = [this](std::string_view anomaly) {
    if (anomaly.empty())
      return Tell("overlap_resumed", "it has two jobs in flight again", /*is_warning=*/false);
    Tell("overlap_stopped", absl::StrCat("it keeps to one job in flight for now: ", anomaly),
         /*is_warning=*/true);
  };
  const auto on_failed_probe = [this](const JobFailure& failure, Time last_passed) {
    if (!absl::IsAborted(failure.cause))
      NoteFailedJob(failure.golden_program.value(), /*is_golden=*/true, failure.cause,
                    ServingChips());
    Tell("probe_failed", std::string(failure.cause.message()), /*is_warning=*/true);
    if (failure.kind == JobFailure::Kind::kWrongNumbers)
      surroundings_.on_wrong_numbers(*this, last_passed);
  };
  Executor::Options result = {
      .max_requests = options.max_requests,
      .queue_timeout = options.queue_timeout,
      .pipeline = {.watchdog = options.watchdog,
                   .calm_period = options.calm_period,
                   .on_job = [this](const JobRecord& record) { Record(record); },
                   .on_overlap = on_overlap},
      .on_fault = [this] { surroundings_.on_fault(*this, /*is_helper=*/false); },
      .on_idle = [this] { surroundings_.on_idle(*this); },
      .probe_share = options.probe_interval.count() > 0 ? options.probe_percent / 100 : 0,
      .holds_answers = spec_.holds_answers,
      .on_failed_probe = on_failed_probe,
      .turn_group = spec_.virtual_device};
  if (!spec_.has_siblings()) return result;
  result.has_standby = [this] { return surroundings_.has_standby(*this); };
  result.hand_over = [this](std::vector<Request>& requests) {
    const size_t count = requests.size();
    surroundings_.hand_over(*this, requests);
    if (requests.size() == count) return;
    const bool is_suspect = executor_->load().is_suspect;
    Tell("requests_moved",
         absl::StrCat("replica ", spec_.replica + 1,
                      is_suspect ? " is suspect" : " is on a drained chip",
                      ", so others go on with its requests: ", count),
         /*is_warning=*/is_suspect);
  };
  return result;
}

control::CalbinShape Servable::shape() const {
  const manifest::Manifest& manifest = arranged_->manifest();
  return {static_cast<size_t>(manifest.chips_size()), NeedsLinks(manifest)};
}

// Those for requests, and those for the golden.
uint32_t Servable::kv_pages() const { return interface_.kv_pages() + kGoldenPages; }

absl::StatusOr<control::Measurement> Servable::Measure(const Chip& chip) {
  const uint32_t slots =
      arranged_ == interface_.calbin() ? surroundings_.options.jobs_in_flight : 1;
  const auto measure = [&](const Calbin& calbin, int logical) -> absl::StatusOr<Footprint> {
    const std::string& native = calbin.manifest().native_driver();
    if (!native.empty() && native != GetText(chip.driver->inventory().info.name))
      return Invalid("its native programs are for the driver ", Quoted(native));
    return Footprint::Measure(calbin, logical, chip, kv_pages(), slots);
  };
  Footprints footprints;
  control::Measurement measurement;
  for (int logical = 0; logical < arranged_->manifest().chips_size(); ++logical) {
    const auto& footprint = footprints.by_logical_chip.emplace_back(measure(*arranged_, logical));
    if (IsDriverTrouble(footprint.status())) return footprint.status();
    measurement.by_logical_chip.push_back(BytesOf(footprint));
  }
  if (helper_calbin_ != nullptr) {
    footprints.helper = measure(*helper_calbin_, 0);
    if (IsDriverTrouble(footprints.helper.status())) return footprints.helper.status();
    measurement.helper = BytesOf(footprints.helper);
  }
  const MutexLock lock(mutex_);
  footprints_[{chip.driver, chip.info().device}] = std::move(footprints);
  return measurement;
}

absl::StatusOr<std::unique_ptr<ResidentModel>> Servable::Load(std::span<const Chip> chips,
                                                              bool is_helper,
                                                              const std::stop_token& cancellation) {
  std::vector<Footprint> footprints;
  for (const Chip& chip : chips) {
    const MutexLock lock(mutex_);
    const Footprints& measured = footprints_.at({chip.driver, chip.info().device});
    BERTH_ASSIGN_OR_RETURN(Footprint footprint, is_helper
                                                    ? measured.helper
                                                    : measured.by_logical_chip[footprints.size()]);
    footprints.push_back(std::move(footprint));
  }
  const WeightCache weights = {.folder = surroundings_.options.weight_cache_folder,
                               .budget_bytes = surroundings_.options.weight_cache_bytes,
                               .owner = spec_.owner,
                               .on_trouble = [this](const absl::Status& status) {
                                 Tell("weight_cache_trouble", std::string(status.message()),
                                      /*is_warning=*/true);
                               }};
  if (is_helper) {
    return ResidentModel::Load(helper_calbin_, chips, footprints, /*kv_pages=*/0, cancellation,
                               /*copied_bytes=*/nullptr, weights);
  }
  copied_bytes_ = 0;
  BERTH_ASSIGN_OR_RETURN(auto model, ResidentModel::Load(arranged_, chips, footprints, kv_pages(),
                                                         cancellation, &copied_bytes_, weights));
  if (assistance_ != nullptr) model->SetSegmentHook(assistance_->NewSegmentHook());
  if (experts_ != nullptr) {
    BERTH_ASSIGN_OR_RETURN(auto cache, experts_->NewCache(*arranged_, model->chips()[0]));
    model->SetSegmentHook(std::move(cache));
  }
  return model;
}

Residence& Servable::ResidenceOf(control::ReplicaId replica) {
  const MutexLock lock(mutex_);
  return residences_[replica];
}

void Servable::Forget(control::ReplicaId replica) {
  // Destroyed after the lock is released, since that calls the drivers.
  const Residence freed = std::move(ResidenceOf(replica));
  const MutexLock lock(mutex_);
  residences_.erase(replica);
}

void Servable::Attach(control::ReplicaId replica, bool is_helper, std::vector<std::string> chips) {
  std::unique_ptr<ResidentModel> model = std::move(ResidenceOf(replica).model);
  if (is_helper) {
    assistance_->Attach(std::move(model));
    return executor_->RequestProbe();
  }
  prefixes.Clear();
  Track track = {spec_.name, std::move(chips), spec_.assist_chip};
  for (const manifest::Program& program : interface_.calbin()->manifest().programs())
    track.programs.push_back(program.name());
  {
    const MutexLock lock(mutex_);
    track_ = std::make_shared<const Track>(std::move(track));
  }
  executor_->Attach(std::move(model));
}

void Servable::Record(const JobRecord& record) {
  TimelineEntry entry = {.record = record};
  {
    const MutexLock lock(mutex_);
    CountJob(record, counters_);
    entry.track = track_;
  }
  surroundings_.timeline.Add(std::move(entry));
  const absl::Status& status = record.times.status;
  if (status.ok() || absl::IsAborted(status)) return;
  NoteFailedJob(record.job.program, /*is_golden=*/false, status, ServingChips());
  Tell("job_failed", std::string(status.message()), /*is_warning=*/true,
       surroundings_.requests.IdsOf(record.job.requests));
}

std::vector<std::string> Servable::ServingChips() const {
  const MutexLock lock(mutex_);
  return track_->chips;
}

void Servable::NoteFailedJob(int program, bool is_golden, const absl::Status& cause,
                             std::vector<std::string> chips) const {
  surroundings_.timeline.SetLastFailure({std::chrono::system_clock::now(), spec_.name, spec_.digest,
                                         std::move(chips), std::string(cause.message()), is_golden,
                                         arranged_->manifest().programs(program)});
}

void Servable::Tell(std::string kind, std::string message, bool is_warning,
                    std::vector<std::string> requests) const {
  surroundings_.events.Publish({.kind = std::move(kind),
                                .subject = spec_.name,
                                .message = std::move(message),
                                .is_warning = is_warning,
                                .owner = spec_.owner,
                                .requests = std::move(requests)});
}

void Servable::CountRequest(bool is_refused) {
  const MutexLock lock(mutex_);
  ++counters_.requests;
  if (is_refused) ++counters_.refused_requests;
}

void Servable::AddTo(ModelReport& report, ReplicaReport& replica) const {
  const manifest::Decoder& decoder = interface_.calbin()->manifest().decoder();
  const Executor::Load load = executor_->load();
  replica.unfinished_requests = load.requests();
  AddLoad(load, report.load);
  report.kv_tokens += uint64_t{interface_.kv_pages()} * decoder.page_length();
  report.kv_tokens_used += load.kv_pages_used * decoder.page_length();
  report.kv_tokens_cached += load.kv_pages_cached * decoder.page_length();
  if (spec_.replica == 0) {
    report.requests = surroundings_.requests.StatisticsOf(spec_.name);
    report.vocabulary_size = decoder.vocabulary_size();
    report.context_length = decoder.context_length();
    if (experts_ != nullptr) report.experts = experts_->counters();
    if (assistance_ != nullptr) report.assist = assistance_->counters();
  }
  const MutexLock lock(mutex_);
  replica.requests = counters_.requests;
  AddCounters(counters_, report.counters);
  report.counters.decoded_tokens += load.accepted_tokens;
}

void Servable::AddTo(LoadProgress& progress) const {
  for (const manifest::Chip& chip : arranged_->manifest().chips())
    progress.total_bytes += chip.reservations().parameter_bytes();
  progress.copied_bytes = progress.state == ModelState::kWarming
                              ? progress.total_bytes
                              : std::min<uint64_t>(copied_bytes_, progress.total_bytes);
}

}  // namespace berth
