#include "simulator/cost_model.h"

#include <algorithm>
#include <array>

#include "base/json.h"
#include "base/status.h"
#include "kernels/tensor.h"
#include "kernels/work.h"

namespace berth::sim {
namespace {

struct Key {
  std::string_view name;
  double Profile::* member;
  double least;
};
// The bounds keep every modelled time within what a clock can hold.
constexpr double kMost = 1e6;
constexpr std::array<Key, 8> kKeys = {
    {{"memory_gib", &Profile::memory_gib, 1e-6},
     {"tops", &Profile::tops, 1e-6},
     {"memory_gb_per_s", &Profile::memory_gb_per_s, 1e-6},
     {"command_overhead_us", &Profile::command_overhead_us, 0},
     {"host_link_gb_per_s", &Profile::host_link_gb_per_s, 1e-6},
     {"host_link_latency_us", &Profile::host_link_latency_us, 0},
     {"chip_link_gb_per_s", &Profile::chip_link_gb_per_s, 1e-6},
     {"chip_link_latency_us", &Profile::chip_link_latency_us, 0}}};

double Real(uint64_t count) { return static_cast<double>(count); }

}  // namespace

absl::StatusOr<Profile> Profile::Read(const std::filesystem::path& path) {
  BERTH_ASSIGN_OR_RETURN(const Json file, Json::Read(path));
  Profile profile = {.name = file["name"].String(path.stem().native())};
  for (const Json& member : file.Members()) {
    const auto* key = std::ranges::find(kKeys, member.name(), &Key::name);
    if (key == kKeys.end()) {
      if (member.name() != "name") member.Reject("and a profile has no such key");
      continue;
    }
    const double value = profile.*key->member = member.Number();
    if (value < key->least || value > kMost)
      member.Reject(absl::StrCat("and must be from ", key->least, " to ", kMost));
  }
  BERTH_RETURN_IF_ERROR(file.status());
  return profile;
}

Seconds Profile::TransferTime(uint64_t bytes) const {
  return Seconds(bytes > 0 ? host_link_latency_us * 1e-6 + Real(bytes) / (host_link_gb_per_s * 1e9)
                           : 0);
}

Seconds Profile::WriteTime(uint64_t bytes) const {
  return Seconds(Real(bytes) / (host_link_gb_per_s * 1e9));
}

Seconds Profile::LinkTime(uint64_t bytes) const {
  return Seconds(bytes > 0 ? chip_link_latency_us * 1e-6 + Real(bytes) / (chip_link_gb_per_s * 1e9)
                           : 0);
}

Seconds Profile::ComputeTime(const Command& command, const Regions& regions,
                             const PageCounts& kv_page_counts) const {
  const Work work = WorkOf(command, regions, kv_page_counts);
  return Seconds(command_overhead_us * 1e-6 +
                 std::max(work.operations / (tops * 1e12), work.bytes / (memory_gb_per_s * 1e9)));
}

uint64_t LinkBytes(const Command& collective, const Regions& regions, size_t chips) {
  if (collective.op == BERTH_OP_ALL_TO_ALL)
    return (chips - 1) * TensorBytes(collective.tensor(1)) / collective.dimension(1, 0);
  return (chips - 1) * regions.LiveRows(collective) * RowBytes(collective.tensor(1));
}

}  // namespace berth::sim
