#include "compiler/onnx/buckets.h"

#include <algorithm>
#include <bit>
#include <set>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/utf8.h"

namespace berth::onnx_import {
namespace {

constexpr int64_t kShortestBucket = 16;
// The fewest that have a first, a middle and a last.
constexpr int64_t kProvedLanes = 3;

int64_t WidthOf(const DimensionRange& range) { return int64_t{range.most} - range.least + 1; }

// Each of `buckets` at every size of one more dimension.
absl::StatusOr<std::vector<Bucket>> AtEverySize(const std::vector<Bucket>& buckets,
                                                const std::string& name, DimensionRange range) {
  if (std::cmp_greater(buckets.size() * WidthOf(range), kMaxBuckets)) {
    return Invalid("a program for each size of ", Quoted(name), " would make more than ",
                   kMaxBuckets, ". Narrow the --range, or give one size with --shape.");
  }
  std::vector<Bucket> all;
  for (Bucket bucket : buckets) {
    for (int64_t size = range.least; size <= range.most; ++size) {
      bucket.sizes[name] = size;
      all.push_back(bucket);
    }
  }
  return all;
}

// Each of `buckets` at a few lengths of one more dimension. Each is proved for one length in it.
absl::StatusOr<std::vector<Bucket>> Padded(const Dimensions& dimensions,
                                           const std::vector<Bucket>& buckets,
                                           const std::string& name, GraphSource graph_for) {
  const DimensionRange range = dimensions.ranges.at(name);
  std::vector<Bucket> all;
  for (Bucket bucket : buckets) {
    for (int64_t least = range.least; least <= range.most;) {
      const auto power = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(least)));
      const int64_t most = std::min<int64_t>(std::max(power, kShortestBucket), range.most);
      const int64_t middle = (least + most) / 2;
      bucket.sizes[name] = middle;
      BERTH_ASSIGN_OR_RETURN(const Graph exact, graph_for(dimensions.ShapesFor(bucket.sizes)));
      bucket.sizes[name] = most;
      BERTH_ASSIGN_OR_RETURN(const Graph padded, graph_for(dimensions.ShapesFor(bucket.sizes)));
      BERTH_ASSIGN_OR_RETURN(bucket.padded_axes, ProvePadding(exact, middle, padded, most));
      if (all.size() == kMaxBuckets)
        return Invalid("there would be over ", kMaxBuckets, " buckets");
      all.push_back(bucket);
      least = most + 1;
    }
  }
  return all;
}

absl::Status ChooseBuckets(const Dimensions& dimensions, GraphSource graph_for, BucketPlan& plan) {
  plan.buckets = {Bucket{}};
  if (dimensions.ranges.empty()) return absl::OkStatus();
  const auto& [widest, range] = *std::ranges::max_element(
      dimensions.ranges, {}, [](const auto& entry) { return WidthOf(entry.second); });
  for (const auto& [name, own] : dimensions.ranges) {
    if (name == widest) continue;
    BERTH_ASSIGN_OR_RETURN(plan.buckets, AtEverySize(plan.buckets, name, own));
  }
  // A fault of the model itself is no matter of padding.
  Sizes largest = plan.buckets.back().sizes;
  largest[widest] = range.most;
  BERTH_RETURN_IF_ERROR(graph_for(dimensions.ShapesFor(largest)).status());

  // Padding a batch would only waste work.
  const bool is_batch = std::ranges::all_of(dimensions.inputs, [&](const auto& input) {
    return input.size() > 1 && input[0].name == widest;
  });
  if (is_batch && std::cmp_less_equal(plan.buckets.size() * WidthOf(range), kMaxBuckets)) {
    BERTH_ASSIGN_OR_RETURN(plan.buckets, AtEverySize(plan.buckets, widest, range));
    return absl::OkStatus();
  }
  absl::StatusOr<std::vector<Bucket>> padded = Padded(dimensions, plan.buckets, widest, graph_for);
  if (padded.ok()) {
    plan.buckets = *std::move(padded);
    std::set<int64_t> lengths;
    for (const Bucket& bucket : plan.buckets) lengths.insert(bucket.sizes.at(widest));
    plan.notes.push_back(absl::StrCat(Quoted(widest), " is padded with zeros to ",
                                      absl::StrJoin(lengths, ", "), "."));
    return absl::OkStatus();
  }
  const std::string reason = absl::StrCat(Quoted(widest), " cannot be padded with zeros (",
                                          padded.status().message(), ")");
  BERTH_ASSIGN_OR_RETURN(plan.buckets, Annotate(AtEverySize(plan.buckets, widest, range), reason));
  plan.notes.push_back(reason + ", so each size has its own program.");
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<BucketPlan> PlanBuckets(const Dimensions& dimensions,
                                       const std::vector<uint32_t>& batches,
                                       GraphSource graph_for) {
  BucketPlan plan;
  BERTH_RETURN_IF_ERROR(ChooseBuckets(dimensions, graph_for, plan));
  std::set<uint32_t> lanes(batches.begin(), batches.end());
  std::erase_if(lanes, [](uint32_t count) { return count <= 1; });
  if (!dimensions.has_batch_axis || lanes.empty()) return plan;

  const Sizes& sizes = plan.buckets[0].sizes;
  BERTH_ASSIGN_OR_RETURN(const Graph single, graph_for(dimensions.ShapesFor(sizes)));
  const absl::StatusOr<Graph> wide = graph_for(dimensions.ShapesFor(sizes, kProvedLanes));
  const absl::Status proof = wide.ok() ? ProveLanes(single, *wide, kProvedLanes)
                                       : Invalid("the model works only on a batch of 1");
  if (proof.ok()) {
    plan.lanes.assign(lanes.begin(), lanes.end());
  } else {
    plan.notes.push_back(absl::StrCat("Requests run one at a time: ", proof.message(), "."));
  }
  return plan;
}

}  // namespace berth::onnx_import
