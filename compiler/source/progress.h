#ifndef BERTH_COMPILER_SOURCE_PROGRESS_H_
#define BERTH_COMPILER_SOURCE_PROGRESS_H_

#include <cstdint>
#include <functional>
#include <string_view>

namespace berth {

// Hears how many bytes of a long task are done. The last call has done == total.
using Progress = std::function<void(std::string_view task, uint64_t done, uint64_t total)>;

inline void IgnoreProgress(std::string_view /*task*/, uint64_t /*done*/, uint64_t /*total*/) {}

}  // namespace berth

#endif  // BERTH_COMPILER_SOURCE_PROGRESS_H_
