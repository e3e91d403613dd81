// ONNX's own tests of single nodes, each compiled and then run on the simulator in this process.

#include <algorithm>
#include <cmath>
#include <iostream>
#include <map>
#include <set>

#include "absl/strings/match.h"
#include "base/testing.h"
#include "base/utf8.h"
#include "compiler/compile.h"
#include "compiler/onnx/ops/table.h"
#include "kernels/encoding.h"
#include "onnx/onnx_pb.h"
#include "runtime/runtime.h"

namespace berth {
namespace {

namespace fs = std::filesystem;

using onnx_import::OnnxType;

template <typename Message>
Message Read(const fs::path& path) {
  Message message;
  CHECK(message.ParseFromString(Must(ReadFile(path, 1 << 28)))) << path;
  return message;
}

std::set<fs::path> CaseFolders() {
  const fs::path libraries = Must(ReadFile("../oracle/prefix", 4096)) + "/lib";
  for (const auto& python : fs::directory_iterator(libraries)) {
    const fs::path cases = python.path() / "site-packages/onnx/backend/test/data/node";
    if (IsFolder(cases)) return {fs::directory_iterator(cases), fs::directory_iterator()};
  }
  return {};
}

HostTensor HostTensorOf(const std::string& name, const onnx::TensorProto& proto) {
  CHECK(proto.has_raw_data()) << name;
  return {name,
          onnx_import::PortTypeOf(OnnxType{proto.data_type()}),
          {proto.dims().begin(), proto.dims().end()},
          proto.raw_data()};
}

std::vector<float> RealsOf(const HostTensor& tensor) {
  std::vector<float> reals(tensor.bytes.size() / (tensor.type == BERTH_TYPE_F32 ? 4 : 2));
  DecodeRow(tensor.type, AsBytes(tensor.bytes).data(), reals);
  return reals;
}

// Within ONNX's own relative tolerance. Its expected halves were rounded after every step.
testing::AssertionResult Matches(const HostTensor& found, const HostTensor& wanted) {
  if (found.name != wanted.name || found.type != wanted.type || found.shape != wanted.shape)
    return testing::AssertionFailure() << wanted.name << " has another name, type or shape";
  if (wanted.type != BERTH_TYPE_F32 && wanted.type != BERTH_TYPE_F16) {
    return testing::AssertionResult(found.bytes == wanted.bytes) << wanted.name << " differs";
  }
  const double tolerance = wanted.type == BERTH_TYPE_F32 ? 1e-3 : 4e-3;
  const std::vector<float> reals = RealsOf(found);
  for (size_t i = 0; const float expected : RealsOf(wanted)) {
    const float real = reals[i++];
    if (real == expected || (std::isnan(real) && std::isnan(expected)) ||
        (std::isfinite(expected) &&
         std::abs(real - expected) <= 1e-6 + tolerance * std::abs(expected)))
      continue;
    return testing::AssertionFailure()
           << wanted.name << "[" << i - 1 << "] is " << real << ", not " << expected;
  }
  return testing::AssertionSuccess();
}

class NodeCase {
 public:
  explicit NodeCase(fs::path folder)
      : folder_(std::move(folder)), model_(Read<onnx::ModelProto>(folder_ / "model.onnx")) {}

  // Makes constants of the inputs that the compiler asks to know, and tries again.
  absl::Status CompileTo(const fs::path& scratch) {
    while (true) {
      CHECK_OK(WriteFile(scratch / "node.onnx", model_.SerializeAsString()));
      absl::Status status = Compile(scratch / "node.onnx", {}, scratch / "node.calbin");
      const bool wants_weight = absl::StrContains(status.message(), "must be a constant");
      if (!wants_weight && !absl::StrContains(status.message(), "must be known")) return status;
      has_constant_weights_ |= wants_weight;
      // A function's body has other names for its inputs.
      const auto is_named = [&](int i) {
        return absl::StrContains(status.message(), Quoted(NameOf(i)));
      };
      const auto is_list = [&](int i) {
        const int type = model_.graph().input(i).type().tensor_type().elem_type();
        return type == onnx::TensorProto::INT64 || type == onnx::TensorProto::INT32;
      };
      if (!MakeConstant(is_named) && !MakeConstant(is_list)) return status;
    }
  }

  void ExpectOutputs(Runtime& runtime) const {
    std::vector<HostTensor> inputs;
    for (int i = 0; i < model_.graph().input_size(); ++i) {
      if (!constants_.contains(i)) inputs.push_back(HostTensorOf(NameOf(i), Data("input", i)));
    }
    const auto answer = runtime.Infer("node", inputs);
    ASSERT_TRUE(answer.ok()) << answer.status();
    const AnswerPart part = (*answer)->Next();
    ASSERT_TRUE(part.status.ok()) << part.status;
    ASSERT_EQ(part.outputs.size(), model_.graph().output_size());
    for (int i = 0; i < model_.graph().output_size(); ++i) {
      EXPECT_TRUE(Matches(part.outputs[i],
                          HostTensorOf(model_.graph().output(i).name(), Data("output", i))));
    }
  }

  // Whether a refusal names one of the model's ops or ports.
  bool IsNamedBy(std::string_view message) const {
    const onnx::GraphProto& graph = model_.graph();
    const auto has_op = [&](const auto& node) {
      return absl::StrContains(message, node.op_type() + " \"");
    };
    const auto has_port = [&](const auto& port) {
      return absl::StrContains(message, Quoted(port.name()));
    };
    return std::ranges::any_of(graph.node(), has_op) ||
           std::ranges::any_of(graph.input(), has_port) ||
           std::ranges::any_of(graph.output(), has_port);
  }

  const onnx::GraphProto& graph() const { return model_.graph(); }
  bool has_constant_weights() const { return has_constant_weights_; }

 private:
  const std::string& NameOf(int input) const { return model_.graph().input(input).name(); }

  onnx::TensorProto Data(std::string_view kind, int index) const {
    return Read<onnx::TensorProto>(folder_ /
                                   absl::StrCat("test_data_set_0/", kind, "_", index, ".pb"));
  }

  template <typename Predicate>
  bool MakeConstant(const Predicate& is_chosen) {
    for (int i = 0; i < model_.graph().input_size(); ++i) {
      if (!is_chosen(i) || !constants_.insert(i).second) continue;
      onnx::TensorProto& constant = *model_.mutable_graph()->add_initializer();
      constant = Data("input", i);
      constant.set_name(NameOf(i));
      return true;
    }
    return false;
  }

  fs::path folder_;
  onnx::ModelProto model_;
  std::set<int> constants_;
  bool has_constant_weights_ = false;
};

TEST(OnnxNodeTests, EachPassesOrIsRefusedByName) {
  const std::unique_ptr<Runtime> runtime =
      Must(Runtime::Create({.drivers = {"sim:memory=256MiB"}, .threads = 1, .probe_interval = {}}));
  const fs::path scratch = NewTestFolder();
  std::map<std::string, int> counts;
  // All of its tests here have doubles for ports, so test_files.py tries it.
  std::set<std::string> tried_ops = {"ReduceLogSumExp"};
  for (const fs::path& folder : CaseFolders()) {
    SCOPED_TRACE(folder.filename().native());
    NodeCase test(folder);
    if (const absl::Status status = test.CompileTo(scratch); !status.ok()) {
      EXPECT_TRUE(test.IsNamedBy(status.message())) << status;
      std::cout << folder.filename().native() << ": " << status.message() << "\n";
      ++counts["refused"];
      continue;
    }
    // A load runs the golden.
    const absl::Status loaded = runtime->Load({.name = "node", .path = scratch / "node.calbin"});
    EXPECT_TRUE(loaded.ok()) << loaded;
    if (!loaded.ok()) continue;
    test.ExpectOutputs(*runtime);
    CHECK_OK(runtime->Unload("node"));
    ++counts[test.has_constant_weights() ? "ran with constant weights" : "ran"];
    for (const onnx::NodeProto& node : test.graph().node()) tried_ops.insert(node.op_type());
  }
  for (const auto& [outcome, count] : counts) std::cout << count << " " << outcome << "\n";
  EXPECT_GE(counts["ran"], 600);
  for (const auto& [type, op] : onnx_import::OpImporters())
    EXPECT_TRUE(tried_ops.contains(std::string(type))) << "no test of " << type << " has run";
}

}  // namespace
}  // namespace berth
