#include "compiler/onnx/ops/table.h"

#include "absl/base/no_destructor.h"

namespace berth::onnx_import {
namespace {

// Those whose definitions use only ops that are supported.
std::vector<OpImporter> DefinedOps() {
  std::vector<OpImporter> ops;
  for (const std::string_view type :
       {"AffineGrid", "Attention", "BlackmanWindow", "Celu", "CenterCropPad",
        "DynamicQuantizeLinear", "HammingWindow", "HannWindow", "MeanVarianceNormalization", "Mish",
        "NegativeLogLikelihoodLoss", "RMSNormalization", "RotaryEmbedding", "Selu", "Shrink",
        "SoftmaxCrossEntropyLoss", "Softsign", "Swish", "ThresholdedRelu"})
    ops.push_back({type, UseBody, kPlain, "Imported from ONNX's definition of it."});
  return ops;
}

}  // namespace

absl::Status UseBody(Call& call) {
  call.uses_body = true;
  return absl::OkStatus();
}

const std::map<std::string_view, OpImporter>& OpImporters() {
  static const absl::NoDestructor<std::map<std::string_view, OpImporter>> kTable([] {
    std::map<std::string_view, OpImporter> table;
    for (const auto part : {DefinedOps, ElementwiseOps, IndexOps, MatrixOps, QuantizeOps, ReduceOps,
                            ResizeOps, ShapeOps, WindowOps}) {
      for (const OpImporter& op : part()) table.emplace(op.type, op);
    }
    return table;
  }());
  return *kTable;
}

}  // namespace berth::onnx_import
