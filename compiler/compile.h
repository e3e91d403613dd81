#ifndef BERTH_COMPILER_COMPILE_H_
#define BERTH_COMPILER_COMPILE_H_

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "compiler/options.h"
#include "proto/manifest.pb.h"

namespace berth {

// Compiles a folder, a GGUF file or a hub id. Memory use does not grow with the weights, and the
// same input gives the same file. On failure, whatever was at `output` stays.
absl::Status Compile(const std::string& source, const CompileOptions& options,
                     const std::filesystem::path& output);

// The programs, parameters and reservations that Compile() would give. It reads no weights, and so
// takes a head that the settings tie to be equal to the embedding.
absl::StatusOr<manifest::Manifest> Outline(const std::string& source,
                                           const CompileOptions& options);

// Compile(), into the user's cache, unless these files have been compiled there with
// these options before. Returns the calbin's path.
absl::StatusOr<std::filesystem::path> CompileCached(const std::string& source,
                                                    const CompileOptions& options);

}  // namespace berth

#endif  // BERTH_COMPILER_COMPILE_H_
