// The cards that the doubles of CUDA and NVML have in common. These control files steer them:
//
//   cards         how many there are, up to 4 (2)
//   off_bus_N     card N has left the bus
//   xid_N         a number that is reported once, as an Xid of card N
//   action_N      its recovery action
//   used_mib_N    what other programs have of its memory
//   mig_N         it is divided, and this is the instance in use. instance_N names that of the Xid
//   islands       cards reach each other's memory in runs of this many (4)
//   cuda_version  the newest that the system's driver has
//
// The file holders_N lists the processes that have opened the card.

#ifndef BERTH_TESTS_DOUBLES_CARDS_H_
#define BERTH_TESTS_DOUBLES_CARDS_H_

#include <unistd.h>

#include <string>

#include "tests/doubles/controls.h"

namespace berth::doubles {

inline constexpr int kMostCards = 4;
inline constexpr uint64_t kCardBytes = uint64_t{512} << 20;

inline int CardCount() { return Peek("cards").value_or(2); }

inline std::string FileOf(const char* name, int card) {
  return name + ("_" + std::to_string(card));
}

inline bool IsOffBus(int card) {
  return std::filesystem::exists(ControlFile(FileOf("off_bus", card)));
}

inline bool AreLinked(int card, int other) {
  const int island = Peek("islands").value_or(kMostCards);
  return card != other && card / island == other / island;
}

inline void HoldCard(int card) { Record(FileOf("holders", card), std::to_string(getpid())); }

inline std::string BusAddressOf(int card) { return "FFFF:0" + std::to_string(card) + ":00.0"; }

// Each of its bytes is 0xD0 + card.
inline std::string UuidOf(int card) {
  std::string uuid = Peek(FileOf("mig", card)) ? "MIG" : "GPU";
  for (const int bytes : {4, 2, 2, 2, 6}) {
    uuid += "-";
    for (int i = 0; i < bytes; ++i) uuid += "d" + std::to_string(card);
  }
  return uuid;
}

}  // namespace berth::doubles

#endif  // BERTH_TESTS_DOUBLES_CARDS_H_
