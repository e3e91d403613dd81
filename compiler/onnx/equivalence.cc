#include "compiler/onnx/equivalence.h"

#include <algorithm>

#include "base/status.h"
#include "base/utf8.h"
#include "compiler/onnx/symbols.h"

namespace berth::onnx_import {
namespace {

std::vector<GraphPort> PortsOf(const Graph& graph) {
  std::vector<GraphPort> ports = graph.inputs;
  ports.insert(ports.end(), graph.outputs.begin(), graph.outputs.end());
  return ports;
}

absl::Status CheckInputSizes(const Graph& graph) {
  for (const GraphPort& input : graph.inputs) {
    if (SizeOf(graph[input.value].shape) > kMaxSymbols)
      return Unimplemented(Describe(graph[input.value]), " is too large to trace");
  }
  return absl::OkStatus();
}

// A symbol of its own for each element of each input.
std::vector<Symbols> NewInputs(const Graph& graph, uint64_t request) {
  std::vector<Symbols> inputs;
  for (const GraphPort& input : graph.inputs) {
    const Symbol port = Mix(request, inputs.size());
    for (uint64_t i = 0; Symbol& symbol : inputs.emplace_back(SizeOf(graph[input.value].shape)))
      symbol = Mix(port, i++);
  }
  return inputs;
}

// Pads with zeros or cuts along `axis`, to `size` elements in all.
Symbols Fitted(const Symbols& symbols, const Shape& shape, uint32_t axis, int64_t size) {
  const int64_t runs = SizeOf(std::span(shape).first(axis));
  const int64_t from = std::ssize(symbols) / runs;
  const int64_t to = size / runs;
  Symbols fitted(size);
  for (int64_t run = 0; run < runs; ++run)
    std::copy_n(&symbols[run * from], std::min(from, to), &fitted[run * to]);
  return fitted;
}

}  // namespace

absl::Status CheckLaneShapes(const Graph& single, const Graph& wide, int64_t lanes) {
  const std::vector<GraphPort> wide_ports = PortsOf(wide);
  for (size_t i = 0; const GraphPort& port : PortsOf(single)) {
    Shape shape = single[port.value].shape;
    if (!shape.empty()) shape[0] *= lanes;
    if (shape.empty() || shape != wide[wide_ports[i++].value].shape)
      return Invalid("the first axis of ", Quoted(port.port.name()), " is not the batch");
  }
  return absl::OkStatus();
}

absl::Status ProveLanes(const Graph& single, const Graph& wide, int64_t lanes) {
  BERTH_RETURN_IF_ERROR(CheckLaneShapes(single, wide, lanes));
  BERTH_RETURN_IF_ERROR(CheckInputSizes(wide));
  const auto append = [](std::vector<Symbols>& all, const std::vector<Symbols>& lane) {
    all.resize(lane.size());
    for (size_t i = 0; i < lane.size(); ++i)
      all[i].insert(all[i].end(), lane[i].begin(), lane[i].end());
  };
  std::vector<Symbols> inputs;
  std::vector<Symbols> wanted;
  for (int64_t lane = 0; lane < lanes; ++lane) {
    const std::vector<Symbols> own = NewInputs(single, lane);
    append(inputs, own);
    BERTH_ASSIGN_OR_RETURN(const std::vector<Symbols> outputs, RunOnSymbols(single, own));
    append(wanted, outputs);
  }
  BERTH_ASSIGN_OR_RETURN(const std::vector<Symbols> found, RunOnSymbols(wide, std::move(inputs)));
  for (size_t i = 0; i < found.size(); ++i) {
    if (found[i] != wanted[i])
      return Invalid(Quoted(wide.outputs[i].port.name()), " may depend on the rest of the batch");
  }
  return absl::OkStatus();
}

absl::StatusOr<PaddedAxes> ProvePadding(const Graph& exact, int64_t length, const Graph& padded,
                                        int64_t padded_length) {
  BERTH_RETURN_IF_ERROR(CheckInputSizes(padded));
  PaddedAxes axes;
  const std::vector<GraphPort> ports = PortsOf(padded);
  for (const GraphPort& port : PortsOf(exact)) {
    Shape shape = exact[port.value].shape;
    const Shape& longer = padded[ports[axes.size()].value].shape;
    std::optional<uint32_t>& axis = axes.emplace_back();
    const auto differs = std::ranges::mismatch(shape, longer).in1;
    if (differs != shape.end() && *differs == length) {
      axis = differs - shape.begin();
      *differs = padded_length;
    }
    if (shape != longer)
      return Invalid(Quoted(port.port.name()), " does not have that length along a single axis");
  }
  std::vector<Symbols> inputs = NewInputs(exact, 0);
  BERTH_ASSIGN_OR_RETURN(const std::vector<Symbols> wanted, RunOnSymbols(exact, inputs));
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Shape& shape = padded[ports[i].value].shape;
    inputs[i] = Fitted(inputs[i], shape, axes[i].value_or(0), SizeOf(shape));
  }
  BERTH_ASSIGN_OR_RETURN(const std::vector<Symbols> found, RunOnSymbols(padded, inputs));
  for (size_t i = 0; i < found.size(); ++i) {
    const GraphPort& port = ports[inputs.size() + i];
    if (Fitted(found[i], padded[port.value].shape, axes[inputs.size() + i].value_or(0),
               std::ssize(wanted[i])) != wanted[i])
      return Invalid("padding may change ", Quoted(port.port.name()));
  }
  return axes;
}

}  // namespace berth::onnx_import
