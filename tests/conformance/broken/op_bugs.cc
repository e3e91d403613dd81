// Bugs in kernels.

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "kernels/encoding.h"
#include "kernels/tensor.h"
#include "tests/conformance/broken/wrapper.h"

namespace berth::broken {
namespace {

BUG(DeclaresAnOpThatItLacks) {
  RewriteCommands(
      api, [](Command& command) { command.op = command.op == BERTH_OP_POOL ? 0 : command.op; });
}

// As a driver of the first release, which is asked only about ops and types.
BUG(RunsAnOpThatItDenies) {
  api.supports_command = nullptr;
  api.supports = [](auto driver, auto chip, uint32_t op, auto type) {
    return op == BERTH_OP_POOL ? 0 : Sim().supports(driver, chip, op, type);
  };
}

BUG(RunsACommandThatItDenies) {
  api.supports_command = [](auto driver, auto chip, const berth_command* command, auto error) {
    if (command->list_count <= BERTH_INPUT_DILATIONS)
      return Sim().supports_command(driver, chip, command, error);
    return ToAbi(absl::UnimplementedError("it has no transposed convolution"), error);
  };
}

BUG(AcceptsWhatItCannotLoad) {
  RewriteCommands(api, [](Command& command) {
    if (command.op == BERTH_OP_SOFTMAX && command.attributes[0] != 0) command.op = 0;
  });
}

// It reads the lists that it knows, and never counts them.
BUG(IgnoresLaterLists) {
  api.supports_command = [](auto driver, auto chip, const berth_command* command, auto error) {
    berth_command own = CopyIn(*command);
    own.struct_size = sizeof(own);
    if (const berth_op_signature* op = berth_find_op(own.op))
      own.list_count = std::min<uint32_t>(own.list_count, ListsOf(*op).size());
    return Sim().supports_command(driver, chip, &own, error);
  };
}

BUG(IgnoresDilations) {
  RewriteCommands(api, [](Command& command) {
    if (command.op != BERTH_OP_CONVOLUTION || command.lists[BERTH_DILATIONS].empty()) return;
    // The result keeps its shape, since the windows lose as much room as they would have taken.
    command.lists[BERTH_PADS].resize(4);
    for (size_t axis = 0; axis < command.lists[BERTH_WINDOW].size(); ++axis) {
      command.lists[BERTH_PADS][2 + axis] -=
          (command.lists[BERTH_WINDOW][axis] - 1) * (command.lists[BERTH_DILATIONS][axis] - 1);
    }
    command.lists[BERTH_DILATIONS].clear();
  });
}

BUG(ClampsIds) {
  DistortInputs(api, [](const Sight& sight) {
    if (sight.command.op != BERTH_OP_TAKE) return;
    const auto length = static_cast<int32_t>(sight.command.dimension(BERTH_TAKE_X, 1));
    for (int32_t& id : sight.Operand<int32_t>(BERTH_TAKE_IDS))
      id = std::clamp(id, -length, length - 1);
  });
}

// It reads the row count when it first records a plan.
BUG(BakesInTheLengths) {
  static std::map<const berth_plan*, int32_t> first;
  DistortInputs(api, [](const Sight& sight) {
    for (int32_t& rows : sight.Operand<int32_t>(BERTH_ROW_COUNT))
      rows = first.try_emplace(sight.plan, rows).first->second;
  });
  api.destroy_plan = [](auto driver, auto plan) {
    first.erase(plan);
    Sim().destroy_plan(driver, plan);
  };
}

BUG(RotatesBackwards) {
  DistortInputs(api, [](const Sight& sight) {
    if (sight.command.op != BERTH_OP_STORE_KV) return;
    const size_t width = sight.command.dimension(BERTH_STORE_KV, 2);
    const std::span rotation = sight.Operand<float>(BERTH_STORE_ROTATION);
    for (size_t i = 0; i < rotation.size(); ++i) rotation[i] *= i % width < width / 2 ? 1 : -1;
  });
}

// As a router does that only compares its scores.
BUG(SkipsNanScores) {
  DistortInputs(api, [](const Sight& sight) {
    if (sight.command.op != BERTH_OP_ROUTE) return;
    for (float& score : sight.Operand<float>(BERTH_ROUTE_SCORES)) score = std::fmax(score, -1e30F);
  });
}

BUG(HasAFixedEpsilon) {
  RewriteCommands(api, [](Command& command) {
    if (command.op == BERTH_OP_RMS_NORM) command.attributes[0] = 1e-5;
  });
}

BUG(DropsTheBias) {
  RewriteCommands(api, [](Command& command) {
    if (command.op == BERTH_OP_GATED_MATMUL) command.operands[BERTH_GATED_UP_BIAS] = {};
  });
}

BUG(HasOneGelu) {
  RewriteCommands(api, [](Command& command) {
    if (command.op == BERTH_OP_MATMUL &&
        static_cast<int>(command.attributes[0]) == BERTH_ACTIVATION_GELU_ERF) {
      command.attributes[0] = BERTH_ACTIVATION_GELU_TANH;
    }
  });
}

BUG(HasAFixedScale) {
  RewriteCommands(api, [](Command& command) {
    if (command.op != BERTH_OP_PAGED_ATTENTION) return;
    command.attributes[0] = 1 / std::sqrt(command.dimension(BERTH_PAGED_KV, 2));
  });
}

BUG(IgnoresTheWindow) {
  RewriteCommands(api, [](Command& command) {
    if (command.op == BERTH_OP_PAGED_ATTENTION) command.attributes.resize(1);
  });
}

BUG(UpdatesStateInPlace) {
  DistortInputs(api, [](const Sight& sight) {
    if (sight.command.op != BERTH_OP_DELTA_RULE) return;
    const std::span<int32_t> slots = sight.Operand<int32_t>(BERTH_STATE_TABLE);
    for (size_t i = 0; i < slots.size(); i += 2) slots[i] = slots[i + 1];
  });
}

BUG(IgnoresTheMask) {
  DistortInputs(api, [](const Sight& sight) {
    if (sight.command.op == BERTH_OP_ATTENTION)
      std::ranges::fill(sight.Operand<int32_t>(BERTH_ATTENTION_MASK), 1);
  });
}

BUG(SwapsNibbles) {
  api.write_tensor = [](auto driver, auto to, const berth_tensor_rows* rows, auto error) {
    if (rows->tensor.type != BERTH_TYPE_Q4_0) return Sim().write_tensor(driver, to, rows, error);
    const size_t count = rows->row_count * RowBytes(rows->tensor) / sizeof(Q4Block);
    const auto* first = static_cast<const Q4Block*>(rows->data);
    std::vector blocks(first, first + count);
    for (Q4Block& block : blocks) {
      for (uint8_t& pair : block.pairs) pair = std::rotl(pair, 4);
    }
    berth_tensor_rows own = CopyIn(*rows);
    own.data = blocks.data();
    return Sim().write_tensor(driver, to, &own, error);
  };
}

// It takes each job for a whole prompt.
BUG(StartsEveryLaneAtZero) {
  DistortInputs(api, [](const Sight& sight) {
    if (sight.command.op != BERTH_OP_STORE_KV) return;
    const size_t rows = sight.command.dimension(BERTH_STORE_POSITIONS, 1);
    for (size_t i = 0; int32_t& position : sight.Operand<int32_t>(BERTH_STORE_POSITIONS)) {
      position = std::min(position, static_cast<int32_t>(i++ % rows));
    }
  });
}

BUG(ClampsPages) {
  DistortInputs(api, [](const Sight& sight) {
    if (sight.command.op != BERTH_OP_STORE_KV) return;
    for (int32_t& page : sight.Operand<int32_t>(BERTH_STORE_PAGES)) page = std::clamp(page, 0, 39);
  });
}

BUG(ReducesWithoutAPeer) {
  DistortInputs(api, [](const Sight& sight) {
    if (sight.logical_chip == 1) std::ranges::fill(sight.Operand<float>(BERTH_REDUCE_PART), 0);
  });
}

// Its kernel for one row rounds a little otherwise.
BUG(IsNotQuiteDeterministic) {
  RewriteCommands(api, [](Command& command) {
    if (command.op == BERTH_OP_LAYER_NORM && command.dimension(BERTH_NORM_X, 0) == 1)
      command.attributes[0] *= 1.00001;
  });
}

// It fuses a residual away, which only happens between the commands of a model.
BUG(FusesWrongly) {
  RewriteCommands(api, [](Command& command) {
    if (command.op == BERTH_OP_MATMUL &&
        command.operands[BERTH_MATMUL_RESIDUAL].space == BERTH_SPACE_WORKSPACE) {
      command.operands[BERTH_MATMUL_RESIDUAL] = {};
    }
  });
}

}  // namespace
}  // namespace berth::broken
