#ifndef BERTH_RUNTIME_KEPT_CALBINS_H_
#define BERTH_RUNTIME_KEPT_CALBINS_H_

#include <cstdint>
#include <filesystem>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "calbin/calbin.h"

namespace berth {

// Copies of calbins that have been replaced, by digest, so that a rollback works whatever has
// become of their files. Without a folder it keeps none. Not thread-safe, but for PathOf().
class KeptCalbins {
 public:
  using Digests = std::set<std::string>;

  KeptCalbins(std::filesystem::path folder, uint64_t budget_bytes)
      : folder_(std::move(folder)), budget_(budget_bytes) {}

  // Empty without a folder.
  std::filesystem::path PathOf(const std::string& digest) const;

  // Makes room by deleting the oldest copies, but none of those `in_use`.
  absl::Status Keep(const Calbin& calbin, const Digests& in_use) const;
  void DeleteAllBut(const Digests& wanted) const;

 private:
  std::filesystem::path folder_;
  uint64_t budget_;
};

}  // namespace berth

#endif  // BERTH_RUNTIME_KEPT_CALBINS_H_
