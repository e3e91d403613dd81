// A double of NVML. A number in the control file "xid" is reported as an Xid.

#include <nvml.h>

#include "tests/doubles/controls.h"

// NOLINTBEGIN(google-runtime-int, readability-named-parameter): the signatures are NVML's.
nvmlReturn_t nvmlInit_v2() { return NVML_SUCCESS; }

nvmlReturn_t nvmlShutdown() { return NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char* pciBusId, nvmlDevice_t* /*device*/) {
  return std::string_view(pciBusId) == "FFFF:00:00.0" ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t /*device*/, nvmlTemperature_t* temperature) {
  temperature->temperature = 41;
  return temperature->version == nvmlTemperature_v1 ? NVML_SUCCESS
                                                    : NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t /*device*/, nvmlMemoryErrorType_t errorType,
                                         nvmlEccCounterType_t /*counterType*/,
                                         unsigned long long* eccCounts) {
  *eccCounts = errorType == NVML_MEMORY_ERROR_TYPE_CORRECTED ? 3 : 0;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetSupportedEventTypes(nvmlDevice_t /*device*/,
                                              unsigned long long* eventTypes) {
  *eventTypes = nvmlEventTypeXidCriticalError;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t /*device*/, unsigned long long eventTypes,
                                      nvmlEventSet_t /*set*/) {
  if (eventTypes == nvmlEventTypeXidCriticalError) return NVML_SUCCESS;
  berth::doubles::Violation("an event type is not supported");
  return NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t* set) {
  *set = reinterpret_cast<nvmlEventSet_t>(new char);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) {
  delete reinterpret_cast<char*>(set);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t /*set*/, nvmlEventData_t* data,
                                 unsigned int /*timeoutms*/) {
  const std::optional<int> xid = berth::doubles::Take("xid");
  if (!xid) return NVML_ERROR_TIMEOUT;
  *data = {.eventType = nvmlEventTypeXidCriticalError, .eventData = static_cast<unsigned>(*xid)};
  return NVML_SUCCESS;
}
// NOLINTEND(google-runtime-int, readability-named-parameter)
