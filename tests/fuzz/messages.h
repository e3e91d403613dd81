// Changes to a protobuf message that keep it one, so that a fuzzer gets past the parser.

#ifndef BERTH_TESTS_FUZZ_MESSAGES_H_
#define BERTH_TESTS_FUZZ_MESSAGES_H_

#include <array>
#include <cstdint>

#include "google/protobuf/message.h"

namespace berth::fuzz {

struct Change {
  // One of the messages inside `whole`. It chooses a type first, so that the rare ones are changed
  // as often as the others.
  google::protobuf::Message& Choose(google::protobuf::Message& whole) const;

  template <typename Number>
  Number Of(Number old) const {
    const auto wide = static_cast<uint64_t>(int64_t{value});
    const std::array<uint64_t, 4> choices = {wide, wide % 8, wide << manner / 4, 4 * wide};
    return (manner % 4 == 3 ? old : 0) + static_cast<Number>(choices[manner % 4]);
  }

  uint8_t type;
  uint8_t field;
  uint16_t message;
  uint8_t element;
  uint8_t manner;
  int16_t value;
};

// Repeats, moves or removes one of a list of messages.
void ChangeList(google::protobuf::Message& message, const google::protobuf::FieldDescriptor& field,
                const Change& change);

}  // namespace berth::fuzz

#endif  // BERTH_TESTS_FUZZ_MESSAGES_H_
