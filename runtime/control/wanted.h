// What operators and owners have asked for. All of it is stored in the state folder.

#ifndef BERTH_RUNTIME_CONTROL_WANTED_H_
#define BERTH_RUNTIME_CONTROL_WANTED_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace berth {

// Confines a call to the virtual devices of one owner: no other model exists for it.
// Without one, a call reaches the whole node.
using Scope = std::optional<std::string>;

using Labels = std::map<std::string, std::string>;

// A named set of chips, with a cap on what its models may take of them.
struct VirtualDevice {
  std::string name;
  std::vector<std::string> chips;
  uint64_t memory_quota_bytes = 0;  // Over all of its chips. 0: no cap.
  std::string owner;
  bool exclusive = false;  // Its chips are for its own models alone.
  // Set by whoever created it. The runtime reads only "kind", for errors: "the chip is a KIND's".
  Labels labels;
  // Kept for its models alone, in equal parts on its chips.
  uint64_t reserved_bytes = 0;
  // Its weight in the division of each chip's time.
  uint32_t share = 1;

  // Only in reports.
  uint64_t memory_used_bytes = 0;
  std::vector<std::string> models;
};

// One calbin under one name, with its settings.
struct ModelSpec {
  bool operator==(const ModelSpec&) const = default;

  // The name that its owner uses.
  std::string_view own_name() const { return std::string_view(name).substr(name.rfind('/') + 1); }
  bool IsIn(const Scope& scope) const {
    return !scope || (!virtual_device.empty() && owner == *scope);
  }

  bool has_siblings() const { return replicas > 1 || replica > 0; }
  // Unique among the node's replicas.
  std::string key() const { return KeyOf(name, replica); }
  static std::string KeyOf(const std::string& name, uint32_t replica) {
    return replica == 0 ? name : name + kKeySeparator + std::to_string(replica);
  }
  static constexpr char kKeySeparator = '\n';  // No name has it.

  // Those of `pinned_chips` that are for this replica.
  std::span<const std::string> own_pins() const {
    return std::span(pinned_chips).first(pinned_chips.size() / replicas);
  }
  // Without its revision and its history.
  ModelSpec Settings() const;
  // What a further replica of this first one is to be.
  ModelSpec ForFollower(uint32_t index) const;

  // Unique on the node. It is the bare name if that was free at the load, and else "OWNER/NAME".
  std::string name;
  std::string owner;  // That of its virtual device.
  std::filesystem::path path;
  std::string digest;
  std::vector<std::string> pinned_chips;
  std::string virtual_device;
  uint32_t kv_tokens = 0;
  uint64_t expert_budget_bytes = 0;
  std::string assist_chip;
  bool holds_answers = false;
  uint32_t most_drafts = 0;
  // It is on its chips only from a request on, and until its room is needed.
  bool is_on_demand = false;
  // The first replica is the leader, and only its spec is stored. The others follow it: the planner
  // adds, replaces and removes them. A follower has its own pins, and `replicas` of 1.
  uint32_t replicas = 1;
  uint32_t replica = 0;

  uint32_t revision = 1;  // Rises with each replacement that changes anything.
  int64_t loaded_unix_ms = 0;
  std::vector<ModelSpec> history;  // The earlier revisions, oldest first.
};

inline constexpr uint32_t kMaxReplicas = 64;
inline constexpr uint32_t kMaxDrafts = 255;
inline constexpr size_t kMaxHistory = 10;
inline constexpr uint32_t kMaxShare = 1000;

struct Cordon {
  bool cordoned = false;  // The chip takes no new model.
  bool drained = false;   // Its models leave it too.
};

}  // namespace berth

#endif  // BERTH_RUNTIME_CONTROL_WANTED_H_
