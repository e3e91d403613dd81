#include "compiler/parameter_writer.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <string>

#include "base/status.h"
#include "base/utf8.h"
#include "kernels/encoding.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

// For a constant that is read all at once.
absl::Status EncodeWhole(const Recipe& recipe, absl::FunctionRef<absl::Status(Bytes)> consume) {
  BERTH_ASSIGN_OR_RETURN(const std::string bytes, recipe.constant->read());
  const berth_tensor& tensor = recipe.tensor;
  if (bytes.size() != ElementCount(tensor) * FindElementType(recipe.read_type)->block_bytes)
    return Invalid(Quoted(recipe.constant->name), " has ", bytes.size(), " bytes for ",
                   Describe(tensor));
  if (tensor.type == recipe.read_type) return consume(AsBytes(bytes));
  const std::span values = ViewAs<float>(AsBytes(bytes));
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    return Invalid(Quoted(recipe.constant->name),
                   " holds a NaN or an infinity, and so can be stored only with --weights f32");
  }
  std::vector<std::byte> stored(TensorBytes(tensor));
  for (size_t row = 0; row < RowCount(tensor); ++row) {
    EncodeRow(tensor.type, values.subspan(row * RowLength(tensor), RowLength(tensor)),
              &stored[row * RowBytes(tensor)]);
  }
  return consume(stored);
}

class ParameterWriter {
 public:
  ParameterWriter(const Weights* weights, CalbinWriter& writer, const Progress& progress)
      : weights_(weights), writer_(writer), progress_(progress) {}

  absl::Status Write(std::span<const std::vector<Recipe>> recipes) {
    manifest::Manifest& manifest = writer_.manifest();
    for (const std::vector<Recipe>& own : recipes) {
      for (const Recipe& recipe : own) total_ += TensorBytes(recipe.tensor);
    }
    for (int index = 0; const std::vector<Recipe>& own : recipes) {
      BERTH_RETURN_IF_ERROR(WriteChip(own, index < manifest.chips_size()
                                               ? *manifest.mutable_chips(index)
                                               : *manifest.mutable_helper()));
      ++index;
    }
    return absl::OkStatus();
  }

 private:
  absl::Status WriteChip(std::span<const Recipe> recipes, manifest::Chip& chip) {
    for (int id = 0; id < chip.parameters_size();) {
      if (recipes[id].tensor.rank != 3) {
        BERTH_ASSIGN_OR_RETURN(const uint32_t section, SectionOf(recipes[id]));
        chip.mutable_parameters(id++)->set_section(section);
        continue;
      }
      // One layer's stacks follow each other. They are interleaved, so that an expert lies in one
      // place.
      const int first = id;
      while (id < chip.parameters_size() && recipes[id].tensor.rank == 3 &&
             recipes[id].tensor.dimensions[0] == recipes[first].tensor.dimensions[0])
        ++id;
      for (size_t expert = 0; expert < recipes[first].constant->slices.size(); ++expert) {
        for (int stack = first; stack < id; ++stack) {
          const Slice& slice = recipes[stack].constant->slices[expert];
          const auto matrix = std::make_shared<const Constant>(Constant{NameOf(slice), {slice}});
          BERTH_ASSIGN_OR_RETURN(const uint32_t section,
                                 SectionOf({MatrixOf(recipes[stack].tensor), matrix}));
          chip.mutable_parameters(stack)->add_matrix_sections(section);
        }
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<uint32_t> SectionOf(const Recipe& recipe) {
    const auto advance = [&](uint64_t bytes) {
      progress_("Converting weights", done_ += bytes, total_);
    };
    const auto [entry, is_new] =
        sections_.try_emplace(recipe.constant->name + Describe(recipe.tensor));
    if (!is_new) {
      advance(TensorBytes(recipe.tensor));
      return entry->second;
    }
    entry->second = writer_.BeginSection(Printable(recipe.constant->name));
    const auto append = [&](Bytes bytes) {
      advance(bytes.size());
      return writer_.Append(bytes);
    };
    BERTH_RETURN_IF_ERROR(recipe.constant->read ? EncodeWhole(recipe, append)
                                                : weights_->Encode(recipe, append));
    return entry->second;
  }

  const Weights* weights_;
  CalbinWriter& writer_;
  const Progress& progress_;
  std::map<std::string, uint32_t> sections_;
  uint64_t done_ = 0;
  uint64_t total_ = 0;
};

}  // namespace

absl::Status WriteParameters(std::span<const std::vector<Recipe>> recipes, const Weights* weights,
                             const Progress& progress, CalbinWriter& writer) {
  return ParameterWriter(weights, writer, progress).Write(recipes);
}

}  // namespace berth
