// The compiler's one intermediate form: a program as nodes in SSA form, in the order that they run.
//
// Importers make a graph with a GraphBuilder, each pass takes a graph and gives one, and
// compiler/emit turns the last into commands. A graph is for one bucket of input sizes, so every
// shape in it is known. It holds no weights: a constant says only how to read its values.

#ifndef BERTH_COMPILER_GRAPH_GRAPH_H_
#define BERTH_COMPILER_GRAPH_GRAPH_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "abi/berth_driver.h"
#include "absl/status/statusor.h"
#include "compiler/graph/slice.h"
#include "proto/manifest.pb.h"

namespace berth {

// Of rank 0 to BERTH_MAX_VIEW_RANK, with dimensions of at least 1.
using Shape = std::vector<int64_t>;

// Saturates.
int64_t SizeOf(std::span<const int64_t> shape);
// Those of a row-major array.
Shape StridesOf(const Shape& shape);

// An index into Graph::values. The default is an absent operand.
struct Value {
  explicit operator bool() const { return index >= 0; }
  auto operator<=>(const Value&) const = default;

  int32_t index = -1;
};

// How to get a constant's values, which are read only when they are needed.
struct Constant {
  // Equal names mean equal values, in all programs of a model. They share one parameter.
  std::string name;
  // Parts of a checkpoint, stacked by rows.
  std::vector<Slice> slices;
  // Instead of slices: gives all elements, row-major and in the value's type.
  std::function<absl::StatusOr<std::string>()> read;
  // For the weights of an op: the type that the calbin has them in. With 0, Quantize() chooses.
  uint32_t stored_type = 0;
  uint32_t folded_nodes = 0;  // How many nodes `read` has to run.
};

struct ValueInfo {
  // Nodes compute in f32 and i32, and a truth value is an i32 that is 0 or 1. Other types are for
  // ports, which `cast` converts, for KV pages and for i8 weights.
  uint32_t type = BERTH_TYPE_F32;
  Shape shape;
  std::shared_ptr<const Constant> constant;  // Null for most.
  bool is_kv = false;  // It stands for one layer's pages, and has a page's shape.
  // These two are for such pages.
  manifest::Plane plane;
  bool is_recurrent = false;  // They stay in f32.
};

// Ops that only the compiler has. They end as those of abi/op_table.h. Their inputs start at
// position 1 too.
enum GraphOp : uint32_t {
  kFirstGraphOp = 1000,
  // The elements of its input from `offset` on, in the result's shape. It costs nothing.
  kReshape = kFirstGraphOp,
  kTranspose,  // Axis i of the result is axis `permutation[i]` of the input.
  kSlice,      // Along each axis, the elements from `starts` on, `steps` apart.
  kBroadcast,  // To the result's shape, as NumPy does.
  kJoin,       // All of its inputs, one after another along `axis`.
  // Parts of a transformer: sublayers.h has their operands.
  kSelfAttention,
  kFeedForward,
  kExperts,
  kAllReduce,
};

using Attribute = std::variant<double, std::vector<int64_t>>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

// Where a node runs. Segments run in the order of their numbers, and the host passes on whatever
// one chip needs from another.
struct Place {
  auto operator<=>(const Place&) const = default;

  uint32_t segment = 0;
  uint32_t chip = 0;
};

// One op. An op of the op set has the attributes and lists that its signature names, but works on
// shapes of any rank:
//   elementwise                   broadcasts as NumPy does, and has no lists.
//   copy                          has its result's shape, and only `x_offset` and `x_strides`.
//   take, softmax, top_k, resize  work along `axis`. `take` has ids of any rank in that axis's
//   place. reduce                        merges `axes` axes from `axis` on, which its result has as
//   ones. any other                     has leading dimensions merged, or ones put first, to fit
//   its signature.
struct Node {
  Value input(size_t position) const {
    return position < inputs.size() ? inputs[position] : Value{};
  }
  Value result() const { return results.back(); }
  // An attribute that is not set is its signature's default, or else 0 or empty.
  double number(std::string_view name) const;
  int64_t integer(std::string_view name) const { return static_cast<int64_t>(number(name)); }
  const std::vector<int64_t>& list(std::string_view name) const;
  // Whether it is an `elementwise` of this BERTH_FUNCTION_* value.
  bool applies(uint32_t function) const;

  uint32_t op = 0;  // A BERTH_OP_* value or a GraphOp.
  // By operand position, with nothing where the op has a result. Position 0 is the row count.
  std::vector<Value> inputs;
  Attributes attributes;
  std::vector<Value> results;
  std::string layer;  // The name that the model's source has for this part.
  Place place;
};

struct GraphPort {
  Value value;
  // Its name and its rules. The emitter fills in the tensor, the shape, the offset and the chip.
  manifest::Port port;
};

struct Graph {
  // An absent value is an f32 of rank 0.
  const ValueInfo& operator[](Value value) const;

  std::string name;  // The program's.
  std::vector<ValueInfo> values;
  std::vector<Node> nodes;
  std::vector<GraphPort> inputs;
  std::vector<GraphPort> outputs;
  // Computed although no output needs them, such as a chip's side of a collective.
  std::vector<Value> kept;
  std::vector<manifest::StateGroup> state_groups;  // A decoder's, besides group 0.
};

std::string_view OpName(uint32_t op);

// Of a value's elements, row-major.
uint64_t BytesOf(const ValueInfo& value);

// "f32[1,3,224,224]"
std::string Describe(const ValueInfo& value);

// One line for each port, constant and node.
std::string Print(const Graph& graph);

}  // namespace berth

#endif  // BERTH_COMPILER_GRAPH_GRAPH_H_
