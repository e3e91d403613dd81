// How the compiler tells its caller about a compile that is under way.

#ifndef BERTH_COMPILER_SOURCE_PROGRESS_H_
#define BERTH_COMPILER_SOURCE_PROGRESS_H_

#include <cstdint>
#include <functional>
#include <string_view>

namespace berth {

// Hears how many bytes of a long task are done. The last call has done == total.
using Progress = std::function<void(std::string_view task, uint64_t done, uint64_t total)>;

inline void IgnoreProgress(std::string_view /*task*/, uint64_t /*done*/, uint64_t /*total*/) {}

// Hears what a user should know although the work goes on. The message is one printable line.
using WarningHandler = std::function<void(std::string_view message)>;

inline void IgnoreWarning(std::string_view /*message*/) {}

}  // namespace berth

#endif  // BERTH_COMPILER_SOURCE_PROGRESS_H_
