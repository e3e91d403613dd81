// libFuzzer's entry points. BERTH_FUZZ_TARGET names the target, and the last argument is a corpus
// folder, which gets its seeds.

#include <algorithm>
#include <cstdint>

#include "absl/log/check.h"
#include "absl/log/globals.h"
#include "absl/strings/str_cat.h"
#include "base/file.h"
#include "base/host.h"
#include "tests/fuzz/targets.h"

namespace {

const berth::fuzz::Target* target = nullptr;

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  const auto& targets = berth::fuzz::Targets();
  const auto found =
      std::ranges::find(targets, berth::EnvironmentVariable("BERTH_FUZZ_TARGET").value_or(""),
                        &berth::fuzz::Target::name);
  CHECK(found != targets.end()) << "BERTH_FUZZ_TARGET names no target";
  target = &*found;
  const std::filesystem::path corpus = (*argv)[*argc - 1];
  if (!berth::IsFolder(corpus)) return 0;
  for (int index = 0; const std::string& seed : target->seeds())
    CHECK_OK(berth::WriteFile(corpus / absl::StrCat("seed-", index++), seed));
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  target->run({reinterpret_cast<const char*>(data), size});
  return 0;
}
