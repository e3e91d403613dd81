// For the tests of passes: runs a graph on the reference kernels, and describes it.

#ifndef BERTH_COMPILER_PASSES_TESTING_H_
#define BERTH_COMPILER_PASSES_TESTING_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "compiler/graph/graph.h"
#include "compiler/options.h"

namespace berth {

// The values of integer inputs, by name. Zeros fill the rest.
using IntegerInputs = std::map<std::string, std::vector<int32_t>>;

// All outputs, one after the other, which must be f32. The graph goes through Lower() and the
// emitter, so this runs the memory plan and the handoffs too. Real inputs and checkpoints' tensors
// get values that follow from their names. Memory that nothing has written holds NaNs.
std::vector<float> RunOnReference(Graph graph, const IntegerInputs& inputs = {});

// Values between -1 and 1 that follow from the name.
std::vector<float> ValuesNamed(const std::string& name, size_t count);

// The ops of one chip's nodes in order, with spaces between them. Reshapes are left out.
std::string OpsOf(const Graph& graph, uint32_t chip = 0);

// A driver that has every op but these.
DriverTarget DriverWithout(std::set<uint32_t> ops);

}  // namespace berth

#endif  // BERTH_COMPILER_PASSES_TESTING_H_
