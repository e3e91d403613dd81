// The id by which a request is followed through logs, events and the timeline.

#ifndef BERTH_RUNTIME_REQUEST_ID_H_
#define BERTH_RUNTIME_REQUEST_ID_H_

#include <string>
#include <string_view>

namespace berth {

// Whether it has 1 to 128 ASCII characters, of which none is a space or a control character.
bool IsRequestId(std::string_view id);

// `given` if it passes IsRequestId(), and else 16 random hexadecimal digits.
std::string RequestIdFrom(std::string_view given);

}  // namespace berth

#endif  // BERTH_RUNTIME_REQUEST_ID_H_
