// Between the API's messages and the runtime's types.

#ifndef BERTH_SERVER_TRANSLATION_H_
#define BERTH_SERVER_TRANSLATION_H_

#include <vector>

#include "absl/status/statusor.h"
#include "proto/berth.pb.h"
#include "runtime/runtime.h"

namespace berth {

LoadRequest FromApi(const v1::LoadModelRequest& request);
VirtualDevice FromApi(const v1::VirtualDevice& device);
absl::StatusOr<Urgency> FromApi(const v1::Urgency& urgency);
absl::StatusOr<GenerateRequest> FromApi(const v1::GenerateRequest& request);
absl::StatusOr<ClassifyRequest> FromApi(const v1::ClassifyRequest& request);
absl::StatusOr<HostTensor> FromApi(const v1::Tensor& tensor);

v1::GenerateResponse ToApi(const AnswerPart& part, const Answer& answer);
v1::ClassifyResponse ToApi(const Classification& classification);
v1::Tensor ToApi(const HostTensor& tensor);
v1::History::Revision ToApi(const ModelSpec& revision);
v1::Model ToApi(const ModelReport& model);
v1::Device ToApi(const DeviceReport& device);
v1::ListDevicesResponse::UnavailableDriver ToApi(const UnavailableDriver& driver);
v1::ChipHealth ToApi(const ChipReport& chip);
v1::VirtualDevice ToApi(const VirtualDevice& device);
v1::Event ToApi(const Event& event);
v1::Job ToApi(const TimelineEntry& entry);
v1::Request ToApi(const RequestHistory& request);

template <typename Item, typename Message>
void AddAll(const std::vector<Item>& items, google::protobuf::RepeatedPtrField<Message>* out) {
  for (const Item& item : items) out->Add(ToApi(item));
}

}  // namespace berth

#endif  // BERTH_SERVER_TRANSLATION_H_
