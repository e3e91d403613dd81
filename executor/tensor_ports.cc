#include "executor/tensor_ports.h"

#include <algorithm>
#include <cstring>

#include "base/status.h"
#include "base/utf8.h"
#include "calbin/conversions.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

// A port's tensor, cut to `length` along its padded axis if it has one.
berth_tensor Trimmed(const manifest::Port& port, std::optional<uint32_t> length) {
  berth_tensor tensor = FromManifest(port.tensor());
  if (port.has_padded_axis() && length) {
    uint32_t& dimension = tensor.dimensions[port.padded_axis()];
    dimension = std::min(dimension, *length);
  }
  return tensor;
}

uint64_t BytesOf(const manifest::Port& port) { return TensorBytes(FromManifest(port.tensor())); }

// Calls `copy(offset in the port, offset in the trimmed tensor, bytes)` for each run.
template <typename Copy>
void ForEachRun(const manifest::Port& port, const berth_tensor& trimmed, const Copy& copy) {
  uint64_t runs = 1;
  for (uint32_t axis = 0; axis < port.padded_axis(); ++axis) runs *= trimmed.dimensions[axis];
  const uint64_t stride = BytesOf(port) / runs;
  const uint64_t bytes = TensorBytes(trimmed) / runs;
  for (uint64_t run = 0; run < runs; ++run) copy(run * stride, run * bytes, bytes);
}

absl::Status CheckIndices(const manifest::Port& port, const HostTensor& given) {
  if (port.index_limit() == 0 || given.tensor.type != BERTH_TYPE_I32) return absl::OkStatus();
  for (const int32_t index : ViewAs<int32_t>(AsBytes(given.bytes))) {
    if (static_cast<uint32_t>(index) >= port.index_limit()) {
      return Invalid("input ", Quoted(port.name()), " holds ", index, ", and must hold 0 to ",
                     port.index_limit() - 1);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<TensorWork> FitProgram(const manifest::Program& program,
                                      std::span<const HostTensor> inputs) {
  for (const HostTensor& given : inputs) {
    if (std::ranges::count(program.inputs(), given.name, &manifest::Port::name) == 0) {
      return Invalid("the model has no input ", Quoted(given.name),
                     ". `berth inspect` lists its ports.");
    }
  }
  TensorWork work = {.input = std::string(program.input_bytes(), '\0')};
  std::optional<uint32_t> length;  // Shared by all padded axes.
  for (const manifest::Port& port : program.inputs()) {
    const auto given = std::ranges::find(inputs, port.name(), &HostTensor::name);
    if (given == inputs.end()) {
      if (port.zeros_if_absent()) continue;
      return Invalid("input ", Quoted(port.name()), " is missing");
    }
    if (port.has_padded_axis() && !length) length = given->tensor.dimensions[port.padded_axis()];
    const berth_tensor wanted = Trimmed(port, length);
    if (given->tensor != wanted) {
      return Invalid(
          "input ", Quoted(port.name()), " is ", Describe(given->tensor), ", and the model takes ",
          Describe(FromManifest(port.tensor())),
          port.has_padded_axis()
              ? absl::StrCat(", or less along axis ", port.padded_axis(), " if all inputs agree")
              : "");
    }
    BERTH_RETURN_IF_ERROR(CheckIndices(port, *given));
    ForEachRun(port, wanted, [&](uint64_t in_port, uint64_t in_tensor, uint64_t bytes) {
      std::memcpy(&work.input[port.offset() + in_port], &given->bytes[in_tensor], bytes);
    });
  }
  for (int i = 0; i < program.outputs_size(); ++i)
    work.outputs.emplace_back(i, Trimmed(program.outputs(i), length));
  return work;
}

}  // namespace

absl::StatusOr<TensorWork> FitTensors(const manifest::Manifest& manifest,
                                      std::span<const HostTensor> inputs) {
  for (const HostTensor& given : inputs) {
    const std::string label = "input " + Quoted(given.name);
    BERTH_RETURN_IF_ERROR(Annotate(CheckTensor(given.tensor), label));
    if (given.bytes.size() != TensorBytes(given.tensor)) {
      return Invalid(label, " has ", given.bytes.size(), " bytes, and ", Describe(given.tensor),
                     " has ", TensorBytes(given.tensor));
    }
    if (std::ranges::count(inputs, given.name, &HostTensor::name) > 1) {
      return Invalid(label, " is given twice");
    }
  }
  absl::StatusOr<TensorWork> work;
  for (int i = 0; i < manifest.programs_size() && !work.ok(); ++i) {
    if (manifest.programs(i).has_batch()) continue;
    work = FitProgram(manifest.programs(i), inputs);
    if (work.ok()) work->program = i;
  }
  return work;
}

void WriteLane(const manifest::Manifest& manifest, const TensorWork& work, int program, size_t lane,
               MutableBytes input) {
  const auto& ports = manifest.programs(work.program).inputs();
  for (int i = 0; i < ports.size(); ++i) {
    const uint64_t bytes = BytesOf(ports[i]);
    std::memcpy(&input[manifest.programs(program).inputs(i).offset() + lane * bytes],
                &work.input[ports[i].offset()], bytes);
  }
}

std::vector<HostTensor> ReadLane(const manifest::Manifest& manifest, const TensorWork& work,
                                 int program, size_t lane, Bytes output) {
  std::vector<HostTensor> tensors;
  for (const auto& [index, shape] : work.outputs) {
    const manifest::Port& port = manifest.programs(work.program).outputs(index);
    const uint64_t start =
        manifest.programs(program).outputs(index).offset() + lane * BytesOf(port);
    HostTensor& result =
        tensors.emplace_back(port.name(), shape, std::string(TensorBytes(shape), '\0'));
    ForEachRun(port, shape, [&](uint64_t in_port, uint64_t in_tensor, uint64_t bytes) {
      std::memcpy(&result.bytes[in_tensor], &output[start + in_port], bytes);
    });
  }
  return tensors;
}

}  // namespace berth
