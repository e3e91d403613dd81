// Each takes any bytes, and must neither crash nor take long, nor take much memory.

#ifndef BERTH_TESTS_FUZZ_TARGETS_H_
#define BERTH_TESTS_FUZZ_TARGETS_H_

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace berth::fuzz {

struct Target {
  std::string_view name;
  // Returns whether the input was accepted.
  bool (*run)(std::string_view input);
  // Inputs that are.
  std::vector<std::string> (*seeds)();
};

// calbin, onnx, safetensors, gguf, tokenizer, template, schema and driver_spec.
const std::vector<Target>& Targets();

// The input is a list of changes to the manifest of one of several calbins. The hashes are
// repaired, and a file that passes the verifier is run: on the reference kernels, and on the
// simulator.
bool RunCalbin(std::string_view input);
std::vector<std::string> CalbinSeeds();

// The input is a list of changes to one of a few models, or if it is longer a whole file. A model
// that is small enough is compiled, which runs it on the reference kernels.
bool RunOnnx(std::string_view input);
std::vector<std::string> OnnxSeeds();

// Of this process, which removes it at its end.
const std::filesystem::path& Scratch();

}  // namespace berth::fuzz

#endif  // BERTH_TESTS_FUZZ_TARGETS_H_
