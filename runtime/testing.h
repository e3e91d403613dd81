// What tests of a whole Runtime share.

#ifndef BERTH_RUNTIME_TESTING_H_
#define BERTH_RUNTIME_TESTING_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/compile_checkpoint.h"
#include "runtime/runtime.h"

namespace berth {

using Tokens = std::vector<int32_t>;

// With a watchdog that is quick, no probes, and a budget that does not run out.
RuntimeOptions TestOptions(const std::string& driver = "sim");

// The path of TinyCalbin(seed), which is compiled once.
std::filesystem::path TinyPath(uint32_t seed = 1, uint32_t chips = 1);

// A tiny model that keeps one of kStateKinds, which is compiled once.
std::filesystem::path TinyPathWith(std::string_view kind);

// A calbin of another shape, from a config.json. It is compiled at each call.
std::filesystem::path RandomCalbin(std::string_view config, const CompileOptions& options);

// Valid calbins that fail their goldens: the first has another model's parameters, and the second
// has NaNs for them.
std::filesystem::path WithWrongGolden(const std::filesystem::path& path);
std::filesystem::path WithNanWeights(const std::filesystem::path& path);

// What TinyPath() takes of a chip.
uint64_t TinyBytes();
// One chip, of which a tiny model takes 60%.
RuntimeOptions Cramped();

// A sampled request that is decided by `seed`, with a prompt of up to 100 tokens.
GenerateRequest SeededRequest(uint32_t seed, uint32_t new_tokens = 24);

// Reads an answer to its end.
absl::StatusOr<Tokens> Collect(const absl::StatusOr<std::shared_ptr<Answer>>& answer);

// What SeededRequest(seed) gives alone, on a runtime of its own that nothing disturbs.
Tokens Undisturbed(const std::filesystem::path& calbin, uint32_t seed, uint32_t new_tokens = 24);

// Looks again at each event, and fails the test if `holds` is still false after a minute.
void AwaitUntil(const Runtime& runtime, const std::function<bool()>& holds);

void AwaitState(const Runtime& runtime, size_t chip, ChipState state);
void AwaitState(const Runtime& runtime, const std::string& model, ModelState state);

// The model must be TinyPath(1, chips).
void ExpectExactAnswer(Runtime& runtime, const std::string& model, uint32_t chips = 1);

size_t CountEvents(const Runtime& runtime, std::string_view kind);

}  // namespace berth

#endif  // BERTH_RUNTIME_TESTING_H_
