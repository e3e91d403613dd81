#include "executor/expert_cache.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/status.h"
#include "executor/expert_policy.h"

namespace berth {
namespace {

constexpr uint64_t kJobsPerRepinning = 8;
constexpr size_t kChangesPerRepinning = 4;

}  // namespace

// A layer's segment is run with the experts that are there, while others are read, and again
// until it has had them all.
class BudgetedExperts::Cache final : public SegmentHook {
 public:
  Cache(BudgetedExperts& owner, const Calbin& calbin, const ChipImage& image)
      : owner_(owner), pools_(owner.pools_), calbin_(calbin), image_(image) {
    std::vector<std::vector<uint32_t>> members(pools_.pools.size());
    for (const ExpertPools::Layer& layer : pools_.layers) {
      for (uint32_t i = 0; i < layer.experts(); ++i) members[layer.pool].push_back(layer.first + i);
    }
    for (size_t i = 0; i < members.size(); ++i)
      policies_.emplace_back(pools_.pools[i].slots, members[i]);
  }

  absl::Status LoadPinned() {
    Repin(SIZE_MAX);
    for (const ExpertPools::Layer& layer : pools_.layers) {
      for (const uint32_t expert : policies_[layer.pool].pinned()) {
        if (expert - layer.first < layer.experts())
          BERTH_RETURN_IF_ERROR(Load(layer, expert - layer.first));
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Position> Steer(Position next, const Job& job) override {
    BERTH_RETURN_IF_ERROR(std::exchange(failure_, {}));
    if (next.segment == 0 && ++jobs_ % kJobsPerRepinning == 0) Repin(kChangesPerRepinning);
    if (!wanted_.empty()) {
      --next.segment;
    } else if (const auto found = pools_.stops[next.program].find(next.segment);
               found != pools_.stops[next.program].end()) {
      stop_ = &found->second;
      if (!ReadChoices(job)) {
        kind_of_error_ = JobFailure::Kind::kNotFinite;
        return absl::InternalError("a router's choice of experts is not finite");
      }
    } else {
      return next;
    }
    BERTH_RETURN_IF_ERROR(WriteSlots(job));
    return next;
  }

  JobFailure::Kind KindOfError() const override { return kind_of_error_; }

  void WhileRunning() override {
    for (const uint32_t expert : wanted_) failure_.Update(Load(layer(), expert));
  }

  void Abandon() override {
    wanted_.clear();
    failure_ = absl::OkStatus();
    kind_of_error_ = JobFailure::Kind::kFailed;
  }

 private:
  const ExpertPools::Layer& layer() const { return pools_.layers[stop_->layer]; }

  // False if one is not finite. The device's own copy may be sound, and its expert would then be
  // left out without a trace.
  bool ReadChoices(const Job& job) {
    auto rows = static_cast<int32_t>(stop_->rows);
    if (stop_->row_count_offset)
      rows = std::clamp(ViewAs<int32_t>(job.input.subspan(*stop_->row_count_offset))[0], 0, rows);
    const std::span choices = ViewAs<float>(job.output.subspan(stop_->choices_offset))
                                  .first(static_cast<size_t>(rows) * stop_->choices_per_row);
    if (!std::ranges::all_of(choices, [](float choice) { return std::isfinite(choice); }))
      return false;
    const std::lock_guard lock(owner_.mutex_);
    ExpertCounters& counters = owner_.counters_;
    for (const float choice : choices) {
      if (!(choice >= 0 && choice < static_cast<float>(layer().experts()))) continue;
      const auto expert = static_cast<uint32_t>(choice);
      ++counters.uses[layer().first + expert];
      if (std::ranges::count(wanted_, expert) > 0) continue;
      wanted_.push_back(expert);
      ++(policies_[layer().pool].SlotOf(layer().first + expert) ? counters.hits : counters.misses);
    }
    return true;
  }

  // For the next run, which gets all wanted experts that have a slot, and at least one.
  absl::Status WriteSlots(const Job& job) {
    ExpertPolicy& policy = policies_[layer().pool];
    const auto slot_of = [&](uint32_t expert) { return policy.SlotOf(layer().first + expert); };
    policy.Release();
    if (!wanted_.empty() &&
        std::ranges::none_of(wanted_, [&](uint32_t expert) { return slot_of(expert).has_value(); }))
      BERTH_RETURN_IF_ERROR(Load(layer(), wanted_[0]));
    const auto slots =
        MutableViewAs<uint32_t>(job.output.subspan(stop_->slots_offset)).first(layer().experts());
    std::ranges::fill(slots, UINT32_MAX);
    std::erase_if(wanted_, [&](uint32_t expert) {
      policy.Hold(layer().first + expert);
      slots[expert] = slot_of(expert).value_or(UINT32_MAX);
      return slots[expert] != UINT32_MAX;
    });
    return absl::OkStatus();
  }

  // Does nothing if no slot can be had now.
  absl::Status Load(const ExpertPools::Layer& from, uint32_t expert) {
    const ExpertPools::Pool& pool = pools_.pools[from.pool];
    const std::optional<uint32_t> slot = policies_[from.pool].Evict();
    if (!slot) return absl::OkStatus();
    for (size_t i = 0; i < pool.matrices.size(); ++i) {
      berth_span to = image_.bindings.parameters[pool.parameters[i]];
      to.size /= pool.slots;
      to.offset += *slot * to.size;
      BERTH_RETURN_IF_ERROR(WriteSections(calbin_, {&from.sections[i][expert], 1}, pool.matrices[i],
                                          *image_.chip.driver, to));
    }
    policies_[from.pool].Fill(*slot, from.first + expert);
    return absl::OkStatus();
  }

  void Repin(size_t changes) {
    const std::lock_guard lock(owner_.mutex_);
    owner_.counters_.pinned = 0;
    for (ExpertPolicy& policy : policies_) {
      policy.Repin(owner_.counters_.uses, changes);
      owner_.counters_.pinned += policy.pinned().size();
    }
  }

  BudgetedExperts& owner_;
  const ExpertPools& pools_;
  const Calbin& calbin_;
  const ChipImage& image_;
  std::vector<ExpertPolicy> policies_;  // By pool.
  uint64_t jobs_ = 0;
  const ExpertPools::Stop* stop_ = nullptr;
  std::vector<uint32_t> wanted_;  // Its experts that no run has had yet.
  absl::Status failure_;
  JobFailure::Kind kind_of_error_ = JobFailure::Kind::kFailed;
};

BudgetedExperts::BudgetedExperts(ExpertPools pools, std::vector<uint64_t> uses)
    : pools_(std::move(pools)), counters_{.uses = std::move(uses)} {
  counters_.uses.resize(pools_.expert_count());
  for (const ExpertPools::Layer& layer : pools_.layers)
    counters_.layer_sizes.push_back(layer.experts());
}

absl::StatusOr<std::unique_ptr<SegmentHook>> BudgetedExperts::NewCache(const Calbin& calbin,
                                                                       const ChipImage& image) {
  auto cache = std::make_unique<Cache>(*this, calbin, image);
  BERTH_RETURN_IF_ERROR(cache->LoadPinned());
  const std::lock_guard lock(mutex_);
  counters_.resident_bytes = 0;
  for (const ExpertPools::Pool& pool : pools_.pools) {
    for (const uint32_t id : pool.parameters)
      counters_.resident_bytes += image.bindings.parameters[id].size;
  }
  return cache;
}

ExpertCounters BudgetedExperts::counters() const {
  const std::lock_guard lock(mutex_);
  return counters_;
}

}  // namespace berth
