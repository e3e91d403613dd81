#ifndef BERTH_TOOLS_CLI_SOAK_TRAFFIC_H_
#define BERTH_TOOLS_CLI_SOAK_TRAFFIC_H_

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/cli/client.h"

namespace berth::cli {

// Mixed requests for one model, each with the answer that it got when it ran alone.
// Thread-safe.
class SoakTraffic {
 public:
  enum class Outcome { kRight, kCancelled, kWrong };

  // The server must be quiet. Lengths vary up to these two.
  static absl::StatusOr<SoakTraffic> Record(Client& client, const v1::Model& model,
                                            uint32_t prompt_tokens, uint32_t new_tokens);

  // Sends one of them, at some priority and as some owner. Now and then it hangs up
  // halfway, and checks what it got until then.
  absl::StatusOr<Outcome> Send(Client& client, std::mt19937& random) const;

 private:
  std::vector<std::pair<v1::GenerateRequest, std::vector<int32_t>>> generations_;
  std::vector<std::pair<v1::EmbedRequest, std::vector<float>>> embeddings_;
};

}  // namespace berth::cli

#endif  // BERTH_TOOLS_CLI_SOAK_TRAFFIC_H_
