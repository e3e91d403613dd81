// The ports that a classifier has in this protocol besides its tensors.

#ifndef BERTH_SERVER_OIP_CLASSIFICATION_H_
#define BERTH_SERVER_OIP_CLASSIFICATION_H_

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "server/batch.h"
#include "server/oip/tensors.h"

namespace berth::oip {

// `signature` is a classifier's. Its own inputs become optional.
void AddClassifierPorts(ModelSignature& signature);

// Classifies each string of the inputs. `settings` is for all of them.
absl::StatusOr<Batch> StartClassifying(const Session& session, const std::string& model,
                                       Inputs inputs, ClassifyRequest settings,
                                       std::function<void()> wake);

std::vector<HostTensor> ClassifierOutputs(std::span<const Classification> results);

}  // namespace berth::oip

#endif  // BERTH_SERVER_OIP_CLASSIFICATION_H_
