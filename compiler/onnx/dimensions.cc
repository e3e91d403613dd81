#include "compiler/onnx/dimensions.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/utf8.h"
#include "kernels/tensor.h"

namespace berth::onnx_import {
namespace {

template <typename Names>
std::string Listed(const Names& names) {
  if (names.empty()) return "none";
  return absl::StrJoin(names, ", ",
                       [](std::string* out, const auto& name) { *out += Quoted(name); });
}

// Checks a shape from --shape against the file's, and notes the sizes that it gives to names.
absl::Status Bind(const OnnxPort& port, const std::vector<uint32_t>& given, Sizes& sizes) {
  const std::string label = "--shape for " + Quoted(port.name);
  if (!port.shape) return absl::OkStatus();
  if (given.size() != port.shape->size())
    return Invalid(label, " has ", given.size(), " dimensions, and the input has ",
                   port.shape->size());
  for (size_t axis = 0; const Dimension& dimension : *port.shape) {
    const int64_t size = dimension.name.empty()
                             ? dimension.size
                             : sizes.try_emplace(dimension.name, given[axis]).first->second;
    if (size != given[axis]) {
      return Invalid(label, " has ", given[axis], " at axis ", axis, ", and ",
                     dimension.name.empty() ? "the model needs " : Quoted(dimension.name) + " is ",
                     size);
    }
    ++axis;
  }
  return absl::OkStatus();
}

// The sizes of the dimensions that have only one. It puts the others' ranges in `ranges`.
absl::StatusOr<Sizes> ReadOptions(std::span<const OnnxPort> ports, const CompileOptions& options,
                                  std::map<std::string, DimensionRange>& ranges) {
  std::vector<std::string> inputs;
  std::set<std::string> names;
  for (const OnnxPort& port : ports) {
    inputs.push_back(port.name);
    for (const Dimension& dimension : port.shape.value_or(std::vector<Dimension>{}))
      names.insert(dimension.name);
  }
  names.erase("");
  Sizes sizes;
  for (const auto& [name, shape] : options.shapes) {
    const auto port = std::ranges::find(ports, name, &OnnxPort::name);
    if (port == ports.end())
      return Invalid("--shape names ", Quoted(name), ", and the inputs are ", Listed(inputs));
    BERTH_RETURN_IF_ERROR(Bind(*port, shape, sizes));
  }
  for (const auto& [name, range] : options.ranges) {
    if (!names.contains(name))
      return Invalid("--range names ", Quoted(name), ", and the symbolic dimensions are ",
                     Listed(names));
    if (sizes.contains(name)) return Invalid("both --shape and --range give ", Quoted(name));
    if (range.least < 1 || range.least > range.most || range.most > kMaxDimension)
      return Invalid("the range of ", Quoted(name), " must rise, within 1..", kMaxDimension);
    if (range.least == range.most) {
      sizes[name] = range.most;
    } else {
      ranges[name] = range;
    }
  }
  return sizes;
}

}  // namespace

absl::StatusOr<Dimensions> Dimensions::Resolve(std::span<const OnnxPort> ports,
                                               const CompileOptions& options) {
  Dimensions result = {.has_batch_axis = !ports.empty()};
  BERTH_ASSIGN_OR_RETURN(const Sizes sizes, ReadOptions(ports, options, result.ranges));
  std::set<std::string> open;
  for (const OnnxPort& port : ports) {
    std::vector<Dimension>& shape =
        result.inputs.emplace_back(port.shape.value_or(std::vector<Dimension>{}));
    if (!port.shape && options.shapes.contains(port.name)) {
      for (const uint32_t size : options.shapes.at(port.name)) shape.push_back({size});
    } else if (!port.shape && port.type != OnnxType::kUndefined) {
      return Invalid("the model does not say what shape ", Quoted(port.name),
                     " has. Give --shape.");
    }
    const bool starts_with_name = !shape.empty() && !shape[0].name.empty();
    for (Dimension& dimension : shape) {
      if (dimension.name.empty() || result.ranges.contains(dimension.name)) continue;
      const auto size = sizes.find(dimension.name);
      if (size == sizes.end() && &dimension != shape.data()) open.insert(dimension.name);
      dimension = {size != sizes.end() ? size->second : 1};
    }
    result.has_batch_axis = result.has_batch_axis && starts_with_name && shape[0].size == 1;
  }
  if (open.empty()) return result;
  return Invalid("the model leaves the size of ", Listed(open),
                 " open. Give --range DIMENSION=LEAST..MOST, or --shape INPUT=1x128 for one size.");
}

std::vector<Shape> Dimensions::ShapesFor(const Sizes& sizes, int64_t lanes) const {
  std::vector<Shape> shapes;
  for (const std::vector<Dimension>& input : inputs) {
    Shape& shape = shapes.emplace_back();
    for (const Dimension& dimension : input)
      shape.push_back(dimension.name.empty() ? dimension.size : sizes.at(dimension.name));
    if (lanes > 1) shape[0] *= lanes;
  }
  return shapes;
}

}  // namespace berth::onnx_import
