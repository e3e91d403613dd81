#include "tests/conformance/loaded.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "kernels/general_case.h"
#include "kernels/tensor.h"
#include "tests/conformance/slot.h"

namespace berth::conformance {
namespace {

constexpr uint64_t kGuardBytes = 1024;
constexpr char kGuard = '\xA5';

template <typename Function>
Reply WithDesc(Rig& rig, ProgramImage& image, const Function& function) {
  std::vector<Extended<berth_command>> views(image.commands.size());
  std::deque<SentCommand> sent;
  std::vector<const berth_command*> pointers;
  for (const Command& command : image.commands) {
    pointers.push_back(
        &(views[pointers.size()] = rig.Wrap(*sent.emplace_back(command).get())).value);
  }
  auto desc = rig.Wrap(image.WithDesc(std::identity()));
  desc.value.commands = pointers.data();
  Reply reply = function(&desc.value);
  for (SentCommand& command : sent) {
    Wipe(command.contents().operands);
    Wipe(command.contents().attributes);
    for (std::vector<int64_t>& list : command.contents().lists) Wipe(list);
  }
  Wipe(image.native_binary);
  Wipe(views);
  return reply;
}

void WriteParameter(Rig& rig, const Workload::Parameter& parameter, const berth_span& to,
                    uint64_t piece_rows) {
  const uint64_t row_bytes = RowBytes(parameter.tensor);
  for (uint64_t first = 0; first < RowCount(parameter.tensor); first += piece_rows) {
    std::string piece = parameter.bytes.substr(first * row_bytes, piece_rows * row_bytes);
    const auto rows = rig.Wrap<berth_tensor_rows>({.tensor = parameter.tensor,
                                                   .first_row = first,
                                                   .row_count = piece.size() / row_bytes,
                                                   .data = piece.data()});
    CALL(rig, write_tensor, &to, &rows.value)
        .MustBe({BERTH_OK}, "for " + Describe(parameter.tensor));
    Wipe(piece);
  }
}

}  // namespace

GuardedSpan::GuardedSpan(Rig& rig, uint32_t chip, uint64_t size, std::string name)
    : rig_(&rig), name_(std::move(name)) {
  if (size == 0) return;
  const uint64_t offset = kGuardBytes + rig.info(chip).alignment;
  const uint64_t end = offset + RoundUp(size, rig.info(chip).alignment);
  memory_ = rig.Allocate(chip, end + kGuardBytes);
  span_ = {memory_.get(), offset, size};
  guards_ = {{memory_.get(), 0, offset}, {memory_.get(), end, kGuardBytes}};
  for (const berth_span& guard : guards_) rig.Write(guard, std::string(guard.size, kGuard));
}

void GuardedSpan::Poison() const {
  for (uint64_t done = 0; done < span_.size; done += kMiB) {
    rig_->Write({span_.memory, span_.offset + done},
                std::string(std::min(span_.size - done, kMiB), kPoison));
  }
}

void GuardedSpan::CheckGuards() const {
  for (const berth_span& guard : guards_) {
    if (rig_->Read(guard).find_first_not_of(kGuard) == std::string::npos) continue;
    Violate("M7", absl::StrCat("the driver wrote ", guard.offset == 0 ? "before" : "past",
                               " the span of ", name_, ", which has ", span_.size, " bytes"));
  }
}

Reply TryLoad(Rig& rig, uint32_t chip, ProgramImage image, berth_program** program) {
  return WithDesc(rig, image, [&](const berth_program_desc* desc) {
    return CALL(rig, load_program, chip, desc, program);
  });
}

Reply TryMeasure(Rig& rig, uint32_t chip, ProgramImage image, berth_program_size* size) {
  return WithDesc(rig, image, [&](const berth_program_desc* desc) {
    return CALL(rig, measure_program, chip, desc, size);
  });
}

berth_program_size Measure(Rig& rig, uint32_t chip, ProgramImage image) {
  auto size = rig.Wrap<berth_program_size>();
  TryMeasure(rig, chip, std::move(image), &size.value).Must();
  return size.value;
}

Reply TryWriteRows(Rig& rig, const berth_span& to, const berth_tensor& tensor, uint64_t first_row,
                   uint64_t row_count) {
  const std::string zeros(row_count * RowBytes(tensor), '\0');
  const auto rows = rig.Wrap<berth_tensor_rows>(
      {.tensor = tensor, .first_row = first_row, .row_count = row_count, .data = zeros.data()});
  return CALL(rig, write_tensor, &to, &rows.value);
}

Reply AskAbout(Rig& rig, uint32_t chip, const Command& command) {
  ProgramImage image = {.commands = {command}};
  return WithDesc(rig, image, [&](const berth_program_desc* desc) {
    return CALL(rig, supports_command, chip, desc->commands[0]);
  });
}

bool Accepts(Rig& rig, const Command& command) {
  if (!rig.inventory().judges_commands)
    return IsOriginal(command) &&
           rig.inventory().Supports(rig.chip(), command.op, KernelType(command));
  const Reply reply = AskAbout(rig, rig.chip(), command);
  reply.MustBe({BERTH_OK, BERTH_UNSUPPORTED}, "for " + Disassemble(command));
  return reply.status == BERTH_OK;
}

bool KeepAccepted(Rig& rig, OpCase& op_case) {
  std::vector<Command>& commands = op_case.commands();
  const bool are_independent = IsGeneralOp(commands[0].op);
  const size_t refused = std::erase_if(commands, [&](const Command& command) {
    if (Accepts(rig, command)) return false;
    rig.CountRefusedCommand();
    // A driver of the first release never meets a later command, not even here.
    if (!rig.inventory().judges_commands && !IsOriginal(command)) return true;
    const ProgramImage image = {.commands = {command}, .regions = op_case.region_sizes()};
    berth_program* program = nullptr;
    if (TryLoad(rig, rig.chip(), image, &program).status == BERTH_UNSUPPORTED) return true;
    Violate("A8",
            "the driver denies a command, and load_program() did not give BERTH_UNSUPPORTED: " +
                Disassemble(command));
  });
  return !commands.empty() && (refused == 0 || are_independent);
}

Loaded::Loaded(Rig& rig, Workload workload, std::vector<uint32_t> chips, uint64_t piece_rows)
    : rig_(rig), workload_(std::move(workload)), chips_(std::move(chips)) {
  for (size_t i = 0; i < chips_.size(); ++i) bindings_.push_back(LoadChip(i, piece_rows));
}

PlanPart Loaded::LoadChip(size_t logical_chip, uint64_t piece_rows) {
  const uint32_t chip = chips_[logical_chip];
  const auto place = [&](uint32_t space, const berth_tensor& tensor, uint64_t copies) {
    uint64_t bytes = 0;
    CALL(rig_, measure_tensor, chip, space, &tensor, &bytes)
        .MustBe({BERTH_OK}, "for " + Describe(tensor));
    return spans_.emplace_back(rig_, chip, bytes * copies, Describe(tensor)).span();
  };
  PlanPart part = {.kv_page_count = workload_.counts_pages_by_id ? 0 : workload_.kv_page_count};
  for (const Workload::Parameter& parameter : workload_.chips[logical_chip].parameters) {
    part.parameters.push_back(place(BERTH_SPACE_PARAMETER, parameter.tensor, 1));
    WriteParameter(rig_, parameter, part.parameters.back(), piece_rows);
  }
  for (const berth_operand& page : workload_.chips[logical_chip].kv) {
    part.kv.push_back(place(page.space, page.tensor, workload_.kv_page_count));
    if (workload_.counts_pages_by_id) part.kv_page_counts.push_back(workload_.kv_page_count);
    spans_.back().Poison();
  }
  uint64_t workspace_bytes = 0;
  for (size_t program = 0; program < workload_.programs.size(); ++program) {
    for (size_t segment = 0; const auto& images : workload_.programs[program].segments) {
      const ProgramImage& image = images[logical_chip];
      workspace_bytes = std::max(workspace_bytes, Measure(rig_, chip, image).workspace_bytes);
      berth_program* loaded = nullptr;
      TryLoad(rig_, chip, image, &loaded).Must();
      programs_[{program, segment++, logical_chip}] =
          rig_.Own("unload_program", rig_.api().unload_program, loaded);
    }
  }
  part.workspace = spans_.emplace_back(rig_, chip, workspace_bytes, "the workspace").span();
  spans_.back().Poison();
  return part;
}

PlanPart Loaded::PartFor(size_t program, size_t segment, size_t logical_chip) const {
  PlanPart part = bindings_[logical_chip];
  part.program = programs_.at({program, segment, logical_chip}).get();
  return part;
}

void Loaded::CheckGuards() const { std::ranges::for_each(spans_, &GuardedSpan::CheckGuards); }

void Loaded::RunAllSteps() {
  std::map<size_t, Slot> slots;
  for (size_t step = 0; step < workload_.steps.size(); ++step) {
    const size_t program = workload_.steps[step].program;
    slots.try_emplace(program, *this, program).first->second.Run(step);
  }
}

}  // namespace berth::conformance
