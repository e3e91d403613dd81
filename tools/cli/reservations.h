#ifndef BERTH_TOOLS_CLI_RESERVATIONS_H_
#define BERTH_TOOLS_CLI_RESERVATIONS_H_

#include <cstdint>

#include "proto/manifest.pb.h"
#include "tools/cli/output.pb.h"

namespace berth::cli {

// By logical chip. `kv_tokens` of 0 is one full context.
google::protobuf::RepeatedPtrField<Inspection::Chip> ReservationsOf(
    const manifest::Manifest& manifest, uint32_t kv_tokens);

}  // namespace berth::cli

#endif  // BERTH_TOOLS_CLI_RESERVATIONS_H_
