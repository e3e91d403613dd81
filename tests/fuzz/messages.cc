#include "tests/fuzz/messages.h"

#include <map>
#include <string_view>
#include <vector>

namespace berth::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// By type.
using Messages = std::map<std::string_view, std::vector<Message*>>;

void Collect(Message& message, Messages& all) {
  all[message.GetDescriptor()->name()].push_back(&message);
  const auto& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->cpp_type() != FieldDescriptor::CPPTYPE_MESSAGE) continue;
    if (!field->is_repeated()) Collect(*reflection.MutableMessage(&message, field), all);
    for (int i = 0; field->is_repeated() && i < reflection.FieldSize(message, field); ++i)
      Collect(*reflection.MutableRepeatedMessage(&message, field, i), all);
  }
}

}  // namespace

Message& Change::Choose(Message& whole) const {
  Messages all;
  Collect(whole, all);
  const std::vector<Message*>& alike = std::next(all.begin(), type % std::ssize(all))->second;
  return *alike[message % alike.size()];
}

void ChangeList(Message& message, const FieldDescriptor& field, const Change& change) {
  const auto& reflection = *message.GetReflection();
  const int size = reflection.FieldSize(message, &field);
  if (size == 0) return static_cast<void>(reflection.AddMessage(&message, &field));
  if (change.manner % 3 == 0)
    return reflection.AddMessage(&message, &field)
        ->CopyFrom(reflection.GetRepeatedMessage(message, &field, change.element % size));
  reflection.SwapElements(&message, &field, change.element % size, size - 1);
  if (change.manner % 3 == 1) reflection.RemoveLast(&message, &field);
}

}  // namespace berth::fuzz
