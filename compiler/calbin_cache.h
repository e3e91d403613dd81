#ifndef BERTH_COMPILER_CALBIN_CACHE_H_
#define BERTH_COMPILER_CALBIN_CACHE_H_

#include <filesystem>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace berth {

// The path of this key's calbin in the user's cache. If none that opens is there, it first calls
// `compile` with that path. `name` starts the file's name, for people.
absl::StatusOr<std::filesystem::path> CachedCalbin(
    std::string_view name, std::string_view key,
    absl::FunctionRef<absl::Status(const std::filesystem::path&)> compile);

}  // namespace berth

#endif  // BERTH_COMPILER_CALBIN_CACHE_H_
