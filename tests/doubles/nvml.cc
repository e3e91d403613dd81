// A double of NVML, for the cards of cards.h. Reading a sensor waits for the control
// "hold_sensors". With BERTH_OLD_NVML it lacks two calls.

#include <nvml.h>
#include <strings.h>

#include <array>

#include "tests/doubles/cards.h"

namespace {

using berth::doubles::CardCount;
using berth::doubles::FileOf;
using berth::doubles::IsOffBus;
using berth::doubles::Peek;

std::array<int, berth::doubles::kMostCards> cards = {0, 1, 2, 3};

int CardOf(nvmlDevice_t device) { return *reinterpret_cast<int*>(device); }

nvmlReturn_t Open(int card, nvmlDevice_t* device) {
  if (IsOffBus(card)) return NVML_ERROR_GPU_IS_LOST;
  berth::doubles::HoldCard(card);
  *device = reinterpret_cast<nvmlDevice_t>(&cards[card]);
  return NVML_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(google-runtime-int, readability-named-parameter): the signatures are NVML's.
nvmlReturn_t nvmlInit_v2() { return NVML_SUCCESS; }

nvmlReturn_t nvmlShutdown() { return NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* deviceCount) {
  *deviceCount = CardCount();
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  return Open(static_cast<int>(index), device);
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char* pciBusId, nvmlDevice_t* device) {
  for (int card = 0; card < CardCount(); ++card) {
    if (strcasecmp(pciBusId, berth::doubles::BusAddressOf(card).c_str()) == 0)
      return Open(card, device);
  }
  return NVML_ERROR_NOT_FOUND;
}

// The search opens each card that it passes.
nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  for (int card = 0; card < CardCount(); ++card) {
    if (Open(card, device) == NVML_SUCCESS && berth::doubles::UuidOf(card) == uuid)
      return NVML_SUCCESS;
  }
  return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned length) {
  (void)std::snprintf(uuid, length, "%s", berth::doubles::UuidOf(CardOf(device)).c_str());
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned* currentMode,
                                  unsigned* pendingMode) {
  *currentMode = *pendingMode = Peek(FileOf("mig", CardOf(device))) ? NVML_DEVICE_MIG_ENABLE : 0;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned* id) {
  *id = Peek(FileOf("mig", CardOf(device))).value_or(0);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  memory->total = berth::doubles::kCardBytes;
  memory->used = static_cast<uint64_t>(Peek(FileOf("used_mib", CardOf(device))).value_or(0)) << 20;
  memory->free = memory->total - memory->used;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t /*sensorType*/,
                                      unsigned* temp) {
  berth::doubles::Hold("sensors");
  if (IsOffBus(CardOf(device))) return NVML_ERROR_GPU_IS_LOST;
  *temp = 41 + CardOf(device);
  return NVML_SUCCESS;
}

#ifndef BERTH_OLD_NVML
nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t /*device*/, nvmlMemoryErrorType_t errorType,
                                         nvmlEccCounterType_t /*counterType*/,
                                         unsigned long long* eccCounts) {
  *eccCounts = errorType == NVML_MEMORY_ERROR_TYPE_CORRECTED ? 3 : 0;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int /*valuesCount*/,
                                      nvmlFieldValue_t* values) {
  values->nvmlReturn = values->fieldId == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION
                           ? NVML_SUCCESS
                           : NVML_ERROR_NOT_SUPPORTED;
  values->value.uiVal = Peek(FileOf("action", CardOf(device))).value_or(0);
  return NVML_SUCCESS;
}
#endif

nvmlReturn_t nvmlDeviceGetSupportedEventTypes(nvmlDevice_t /*device*/,
                                              unsigned long long* eventTypes) {
  *eventTypes = nvmlEventTypeXidCriticalError;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long eventTypes,
                                      nvmlEventSet_t set) {
  *reinterpret_cast<int*>(set) = CardOf(device);
  if (eventTypes == nvmlEventTypeXidCriticalError) return NVML_SUCCESS;
  berth::doubles::Violation("an event type is not supported");
  return NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t* set) {
  *set = reinterpret_cast<nvmlEventSet_t>(new int);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) {
  delete reinterpret_cast<int*>(set);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t* data,
                                 unsigned int /*timeoutms*/) {
  const int card = *reinterpret_cast<int*>(set);
  const std::optional<int> xid = berth::doubles::Take(FileOf("xid", card));
  if (!xid) return NVML_ERROR_TIMEOUT;
  *data = {.eventType = nvmlEventTypeXidCriticalError,
           .eventData = static_cast<unsigned>(*xid),
           .gpuInstanceId = static_cast<unsigned>(Peek(FileOf("instance", card)).value_or(-1))};
  return NVML_SUCCESS;
}
// NOLINTEND(google-runtime-int, readability-named-parameter)
