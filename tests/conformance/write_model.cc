// write_model CONFIG WEIGHTS CHIPS OUTPUT: compiles one of the suite's tiny random models.

#include <filesystem>

#include "absl/log/check.h"
#include "absl/strings/numbers.h"
#include "base/file.h"
#include "compiler/compile_checkpoint.h"
#include "compiler/random_checkpoint.h"

// NOLINTNEXTLINE(bugprone-exception-escape): any failure is the build's.
int main(int argc, char** argv) {
  CHECK_EQ(argc, 5);
  berth::CompileOptions options = {.weights = argv[2], .batches = {1}};
  CHECK(absl::SimpleAtoi(argv[3], &options.chips));
  const std::string folder = std::string(argv[4]) + ".source";
  CHECK_OK(berth::CreateFolders(folder));
  CHECK_OK(berth::WriteRandomCheckpoint(folder, argv[1], /*seed=*/1));
  CHECK_OK(berth::CompileCheckpoint(folder, options, argv[4]));
  std::filesystem::remove_all(folder);
}
