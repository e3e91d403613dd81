#include "driver_shim/cuda/api.h"

#include <algorithm>
#include <array>

#include "base/status.h"
#include "driver_shim/gpu/device.h"
#include "driver_shim/gpu/system.h"

namespace berth::cuda {
namespace {

// The kernels' machine code needs a driver of the toolkit's major version.
constexpr int kLeastVersion = CUDA_VERSION / 1000 * 1000;

constexpr std::array kFatalErrors = {CUDA_ERROR_ECC_UNCORRECTABLE,
                                     CUDA_ERROR_NVLINK_UNCORRECTABLE,
                                     CUDA_ERROR_CONTAINED,
                                     CUDA_ERROR_ILLEGAL_ADDRESS,
                                     CUDA_ERROR_LAUNCH_TIMEOUT,
                                     CUDA_ERROR_ASSERT,
                                     CUDA_ERROR_HARDWARE_STACK_ERROR,
                                     CUDA_ERROR_ILLEGAL_INSTRUCTION,
                                     CUDA_ERROR_MISALIGNED_ADDRESS,
                                     CUDA_ERROR_INVALID_ADDRESS_SPACE,
                                     CUDA_ERROR_INVALID_PC,
                                     CUDA_ERROR_LAUNCH_FAILED,
                                     CUDA_ERROR_TENSOR_MEMORY_LEAK,
                                     CUDA_ERROR_MPS_CLIENT_TERMINATED,
                                     CUDA_ERROR_EXTERNAL_DEVICE,
                                     CUDA_ERROR_UNKNOWN};

}  // namespace

absl::Status Api::Check(CUresult result, const char* call) const {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  const char* name = nullptr;
  if (GetErrorName(result, &name) != CUDA_SUCCESS) name = "error";
  const std::string message =
      absl::StrCat(call, " gave ", name, " (", static_cast<int>(result), ")");
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return absl::ResourceExhaustedError(message);
  if (std::ranges::count(kFatalErrors, result) == 0) return absl::InternalError(message);
  is_ruined_ = true;
  return gpu::Lost(message);
}

absl::StatusOr<std::shared_ptr<const Api>> Api::Load(const std::string& library) {
  BERTH_ASSIGN_OR_RETURN(gpu::Library driver, gpu::Library::Open(library, "NVIDIA's driver"));
  PFN_cuGetProcAddress_v12000 find = nullptr;
  driver.Find("cuGetProcAddress_v2", find);
  BERTH_RETURN_IF_ERROR(driver.status());
  auto api = std::make_shared<Api>();
  // A call that is missing is no error, and only gives null.
#define BERTH_FIND(name, version)                                                                  \
  if (find("cu" #name, reinterpret_cast<void**>(&api->name), version, CU_GET_PROC_ADDRESS_DEFAULT, \
           nullptr) != CUDA_SUCCESS ||                                                             \
      api->name == nullptr)                                                                        \
    return absl::UnavailableError("NVIDIA's library is a stub, or too old: it lacks cu" #name);
  BERTH_CUDA_CALLS(BERTH_FIND)
#undef BERTH_FIND
  int version = 0;
  absl::Status status = BERTH_CUDA(*api, Init, 0);
  if (status.ok()) status = BERTH_CUDA(*api, DriverGetVersion, &version);
  if (!status.ok()) return absl::UnavailableError(status.message());
  if (version >= kLeastVersion) return api;
  return Error(absl::StatusCode::kUnavailable, "NVIDIA's driver is for CUDA ", version / 1000, ".",
               version % 1000 / 10, ", and Berth needs ", kLeastVersion / 1000,
               ".0. Upgrade it, or use --driver vulkan.");
}

}  // namespace berth::cuda
