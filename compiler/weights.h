#ifndef BERTH_COMPILER_WEIGHTS_H_
#define BERTH_COMPILER_WEIGHTS_H_

#include <span>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "compiler/emit/emit.h"
#include "compiler/families/model.h"
#include "compiler/source/checkpoint.h"

namespace berth {

// Follows recipes against a checkpoint, a few megabytes at a time.
class Weights {
 public:
  Weights(Checkpoint checkpoint, const Model& model);

  // Makes a tied head and embedding one tensor, whichever of them is stored. If both
  // are and they differ, they stay apart, as they do in transformers.
  absl::Status TieHead(Model& model);

  // Sets the model's kept_types, and returns the type that most of the weights have.
  absl::StatusOr<uint32_t> KeepTypes(Model& model) const;

  // Whether the recipes' tensors exist in the right shapes, and nothing else does:
  // a tensor that goes unused would be a part of the model that is left out.
  absl::Status Check(std::span<const std::vector<Recipe>> chips) const;

  // Passes the parameter's stored bytes to `consume`, in order. The recipe must have
  // passed Check(). Refuses values that are not finite.
  absl::Status Encode(const Recipe& recipe, absl::FunctionRef<absl::Status(Bytes)> consume) const;

 private:
  const StoredTensor* Find(const std::string& name) const;
  absl::StatusOr<const StoredTensor*> FindWithShape(const Slice& slice) const;
  absl::Status Read(const Slice& slice, std::span<float> out) const;
  absl::Status Convert(const Slice& slice, uint32_t type, std::vector<std::byte>& stored) const;
  absl::StatusOr<bool> AreEqual(const Slice& left, const Slice& right) const;

  Checkpoint checkpoint_;
  std::string prefix_;
  std::vector<std::string> ignored_tensors_;
  std::vector<std::pair<std::string, std::string>> older_suffixes_;
};

}  // namespace berth

#endif  // BERTH_COMPILER_WEIGHTS_H_
