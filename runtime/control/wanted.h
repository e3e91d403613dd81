// What operators and owners have asked for. All of it is stored in the state folder.

#ifndef BERTH_RUNTIME_CONTROL_WANTED_H_
#define BERTH_RUNTIME_CONTROL_WANTED_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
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
};

struct Cordon {
  bool cordoned = false;  // The chip takes no new model.
  bool drained = false;   // Its models leave it too.
};

}  // namespace berth

#endif  // BERTH_RUNTIME_CONTROL_WANTED_H_
