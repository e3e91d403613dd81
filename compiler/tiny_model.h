#ifndef BERTH_COMPILER_TINY_MODEL_H_
#define BERTH_COMPILER_TINY_MODEL_H_

#include <array>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "calbin/calbin.h"
#include "compiler/compile_checkpoint.h"

namespace berth {

inline constexpr int kTinyVocabularySize = 131;
inline constexpr int kTinyContextLength = 320;

// For tests: writes a two-layer Llama with seeded random weights and no tokenizer.
void WriteTinyModel(const std::filesystem::path& folder, uint32_t seed);

// The kinds of state besides every key and value.
inline constexpr std::array<std::string_view, 4> kStateKinds = {"windowed", "latent", "compressed",
                                                                "recurrent"};

// The config.json of a model of the same size that keeps such state.
std::string TinyConfigWith(std::string_view kind);

// WriteTinyModel() and Compile(), in a new test folder.
std::shared_ptr<const Calbin> TinyCalbin(uint32_t seed = 1, const CompileOptions& options = {});

}  // namespace berth

#endif  // BERTH_COMPILER_TINY_MODEL_H_
