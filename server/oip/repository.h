// Models' metadata, and the repository: the calbins that a caller could load.

#ifndef BERTH_SERVER_OIP_REPOSITORY_H_
#define BERTH_SERVER_OIP_REPOSITORY_H_

#include "proto/inference.pb.h"
#include "server/access/gate.h"

namespace berth::oip {

// A model that is recovering counts, since it takes requests and they go on.
bool IsReady(const ModelReport& model);

absl::Status ModelMetadata(const Session& session, const inference::ModelMetadataRequest& request,
                           inference::ModelMetadataResponse& response);
absl::Status ModelConfig(const Session& session, const inference::ModelConfigRequest& request,
                         inference::ModelConfig& config);

void Index(const Session& session, bool only_ready, inference::RepositoryIndexResponse& response);
// Replaces a model that is loaded.
absl::Status Load(const Session& session, const inference::RepositoryModelLoadRequest& request,
                  const Wait& wait);

}  // namespace berth::oip

#endif  // BERTH_SERVER_OIP_REPOSITORY_H_
