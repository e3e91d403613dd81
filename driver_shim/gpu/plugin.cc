// The table of calls, which finds each call's chip.

#include "driver_shim/gpu/plugin.h"

#include "absl/strings/numbers.h"
#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "base/version.h"
#include "driver_shim/gpu/binding.h"
#include "driver_shim/gpu/chip.h"
#include "driver_shim/gpu/copy_rate.h"
#include "driver_shim/thunk.h"
#include "kernels/gpu/layout.h"
#include "kernels/tensor.h"

namespace berth::gpu {
namespace {

// Each public method is the call of that name in berth_driver.h. A device has one chip.
class Plugin {
 public:
  absl::Status Open(const berth_open_args& args) {
    Settings settings(args);
    BERTH_ASSIGN_OR_RETURN(const uint64_t most,
                           Annotate(ParseBytes(settings.Text("memory", "0")), "memory"));
    enum : size_t { kAuto, kFast, kPortable };
    const size_t kernels = settings.Choice("kernels", {"auto", "fast", "portable"});
    const std::string submission = settings.Text("submission_gflop", "");
    double gflop = 0;
    if (!submission.empty() && !(absl::SimpleAtod(submission, &gflop) && gflop > 0))
      return Invalid("submission_gflop must be a number above 0");
    BERTH_ASSIGN_OR_RETURN(Adapters adapters, kBackend.find(settings));
    std::ranges::stable_sort(adapters, {}, [](const auto& adapter) {
      return GetText(adapter->info.bus_address) + GetText(adapter->info.hardware_id);
    });
    const Chip::Report report = [call = args.on_completion,
                                 context = args.context](const berth_completion& completion) {
      call(context, &completion);
    };
    for (std::unique_ptr<Adapter>& adapter : adapters) {
      using enum Adapter::FastKernels;
      if (kernels == kFast && adapter->fast_kernels == kAbsent)
        return Invalid("kernels=fast: ", GetText(adapter->info.model), " has no fast kernels");
      if (kernels != kAuto) adapter->fast_kernels = kernels == kFast ? kNative : kAbsent;
      if (gflop > 0) adapter->most_submission_operations = gflop * 1e9;
      if (most > 0) adapter->memory_bytes = std::min(adapter->memory_bytes, most);
      adapter->memory_bytes -= adapter->memory_bytes % kAlignment;
      adapter->max_allocation_bytes -= adapter->max_allocation_bytes % kAlignment;
      chips_.push_back(std::make_unique<Chip>(chips_.size(), std::move(adapter), report));
    }
    return absl::OkStatus();
  }

  absl::Status GetDriverInfo(berth_driver_info* info) const {
    const auto count = static_cast<uint32_t>(chips_.size());
    berth_driver_info result = {.device_count = count, .chip_count = count, .deterministic = 1};
    SetText(result.name, kBackend.name);
    SetText(result.version, kVersion);
    CopyOut(result, info);
    return absl::OkStatus();
  }

  absl::Status GetDeviceInfo(uint32_t index, berth_device_info* info) const {
    BERTH_ASSIGN_OR_RETURN(const Chip* chip, Find(index));
    CopyOut(chip->adapter().info, info);
    return absl::OkStatus();
  }

  absl::Status GetChipInfo(uint32_t index, berth_chip_info* info) const {
    BERTH_ASSIGN_OR_RETURN(const Chip* chip, Find(index));
    const auto own = static_cast<int32_t>(index);
    CopyOut({.device = index,
             .max_jobs_in_flight = 2,
             .memory_bytes = chip->adapter().memory_bytes,
             .alignment = kAlignment,
             .link_group = chip->adapter().link_group,
             .reset_groups = {own, BERTH_NO_GROUP, own, BERTH_NO_GROUP},
             .max_allocation_bytes = chip->adapter().max_allocation_bytes},
            info);
    return absl::OkStatus();
  }

  absl::Status SupportsCommand(uint32_t index, const berth_command* sent) const {
    BERTH_ASSIGN_OR_RETURN(const Chip* chip, Find(index));
    const Command command = FromAbi(*sent);
    BERTH_RETURN_IF_ERROR(CheckKnown(command));
    return MeasureScratch(command, chip->adapter().tuning).status();
  }

  absl::Status Allocate(uint32_t index, uint64_t size, berth_memory** memory) const {
    BERTH_ASSIGN_OR_RETURN(Chip * chip, Find(index));
    BERTH_ASSIGN_OR_RETURN(*memory, chip->Allocate(size));
    return absl::OkStatus();
  }

  absl::Status Write(const berth_span* to, const void* data) const {
    BERTH_ASSIGN_OR_RETURN(Chip * chip, OwnerOf(to->memory));
    return chip->Write(*to, 0, {static_cast<const std::byte*>(data), to->size});
  }

  absl::Status Read(const berth_span* from, void* data) const {
    BERTH_ASSIGN_OR_RETURN(Chip * chip, OwnerOf(from->memory));
    return chip->Read(*from, static_cast<std::byte*>(data));
  }

  absl::Status WriteTensor(const berth_span* to, const berth_tensor_rows* rows) const {
    BERTH_ASSIGN_OR_RETURN(Chip * chip, OwnerOf(to->memory));
    BERTH_ASSIGN_OR_RETURN(const uint64_t size,
                           gpu::MeasureTensor(BERTH_SPACE_PARAMETER, rows->tensor));
    if (size > to->size || !FitsWithin(rows->first_row, rows->row_count, RowCount(rows->tensor)))
      return Invalid("the rows of ", Describe(rows->tensor), " do not fit their span");
    return chip->WriteRows(
        *to, rows->tensor, rows->first_row,
        {static_cast<const std::byte*>(rows->data), rows->row_count * RowBytes(rows->tensor)});
  }

  absl::Status GetMemoryStatistics(uint32_t index, berth_memory_statistics* statistics) const {
    BERTH_ASSIGN_OR_RETURN(Chip * chip, Find(index));
    CopyOut(chip->Statistics(), statistics);
    return absl::OkStatus();
  }

  absl::Status RegisterHostMemory(uint32_t index, const berth_host_range* range,
                                  berth_host_memory** memory) const {
    BERTH_ASSIGN_OR_RETURN(Chip * chip, Find(index));
    BERTH_ASSIGN_OR_RETURN(*memory,
                           chip->Register({static_cast<std::byte*>(range->address), range->size}));
    return absl::OkStatus();
  }

  absl::Status MeasureTensor(uint32_t index, uint32_t space, const berth_tensor* tensor,
                             uint64_t* bytes) const {
    BERTH_RETURN_IF_ERROR(Find(index).status());
    BERTH_ASSIGN_OR_RETURN(*bytes, gpu::MeasureTensor(space, *tensor));
    return absl::OkStatus();
  }

  absl::Status MeasureProgram(uint32_t index, const berth_program_desc* desc,
                              berth_program_size* size) const {
    BERTH_ASSIGN_OR_RETURN(const Chip* chip, Find(index));
    BERTH_ASSIGN_OR_RETURN(const uint64_t bytes,
                           MeasureWorkspace(ProgramImage::From(*desc), chip->adapter().tuning));
    CopyOut({.workspace_bytes = bytes}, size);
    return absl::OkStatus();
  }

  absl::Status LoadProgram(uint32_t index, const berth_program_desc* desc,
                           berth_program** program) const {
    BERTH_ASSIGN_OR_RETURN(Chip * chip, Find(index));
    BERTH_ASSIGN_OR_RETURN(*program, chip->LoadProgram(ProgramImage::From(*desc)));
    return absl::OkStatus();
  }

  absl::Status CreatePlan(const berth_plan_desc* desc, berth_plan** plan) const {
    std::vector<PlanPart> parts;
    for (const berth_plan_part* part : std::span(desc->parts, desc->part_count))
      parts.push_back(PlanPart::From(*part));
    BERTH_ASSIGN_OR_RETURN(*plan, Chip::CreatePlan(parts));
    return absl::OkStatus();
  }

  absl::Status Submit(const berth_job* job) const {
    BERTH_RETURN_IF_ERROR(OwnerOf(job->plan).status());
    return Chip::Submit(job->id, *job->plan);
  }

  absl::Status QueryHealth(uint32_t index, berth_chip_health* health) const {
    BERTH_ASSIGN_OR_RETURN(Chip * chip, Find(index));
    CopyOut(chip->Health(), health);
    return absl::OkStatus();
  }

  absl::Status Reset(uint32_t index, uint32_t level) const {
    BERTH_ASSIGN_OR_RETURN(Chip * chip, Find(index));
    return chip->Reset(level);
  }

  absl::Status Inject(uint32_t index, const char* kind, uint32_t after_jobs) const {
    using enum Fault;
    BERTH_ASSIGN_OR_RETURN(Chip * chip, Find(index));
    BERTH_ASSIGN_OR_RETURN(
        const Fault fault,
        ParseFault(kind,
                   /*lacks=*/{kCorruptOnce, kSlowCompletion, kLateCompletion, kDuplicateCompletion,
                              kResetFailure, kSilentCorruption, kResetHang, kSlowLoad}));
    return chip->Inject(fault, after_jobs);
  }

  absl::Status MeasureCopy(uint32_t index, uint64_t bytes, double* rate) const {
    BERTH_ASSIGN_OR_RETURN(Chip * chip, Find(index));
    const Adapter& adapter = chip->adapter();
    bytes = std::min(bytes, adapter.memory_bytes / 4);
    if (adapter.max_allocation_bytes > 0) bytes = std::min(bytes, adapter.max_allocation_bytes);
    BERTH_ASSIGN_OR_RETURN(*rate, chip->TimeCopy(RoundUp(bytes, kAlignment)));
    return absl::OkStatus();
  }

  bool Supports(uint32_t index, uint32_t op, uint32_t type) const {
    return index < chips_.size() && HasKernel(op, chips_[index]->adapter().tuning) &&
           !HasQuantizedKv(op, type) && std::ranges::count(KernelTypesOf(op), type) > 0;
  }

 private:
  absl::StatusOr<Chip*> Find(uint32_t index) const {
    if (index >= chips_.size()) return Invalid("there is no chip ", index);
    return chips_[index].get();
  }

  static absl::StatusOr<Chip*> OwnerOf(const Object* object) {
    if (object == nullptr) return Invalid("an object is null");
    return object->chip;
  }

  std::vector<std::unique_ptr<Chip>> chips_;
};

template <typename T>
void Release(berth_driver* /*driver*/, T* object) {
  if (object != nullptr) object->chip->Release(object);
}

berth_status Open(const berth_open_args* args, berth_driver** driver, berth_error* error) {
  return CatchExceptions(error, [&] {
    if (args == nullptr || driver == nullptr || !BERTH_HAS_MEMBER(berth_open_args, args, context) ||
        args->on_completion == nullptr)
      return Invalid("open() needs its arguments");
    auto plugin = std::make_unique<Plugin>();
    absl::Status status = plugin->Open(*args);
    if (status.ok()) *driver = reinterpret_cast<berth_driver*>(plugin.release());
    return status;
  });
}

const void* GetExtension(berth_driver* driver, const char* name) {
  static constexpr CopyRateExtension kCopyRate = {sizeof(kCopyRate), kThunk<&Plugin::MeasureCopy>};
  if (name != nullptr && std::string_view(name) == CopyRateExtension::kName) return &kCopyRate;
  return FaultsExtension<&Plugin::Inject>(driver, name);
}

}  // namespace

const berth_driver_api* PluginApi() {
  static constexpr berth_driver_api kApi = {
      .struct_size = sizeof(berth_driver_api),
      .abi_major = BERTH_ABI_MAJOR,
      .open = Open,
      .close = [](berth_driver* driver) { delete &DriverAs<Plugin>(driver); },
      .get_driver_info = kThunk<&Plugin::GetDriverInfo>,
      .get_device_info = kThunk<&Plugin::GetDeviceInfo>,
      .get_chip_info = kThunk<&Plugin::GetChipInfo>,
      .supports =
          [](berth_driver* driver, uint32_t chip, uint32_t op, uint32_t type) {
            return DriverAs<Plugin>(driver).Supports(chip, op, type) ? 1 : 0;
          },
      .allocate = kThunk<&Plugin::Allocate>,
      .free = Release<berth_memory>,
      .write = kThunk<&Plugin::Write>,
      .read = kThunk<&Plugin::Read>,
      .write_tensor = kThunk<&Plugin::WriteTensor>,
      .get_memory_statistics = kThunk<&Plugin::GetMemoryStatistics>,
      .register_host_memory = kThunk<&Plugin::RegisterHostMemory>,
      .unregister_host_memory = Release<berth_host_memory>,
      .measure_tensor = kThunk<&Plugin::MeasureTensor>,
      .measure_program = kThunk<&Plugin::MeasureProgram>,
      .load_program = kThunk<&Plugin::LoadProgram>,
      .unload_program = Release<berth_program>,
      .create_plan = kThunk<&Plugin::CreatePlan>,
      .destroy_plan =
          [](berth_driver*, berth_plan* plan) {
            if (plan != nullptr) Chip::DestroyPlan(*plan);
          },
      .submit = kThunk<&Plugin::Submit>,
      .query_health = kThunk<&Plugin::QueryHealth>,
      .reset = kThunk<&Plugin::Reset>,
      .get_extension = GetExtension,
      .supports_command = kThunk<&Plugin::SupportsCommand>,
  };
  return &kApi;
}

}  // namespace berth::gpu
