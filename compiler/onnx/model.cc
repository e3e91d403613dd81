#include "compiler/onnx/model.h"

#include <algorithm>
#include <exception>

#include "base/file.h"
#include "base/status.h"
#include "base/utf8.h"
#include "onnx/defs/schema.h"

namespace berth::onnx_import {
namespace {

using Opsets = std::map<std::string, int>;
using ProtoAttributes = std::map<std::string, const onnx::AttributeProto*>;
template <typename T>
using Repeated = google::protobuf::RepeatedPtrField<T>;

std::string DomainOf(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

int64_t Clamped(int64_t value) { return std::clamp<int64_t>(value, INT32_MIN, INT32_MAX); }

Opsets OpsetsOf(const Repeated<onnx::OperatorSetIdProto>& imports) {
  Opsets opsets;
  for (const onnx::OperatorSetIdProto& opset : imports)
    opsets[DomainOf(opset.domain())] = static_cast<int>(Clamped(opset.version()));
  return opsets;
}

const onnx::FunctionProto* FindLocalFunction(const onnx::ModelProto& model,
                                             const onnx::NodeProto& node) {
  if (DomainOf(node.domain()).empty()) return nullptr;
  for (const onnx::FunctionProto& function : model.functions()) {
    if (function.name() == node.op_type() && function.domain() == node.domain() &&
        function.overload() == node.overload())
      return &function;
  }
  return nullptr;
}

// ONNX's own check of one node. An op of an older opset passes if it has not changed since.
absl::Status CheckNode(const onnx::NodeProto& node, const onnx::OpSchema* schema, int opset) {
  if (schema == nullptr || schema->Deprecated())
    return Unimplemented("opset ", opset, " has no such op");
  if (opset > NewestOpset() ||
      (opset < kOldestOpset &&
       schema != onnx::OpSchemaRegistry::Schema(node.op_type(), kOldestOpset))) {
    return Unimplemented("it is of opset ", opset, ", and Berth reads opsets ", kOldestOpset,
                         " to ", NewestOpset());
  }
  try {
    schema->Verify(node);
  } catch (const std::exception& error) {
    return Invalid(Printable(std::string_view(error.what()).substr(0, 300)));
  }
  return absl::OkStatus();
}

OnnxPort PortOf(const onnx::ValueInfoProto& proto) {
  const onnx::TypeProto::Tensor& tensor = proto.type().tensor_type();
  OnnxPort port = {proto.name(), OnnxType{tensor.elem_type()}};
  if (!tensor.has_shape()) return port;
  std::vector<Dimension>& shape = port.shape.emplace();
  for (const onnx::TensorShapeProto::Dimension& dimension : tensor.shape().dim()) {
    if (dimension.has_dim_value() && dimension.dim_value() >= 0) {
      shape.push_back({.size = dimension.dim_value()});
    } else if (!dimension.dim_param().empty()) {
      shape.push_back({.name = dimension.dim_param()});
    } else {
      shape.push_back({.name = absl::StrCat(proto.name(), ":", shape.size())});
    }
  }
  return port;
}

// Makes the structs of messages that `owner` keeps alive. Protobuf has bounded how deep they nest.
struct Converter {
  template <typename Message>
  std::shared_ptr<const Message> Share(const Message& message) const {
    return {owner, &message};
  }

  OnnxAttribute AttributeOf(const onnx::AttributeProto& proto) const {
    OnnxAttribute attribute;
    for (const int64_t value : proto.ints()) attribute.integers.push_back(Clamped(value));
    attribute.reals.assign(proto.floats().begin(), proto.floats().end());
    attribute.text = proto.s();
    if (proto.type() == onnx::AttributeProto::INT) attribute.integers = {Clamped(proto.i())};
    if (proto.type() == onnx::AttributeProto::FLOAT) attribute.reals = {proto.f()};
    if (proto.has_t()) attribute.tensor = tensors.Open(Share(proto.t()));
    if (proto.has_g()) attribute.graph = std::make_shared<OnnxGraph>(GraphOf(proto.g()));
    return attribute;
  }

  // Gives every form of a Constant's value as a tensor, which keeps all 64 bits of an integer.
  void AddConstant(const onnx::AttributeProto& proto, OnnxNode& node) const {
    const auto tensor = std::make_shared<onnx::TensorProto>();
    if (proto.name() == "value_int") tensor->add_int64_data(proto.i());
    if (proto.name() == "value_float") tensor->add_float_data(proto.f());
    if (proto.name() == "value_ints") *tensor->mutable_int64_data() = proto.ints();
    if (proto.name() == "value_floats") *tensor->mutable_float_data() = proto.floats();
    if (proto.name().ends_with("s")) tensor->add_dims(proto.ints_size() + proto.floats_size());
    tensor->set_data_type(proto.name().starts_with("value_int") ? onnx::TensorProto::INT64
                                                                : onnx::TensorProto::FLOAT);
    node.attributes["value"].tensor = tensors.Open(tensor);
  }

  OnnxNode NodeOf(const onnx::NodeProto& proto) const {
    const std::string domain = DomainOf(proto.domain());
    OnnxNode node = {
        .type = domain.empty() ? proto.op_type() : domain + "." + proto.op_type(),
        .name = proto.name().empty() && proto.output_size() > 0 ? proto.output(0) : proto.name(),
        .opset = opsets.contains(domain) ? opsets.at(domain) : 0,
        .inputs = {proto.input().begin(), proto.input().end()},
        .outputs = {proto.output().begin(), proto.output().end()},
        .calls_local_function = FindLocalFunction(model, proto) != nullptr,
        .proto = Share(proto)};
    if (!domain.empty()) return node;
    const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(node.type, node.opset);
    node.status = CheckNode(proto, schema, node.opset);
    if (!node.status.ok()) return node;
    for (const onnx::AttributeProto& attribute : proto.attribute()) {
      node.attributes[attribute.name()] = AttributeOf(attribute);
      if (node.type == "Constant" && (attribute.name().starts_with("value_int") ||
                                      attribute.name().starts_with("value_float")))
        AddConstant(attribute, node);
    }
    for (const auto& [name, attribute] : schema->attributes()) {
      if (attribute.default_value.has_type() && !node.attributes.contains(name))
        node.attributes[name] = AttributeOf(attribute.default_value);
    }
    return node;
  }

  OnnxGraph GraphOf(const onnx::GraphProto& proto) const {
    OnnxGraph graph;
    for (const onnx::TensorProto& tensor : proto.initializer())
      graph.initializers[tensor.name()] = tensors.Open(Share(tensor));
    for (const onnx::SparseTensorProto& tensor : proto.sparse_initializer()) {
      graph.initializers[tensor.values().name()] = {
          .status = Unimplemented("sparse tensors are not supported")};
    }
    for (const onnx::ValueInfoProto& input : proto.input()) {
      if (!graph.initializers.contains(input.name())) graph.inputs.push_back(PortOf(input));
    }
    for (const onnx::ValueInfoProto& output : proto.output())
      graph.outputs.push_back(PortOf(output));
    for (const onnx::NodeProto& node : proto.node()) graph.nodes.push_back(NodeOf(node));
    return graph;
  }

  const onnx::ModelProto& model;
  TensorReader& tensors;
  std::shared_ptr<const void> owner;
  Opsets opsets;
};

// Replaces references to a function's attributes by the caller's values.
void BindAttributes(const ProtoAttributes& given, Repeated<onnx::NodeProto>& nodes) {
  for (onnx::NodeProto& node : nodes) {
    Repeated<onnx::AttributeProto> formals;
    formals.Swap(node.mutable_attribute());
    for (onnx::AttributeProto& formal : formals) {
      if (formal.ref_attr_name().empty()) {
        if (formal.has_g()) BindAttributes(given, *formal.mutable_g()->mutable_node());
        *node.add_attribute() = std::move(formal);
      } else if (const auto actual = given.find(formal.ref_attr_name()); actual != given.end()) {
        onnx::AttributeProto& bound = *node.add_attribute();
        bound = *actual->second;
        bound.set_name(formal.name());
      }
    }
  }
}

// The newest of `versions` that is not after `opset`, or else the oldest. All define the same op.
int ChooseVersion(const std::vector<int>& versions, int opset) {
  const auto after = std::ranges::upper_bound(versions, opset);
  return after == versions.begin() ? *after : *(after - 1);
}

absl::Status BuildStandardBody(const onnx::OpSchema& schema, const OnnxNode& node,
                               std::span<const OnnxPort> inputs, onnx::FunctionProto& body) {
  if (schema.HasFunction()) {
    body = *schema.GetFunction(ChooseVersion(schema.function_opset_versions(), node.opset));
    return absl::OkStatus();
  }
  if (!schema.HasContextDependentFunction())
    return Unimplemented("it is not supported at opset ", node.opset);
  std::vector<onnx::TypeProto> protos;
  for (const OnnxPort& input : inputs) {
    onnx::TypeProto& proto = protos.emplace_back();
    if (!input.shape) continue;
    proto.mutable_tensor_type()->set_elem_type(static_cast<int32_t>(input.type));
    onnx::TensorShapeProto& shape = *proto.mutable_tensor_type()->mutable_shape();
    for (const Dimension& dimension : *input.shape) shape.add_dim()->set_dim_value(dimension.size);
  }
  const int version = ChooseVersion(schema.context_dependent_function_opset_versions(), node.opset);
  try {
    if (schema.BuildContextDependentFunction(
            onnx::FunctionBodyBuildContextImpl(*node.proto, protos), body, version))
      return absl::OkStatus();
  } catch (const std::exception& error) {
    return Invalid(Printable(std::string_view(error.what()).substr(0, 300)));
  }
  return Unimplemented("ONNX has no definition of it for these attributes and types");
}

}  // namespace

int NewestOpset() {
  return onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second;
}

absl::StatusOr<OnnxModel> OnnxModel::Read(const std::filesystem::path& path) {
  BERTH_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path, kMaxFileBytes));
  const auto proto = std::make_shared<onnx::ModelProto>();
  if (!proto->ParseFromString(bytes) || !proto->has_graph() || proto->opset_import().empty())
    return Invalid(Quoted(path.native()), " is not an ONNX model, or is damaged");
  if (std::cmp_greater(proto->graph().node_size(), kMaxNodes))
    return Unimplemented("the model has more than ", kMaxNodes, " nodes");
  OnnxModel model;
  model.proto_ = proto;
  model.tensors_ =
      std::make_shared<TensorReader>(path.has_parent_path() ? path.parent_path() : ".");
  const Converter converter = {*proto, *model.tensors_, proto, OpsetsOf(proto->opset_import())};
  model.graph_ = converter.GraphOf(proto->graph());
  // For external_files().
  for (const onnx::FunctionProto& function : proto->functions()) {
    for (const onnx::NodeProto& node : function.node()) converter.NodeOf(node);
  }
  return model;
}

absl::StatusOr<OnnxGraph> OnnxModel::BodyOf(const OnnxNode& node,
                                            std::span<const OnnxPort> inputs) const {
  const auto body = std::make_shared<onnx::FunctionProto>();
  ProtoAttributes given;
  if (const onnx::FunctionProto* local = FindLocalFunction(*proto_, *node.proto)) {
    *body = *local;
    for (const onnx::AttributeProto& fallback : local->attribute_proto())
      given[fallback.name()] = &fallback;
  } else {
    const onnx::OpSchema& schema = *onnx::OpSchemaRegistry::Schema(node.type, node.opset);
    BERTH_RETURN_IF_ERROR(BuildStandardBody(schema, node, inputs, *body));
    for (const auto& [name, attribute] : schema.attributes()) {
      if (attribute.default_value.has_type()) given[name] = &attribute.default_value;
    }
  }
  for (const onnx::AttributeProto& attribute : node.proto->attribute())
    given[attribute.name()] = &attribute;
  BindAttributes(given, *body->mutable_node());

  const Converter converter = {*proto_, *tensors_, body, OpsetsOf(body->opset_import())};
  OnnxGraph graph;
  for (const std::string& name : body->input()) graph.inputs.push_back({name});
  for (const std::string& name : body->output()) graph.outputs.push_back({name});
  for (const onnx::NodeProto& part : body->node()) graph.nodes.push_back(converter.NodeOf(part));
  return graph;
}

}  // namespace berth::onnx_import
