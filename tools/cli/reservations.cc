#include "tools/cli/reservations.h"

#include "base/arithmetic.h"
#include "calbin/state_groups.h"

namespace berth::cli {

google::protobuf::RepeatedPtrField<Inspection::Chip> ReservationsOf(
    const manifest::Manifest& manifest, uint32_t kv_tokens) {
  const manifest::Decoder& decoder = manifest.decoder();
  const uint32_t pages =
      manifest.has_decoder()
          ? DivideRoundingUp(kv_tokens > 0 ? kv_tokens : decoder.context_length(),
                             decoder.page_length()) +
                kGoldenPages
          : 0;
  google::protobuf::RepeatedPtrField<Inspection::Chip> chips;
  for (const manifest::Chip& chip : manifest.chips()) {
    const manifest::Reservations& stated = chip.reservations();
    Inspection::Chip& added = *chips.Add();
    added.set_parameter_bytes(stated.parameter_bytes());
    added.set_workspace_bytes(stated.workspace_bytes());
    added.set_kv_page_bytes(stated.kv_page_bytes());
    added.set_io_slot_bytes(stated.io_slot_bytes());
    added.set_total_bytes(ReservedBytes(manifest, chip, pages));
    if (!manifest.has_decoder()) continue;
    added.set_sequence_bytes(SequenceBytes(
        manifest, chip,
        kv_tokens > 0 ? std::min(kv_tokens, decoder.context_length()) : decoder.context_length()));
  }
  return chips;
}

}  // namespace berth::cli
