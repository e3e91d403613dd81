#include "driver_shim/abi.h"

#include <array>
#include <bit>
#include <utility>

#include "base/status.h"
#include "base/utf8.h"

namespace berth {
namespace {

constexpr uint32_t kMaxChipsPerDriver = 4096;

using Code = absl::StatusCode;

// By berth_status.
constexpr std::array kCodes = {
    Code::kOk,          Code::kInvalidArgument,    Code::kUnimplemented, Code::kResourceExhausted,
    Code::kUnavailable, Code::kFailedPrecondition, Code::kUnknown,       Code::kAborted,
    Code::kInternal};

template <typename T>
uint32_t Count(const std::vector<T>& items) {
  return static_cast<uint32_t>(items.size());
}

const berth_profile_extension* FindProfile(const berth_driver_api& api, berth_driver* driver,
                                           berth_error* error) {
  const void* found = FindExtension(api, driver, BERTH_PROFILE_EXTENSION);
  if (found == nullptr) SetText(error->message, "this driver cannot time the commands of a job");
  return static_cast<const berth_profile_extension*>(found);
}

}  // namespace

const void* FindExtension(const berth_driver_api& api, berth_driver* driver, const char* name) {
  const bool has_extensions =
      BERTH_HAS_MEMBER(berth_driver_api, &api, get_extension) && api.get_extension != nullptr;
  return has_extensions ? api.get_extension(driver, name) : nullptr;
}

absl::Status FromAbi(berth_status status, std::string_view message) {
  if (status == BERTH_OK) return absl::OkStatus();
  return {status < kCodes.size() ? kCodes[status] : Code::kInternal,
          message.empty() ? "the driver gave no reason" : Printable(message)};
}

berth_status ToAbi(const absl::Status& status) {
  return std::min<berth_status>(std::ranges::find(kCodes, status.code()) - kCodes.begin(),
                                BERTH_INTERNAL);
}

berth_status ToAbi(const absl::Status& status, berth_error* error) {
  SetText(error->message, status.message());
  return ToAbi(status);
}

void SetText(std::span<char> array, std::string_view text) {
  array[text.copy(array.data(), array.size() - 1)] = '\0';
}

std::string GetText(std::span<const char> array) {
  return Printable({array.data(), strnlen(array.data(), array.size())});
}

ProgramImage ProgramImage::From(const berth_program_desc& desc) {
  const auto* binary = static_cast<const char*>(desc.native_binary);
  ProgramImage image = {.name = desc.name != nullptr ? desc.name : "",
                        .native_binary = {binary, binary + desc.native_binary_size},
                        .regions = {desc.workspace_bytes, desc.input_bytes, desc.output_bytes}};
  for (const berth_command* command : std::span(desc.commands, desc.command_count))
    image.commands.push_back(FromAbi(*command));
  return image;
}

SentCommand::SentCommand(const Command& command) : abridged_(Abridged(command)) {
  for (const std::vector<int64_t>& list : abridged_.lists)
    lists_.push_back({list.data(), list.size()});
  view_ = Sized<berth_command>(
      {.op = command.op,
       .operand_count = Count(abridged_.operands),
       .operands = abridged_.operands.data(),
       .attribute_count = Count(abridged_.attributes),
       .attributes = abridged_.attributes.data(),
       .result_mask = berth_find_op(command.op) != nullptr ? ResultMask(command.op) : 0,
       .list_count = Count(lists_),
       .lists = lists_.data()});
}

Command FromAbi(const berth_command& command) {
  const berth_command sent = CopyIn(command);
  Command result = {sent.op,
                    {sent.operands, sent.operands + sent.operand_count},
                    {sent.attributes, sent.attributes + sent.attribute_count}};
  for (const berth_list& list : std::span(sent.lists, sent.list_count))
    result.lists.emplace_back(list.values, list.values + list.count);
  return Completed(std::move(result));
}

absl::Status CheckKnown(Command command) {
  // Far enough apart that no two tensors overlap.
  constexpr uint64_t kSpacing = uint64_t{1} << 40;
  uint64_t end = 0;
  for (berth_operand& operand : command.operands)
    operand.location = std::exchange(end, end + kSpacing);
  const absl::Status status = CheckCommand(command, {end, end, end});
  return status.ok() ? status : absl::UnimplementedError(status.message());
}

PlanPart PlanPart::From(const berth_plan_part& part) {
  const uint32_t* counts = CopyIn(part).kv_page_counts;
  return {.program = part.program,
          .parameters = {part.parameters, part.parameters + part.parameter_count},
          .kv = {part.kv, part.kv + part.kv_count},
          .kv_page_count = part.kv_page_count,
          .workspace = part.workspace,
          .input = part.input,
          .output = part.output,
          .uploads = {part.uploads, part.uploads + part.upload_count},
          .downloads = {part.downloads, part.downloads + part.download_count},
          .kv_page_counts = {counts, counts != nullptr ? counts + part.kv_count : nullptr}};
}

berth_plan_part PlanPart::View() const {
  return Sized<berth_plan_part>(
      {.program = program,
       .parameters = parameters.data(),
       .parameter_count = Count(parameters),
       .kv = kv.data(),
       .kv_count = Count(kv),
       .kv_page_count = kv_page_count,
       .workspace = workspace,
       .input = input,
       .output = output,
       .uploads = uploads.data(),
       .upload_count = Count(uploads),
       .downloads = downloads.data(),
       .download_count = Count(downloads),
       .kv_page_counts = kv_page_counts.empty() ? nullptr : kv_page_counts.data()});
}

berth_status CreatePlan(const berth_driver_api& api, berth_driver* driver,
                        std::span<const PlanPart> parts, berth_plan** plan, berth_error* error) {
  std::vector<berth_plan_part> views(parts.size());
  std::vector<const berth_plan_part*> pointers;
  for (const PlanPart& part : parts) pointers.push_back(&(views[pointers.size()] = part.View()));
  const auto desc =
      Sized<berth_plan_desc>({.parts = pointers.data(), .part_count = Count(pointers)});
  return api.create_plan(driver, &desc, plan, error);
}

berth_status InjectFault(const berth_driver_api& api, berth_driver* driver, uint32_t chip,
                         const std::string& kind, uint32_t after_jobs, berth_error* error) {
  const auto* faults = static_cast<const berth_faults_extension*>(
      FindExtension(api, driver, BERTH_FAULTS_EXTENSION));
  if (faults == nullptr) return ToAbi(Unimplemented("this driver cannot inject faults"), error);
  return faults->inject(driver, chip, kind.c_str(), after_jobs, error);
}

berth_status SetTiming(const berth_driver_api& api, berth_driver* driver, berth_plan* plan,
                       bool is_on, berth_error* error) {
  const berth_profile_extension* profile = FindProfile(api, driver, error);
  return profile != nullptr ? profile->set_timing(driver, plan, is_on ? 1 : 0, error)
                            : BERTH_UNSUPPORTED;
}

berth_status GetCommandTimes(const berth_driver_api& api, berth_driver* driver, berth_plan* plan,
                             uint32_t part, std::span<uint64_t> nanoseconds, berth_error* error) {
  const berth_profile_extension* profile = FindProfile(api, driver, error);
  if (profile == nullptr) return BERTH_UNSUPPORTED;
  return profile->get_command_times(driver, plan, part, static_cast<uint32_t>(nanoseconds.size()),
                                    nanoseconds.data(), error);
}

absl::StatusOr<Inventory> Inventory::Take(const berth_driver_api& api, berth_driver* driver) {
  berth_error error = {};
  const auto check = [&](berth_status status) { return FromAbi(status, GetText(error.message)); };
  Inventory result = {.info = Sized<berth_driver_info>()};
  const berth_driver_info& info = result.info;
  BERTH_RETURN_IF_ERROR(check(api.get_driver_info(driver, &result.info, &error)));
  if (info.chip_count > kMaxChipsPerDriver || info.device_count > info.chip_count) {
    return Invalid("it lists ", info.device_count, " devices and ", info.chip_count, " chips");
  }
  for (uint32_t i = 0; i < info.device_count; ++i) {
    berth_device_info& device = result.devices.emplace_back(Sized<berth_device_info>());
    BERTH_RETURN_IF_ERROR(check(api.get_device_info(driver, i, &device, &error)));
  }
  for (uint32_t i = 0; i < info.chip_count; ++i) {
    berth_chip_info& chip = result.chips.emplace_back(Sized<berth_chip_info>());
    BERTH_RETURN_IF_ERROR(check(api.get_chip_info(driver, i, &chip, &error)));
    if (chip.device >= info.device_count || !std::has_single_bit(chip.alignment) ||
        chip.alignment > 256) {
      return Invalid("it gives chip ", i, " an invalid device or alignment");
    }
    for (uint32_t op = 1; op <= BERTH_LAST_ORIGINAL_OP; ++op) {
      for (const uint32_t type : KernelTypesOf(op)) {
        if (!HasQuantizedKv(op, type) && api.supports(driver, i, op, type) != 0)
          result.kernels.push_back({i, op, type});
      }
    }
  }
  result.judges_commands = BERTH_HAS_MEMBER(berth_driver_api, &api, supports_command) &&
                           api.supports_command != nullptr &&
                           FindExtension(api, driver, kOriginalOpsExtension) == nullptr;
  return result;
}

bool Inventory::Supports(uint32_t chip, uint32_t op, uint32_t type) const {
  return std::ranges::binary_search(kernels, std::array{chip, op, type});
}

absl::Status AskSupport(const berth_driver_api& api, berth_driver* driver,
                        const Inventory& inventory, uint32_t chip, const Command& command) {
  if (inventory.judges_commands) {
    berth_error error;
    error.message[0] = '\0';
    const berth_status status =
        api.supports_command(driver, chip, SentCommand(command).get(), &error);
    if (status == BERTH_UNSUPPORTED) return absl::UnimplementedError(GetText(error.message));
    return status == BERTH_OK ? absl::OkStatus() : FromAbi(status, GetText(error.message));
  }
  if (!IsOriginal(command))
    return Unimplemented("a driver without supports_command() has only the first release's ops");
  return inventory.Supports(chip, command.op, KernelType(command)) ? absl::OkStatus()
                                                                   : absl::UnimplementedError("");
}

}  // namespace berth
