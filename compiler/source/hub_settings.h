#ifndef BERTH_COMPILER_SOURCE_HUB_SETTINGS_H_
#define BERTH_COMPILER_SOURCE_HUB_SETTINGS_H_

#include <chrono>
#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace berth {

// What the environment says about the Hugging Face hub, read as huggingface_hub reads it.
// docs/models.md lists the variables.
struct HubSettings {
  // Fails if the token's file cannot be read, or if a timeout is not a number.
  static absl::StatusOr<HubSettings> FromEnvironment();

  std::string endpoint;  // Without a slash at its end.
  std::string token;     // Empty if there is none.
  std::filesystem::path cache;
  bool offline = false;
  // How long the hub may stay silent when it is asked about a file, and when it is asked for one.
  std::chrono::seconds metadata_timeout{};
  std::chrono::seconds download_timeout{};
};

// HubSettings::endpoint alone.
std::string HubEndpoint();

}  // namespace berth

#endif  // BERTH_COMPILER_SOURCE_HUB_SETTINGS_H_
