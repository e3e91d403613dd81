// From a classifier's logits to labels, as the pipelines of transformers do it.

#ifndef BERTH_TASK_SCORES_H_
#define BERTH_TASK_SCORES_H_

#include <cstdint>
#include <span>
#include <string_view>

#include "proto/task.pb.h"
#include "task/classification.h"
#include "text/normalizer.h"

namespace berth {

// `logits` has one value for each of the task's labels. A `most_labels` of 0 keeps all.
Classification RankLabels(const task::Task& task, task::Activation activation,
                          std::span<const float> logits, uint32_t most_labels);

// `logits` has a row for each of `spans`, which lie in `text`. A token joins the entity before it
// if their labels agree, unless its own label starts with "B-".
Classification FindEntities(const task::Task& task, std::span<const float> logits,
                            std::string_view text, std::span<const TextSpan> spans);

}  // namespace berth

#endif  // BERTH_TASK_SCORES_H_
