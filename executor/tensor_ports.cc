#include "executor/tensor_ports.h"

#include <algorithm>
#include <cstring>

#include "base/status.h"
#include "base/utf8.h"
#include "calbin/conversions.h"
#include "calbin/ports.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

using Shape = std::vector<uint32_t>;

// A port's shape, cut to `length` along its padded axis if it has one.
Shape Trimmed(const manifest::Port& port, std::optional<uint32_t> length) {
  Shape shape = ShapeOf(port);
  if (port.has_padded_axis() && length)
    shape[port.padded_axis()] = std::min(shape[port.padded_axis()], *length);
  return shape;
}

uint64_t BytesOf(const manifest::Port& port) { return TensorBytes(FromManifest(port.tensor())); }

// Calls `copy(offset in the port, offset in the trimmed tensor, bytes)` for each run.
template <typename Copy>
void ForEachRun(const manifest::Port& port, const Shape& trimmed, const Copy& copy) {
  uint64_t runs = 1;
  for (uint32_t axis = 0; axis < port.padded_axis(); ++axis) runs *= trimmed[axis];
  const uint64_t stride = BytesOf(port) / runs;
  const uint64_t bytes = ShapeBytes(port.tensor().type(), trimmed) / runs;
  for (uint64_t run = 0; run < runs; ++run) copy(run * stride, run * bytes, bytes);
}

// The bytes of an input of integers, in the port's own type.
absl::StatusOr<std::string> IntegersFor(const manifest::Port& port, const HostTensor& given) {
  const std::vector<int64_t> values = given.Integers();
  for (const int64_t index : values) {
    if (port.index_limit() > 0 && (index < 0 || index >= port.index_limit())) {
      return Invalid("input ", Quoted(port.name()), " holds ", index, ", and must hold 0 to ",
                     port.index_limit() - 1);
    }
  }
  return Annotate(PackIntegers(values, port.tensor().type()), "input " + Quoted(port.name()));
}

bool Fits(const HostTensor& given, uint32_t type, const Shape& shape) {
  // Some clients cannot tell a scalar from a list of one.
  const auto is_one_value = [](const Shape& own) { return own.empty() || own == Shape{1}; };
  return (given.type == type || (IsIntegerType(given.type) && IsIntegerType(type))) &&
         (given.shape == shape || (is_one_value(given.shape) && is_one_value(shape)));
}

// Returns the length that all padded axes share, if there is any such axis.
absl::StatusOr<std::optional<uint32_t>> CheckFit(const manifest::Program& program,
                                                 std::span<const HostTensor> inputs) {
  for (const HostTensor& given : inputs) {
    if (std::ranges::count(program.inputs(), given.name, &manifest::Port::name) == 0) {
      return Invalid("the model has no input ", Quoted(given.name),
                     ". `berth inspect` lists its ports.");
    }
  }
  std::optional<uint32_t> length;
  for (const manifest::Port& port : program.inputs()) {
    const auto given = std::ranges::find(inputs, port.name(), &HostTensor::name);
    if (given == inputs.end()) {
      if (port.zeros_if_absent()) continue;
      return Invalid("input ", Quoted(port.name()), " is missing");
    }
    if (port.has_padded_axis() && !length && port.padded_axis() < given->shape.size())
      length = given->shape[port.padded_axis()];
    if (Fits(*given, port.tensor().type(), Trimmed(port, length))) continue;
    return Invalid("input ", Quoted(port.name()), " is ", Describe(given->type, given->shape),
                   ", and the model takes ", Describe(port.tensor().type(), ShapeOf(port)),
                   port.has_padded_axis() ? absl::StrCat(", or less along axis ",
                                                         port.padded_axis(), " if all inputs agree")
                                          : "");
  }
  return length;
}

absl::StatusOr<TensorWork> FitProgram(const manifest::Program& program,
                                      std::span<const HostTensor> inputs) {
  BERTH_ASSIGN_OR_RETURN(const std::optional<uint32_t> length, CheckFit(program, inputs));
  TensorWork work = {.input = std::string(program.input_bytes(), '\0'),
                     .has_finite_input = std::ranges::all_of(inputs, &HostTensor::IsFinite)};
  for (const manifest::Port& port : program.inputs()) {
    const auto given = std::ranges::find(inputs, port.name(), &HostTensor::name);
    if (given == inputs.end()) continue;
    std::string integers;
    if (IsIntegerType(given->type)) {
      BERTH_ASSIGN_OR_RETURN(integers, IntegersFor(port, *given));
    }
    const std::string& data = IsIntegerType(given->type) ? integers : given->bytes;
    ForEachRun(port, Trimmed(port, length),
               [&](uint64_t in_port, uint64_t in_tensor, uint64_t bytes) {
                 std::memcpy(&work.input[port.offset() + in_port], &data[in_tensor], bytes);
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
    BERTH_RETURN_IF_ERROR(given.Check());
    if (std::ranges::count(inputs, given.name, &HostTensor::name) > 1)
      return Invalid("input ", Quoted(given.name), " is given twice");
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
    const uint32_t type = port.tensor().type();
    HostTensor& result =
        tensors.emplace_back(port.name(), type, shape, std::string(ShapeBytes(type, shape), '\0'));
    ForEachRun(port, shape, [&](uint64_t in_port, uint64_t in_tensor, uint64_t bytes) {
      std::memcpy(&result.bytes[in_tensor], &output[start + in_port], bytes);
    });
  }
  return tensors;
}

}  // namespace berth
