#include "runtime/control/site.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/byte_size.h"
#include "base/status.h"
#include "base/utf8.h"
#include "runtime/control/changes.h"
#include "runtime/control/placement.h"

namespace berth::control {
namespace {

class SiteFinder {
 public:
  SiteFinder(Survey& survey, const ModelVersion& version, const SiteQuery& query)
      : survey_(survey), node_(survey.node()), version_(version), query_(query) {}

  absl::StatusOr<Site> Find() {
    BERTH_RETURN_IF_ERROR(Describe());
    for (const ModelVersion* other : query_.leaving) {
      for (const Replica& replica : other->replicas) {
        if (!replica.is_abandoned()) Credit(replica.memory(), !query_.leaves_quota_only);
      }
    }
    for (const Site& planned : query_.planned) Debit(planned);
    const Chips siblings = SiblingChips();
    for (const ChipIndex chip : siblings)
      problem_.chips[chip].unavailable = "taken by another of its replicas";
    absl::StatusOr<Chips> chips = PlaceSoonest(ApartFrom(siblings));
    if (!chips.ok() && !siblings.empty()) chips = PlaceSoonest(problem_);
    Site site;
    if (absl::IsResourceExhausted(chips.status()) && !query_.must_be_ready &&
        CreditWhatIsBeingFreed()) {
      chips = Place(node_.topology(), problem_);
      site.must_wait = true;
    }
    BERTH_ASSIGN_OR_RETURN(site.chips, std::move(chips));
    for (const ChipIndex chip : site.chips) {
      if (!version_.measurements.contains(node_.topology()[chip].device)) site.unmeasured = chip;
      site.bytes.push_back(Measure(site.bytes.size(), chip).value());
    }
    return site;
  }

 private:
  absl::StatusOr<Chips> PlaceSoonest(const PlacementProblem& problem) {
    absl::StatusOr<Chips> chips = Place(node_.topology(), WithReadyChipsOnly(problem));
    return chips.ok() || query_.must_be_ready ? chips : Place(node_.topology(), problem);
  }

  // Those of the model's other replicas. A pin goes before them.
  Chips SiblingChips() const {
    const ModelSpec& spec = version_.spec;
    Chips chips;
    if (!spec.has_siblings() || !spec.pinned_chips.empty()) return chips;
    for (const Site& planned : query_.planned)
      chips.insert(chips.end(), planned.chips.begin(), planned.chips.end());
    for (const ModelVersion* other : node_.ReplicasOf(spec.name)) {
      const uint32_t index = other->spec.replica;
      if (index == spec.replica || index < query_.planned.size() ||
          other->role == ModelVersion::Role::kRetiring ||
          (spec.replica == 0 && index >= spec.replicas) ||
          std::ranges::count(query_.leaving, other) > 0)
        continue;
      for (const Replica& replica : other->replicas) {
        if (!replica.is_abandoned())
          chips.insert(chips.end(), replica.chips().begin(), replica.chips().end());
      }
    }
    return chips;
  }

  PlacementProblem ApartFrom(const Chips& siblings) const {
    PlacementProblem apart = problem_;
    for (const ChipIndex sibling : siblings) {
      for (const ChipIndex chip : node_.topology().Domain(sibling))
        apart.chips[chip].unavailable = "in the reset domain of another of its replicas";
    }
    return apart;
  }

  absl::Status Describe() {
    const Topology& topology = node_.topology();
    const ModelSpec& spec = version_.spec;
    const CalbinShape shape = query_.is_helper ? CalbinShape() : version_.shape.value();
    problem_ = {
        .model = std::string(spec.own_name()),
        .chip_count = shape.chip_count,
        .needs_links = shape.needs_links,
        .measure = [this](size_t logical, ChipIndex chip) { return Measure(logical, chip); },
        .describe_holders = [this](auto chip) { return DescribeHolders(chip); },
        .previous = topology.Find(version_.last_chips).value_or(Chips())};
    const VirtualDevice* device = nullptr;
    if (!spec.virtual_device.empty()) {
      BERTH_ASSIGN_OR_RETURN(device, FindVirtualDevice(node_, spec.virtual_device));
      if (const uint64_t quota = device->memory_quota_bytes; quota > 0) {
        const uint64_t used = node_.ledger().QuotaUsed(device->name);
        problem_.quota = {device->name, quota, quota - std::min(quota, used)};
      }
    }
    for (ChipIndex chip = 0; chip < topology.size(); ++chip) {
      size_t neighbours = 0;
      for (const ChipIndex other : topology.Domain(chip))
        neighbours += node_.ledger().EntriesOn(other);
      problem_.chips.push_back(
          {accounts_[chip].FreeFor(spec.virtual_device), neighbours, WhyUnavailable(chip)});
      if (device == nullptr || std::ranges::count(device->chips, topology[chip].id) > 0)
        problem_.allowed.push_back(chip);
    }
    BERTH_ASSIGN_OR_RETURN(
        problem_.pinned,
        topology.Find(query_.is_helper ? std::span(&spec.assist_chip, 1) : spec.own_pins()));
    for (const ChipIndex chip : problem_.pinned) {
      if (std::ranges::count(problem_.allowed, chip) > 0) continue;
      return Invalid("the virtual device ", Quoted(spec.virtual_device), " does not have the chip ",
                     topology[chip].id);
    }
    if (!std::ranges::all_of(problem_.previous, [&](ChipIndex chip) {
          return std::ranges::count(problem_.allowed, chip) > 0;
        }))
      problem_.previous.clear();
    return absl::OkStatus();
  }

  std::string WhyUnavailable(ChipIndex index) const {
    const ChipStatus& chip = node_.chips()[index];
    const ChipFacts& facts = node_.topology()[index];
    const ModelSpec& spec = version_.spec;
    if (facts.is_absent) return "absent";
    if (!node_.IsInService(index)) return "out of service (" + chip.reason + ")";
    if (chip.cordon.drained) return "drained";
    if (!chip.holder.empty() && chip.holder != spec.virtual_device)
      return WhoseItIs(node_.virtual_devices().at(chip.holder));
    if (!query_.is_helper && facts.id == spec.assist_chip) return "its own helper";
    if (node_.IsBanned(spec.digest, index, survey_.now()))
      return "closed to this calbin for now, because its golden has made such chips fail";
    // A cordon keeps new models off. Those that were there may come back after a reset.
    const bool was_there = std::ranges::count(version_.last_chips, facts.id) > 0 ||
                           (!version_.is_new && facts.id == spec.assist_chip);
    return chip.cordon.cordoned && !was_there ? "cordoned" : "";
  }

  // A model waits a little for the chips that it had, and not at all for others.
  PlacementProblem WithReadyChipsOnly(PlacementProblem ready) {
    for (ChipIndex chip = 0; chip < ready.chips.size(); ++chip) {
      const bool is_home = std::ranges::count(ready.previous, chip) > 0;
      if (is_home ? survey_.IsLongTroubled(chip) : !survey_.IsUsable(chip) || survey_.IsBusy(chip))
        ready.chips[chip].unavailable = "busy";
    }
    ready.describe_holders = [](std::optional<ChipIndex>) { return std::string(); };
    return ready;
  }

  absl::StatusOr<uint64_t> Measure(size_t logical, ChipIndex chip) const {
    const auto found = version_.measurements.find(node_.topology()[chip].device);
    if (found == version_.measurements.end()) return 0;
    return query_.is_helper ? found->second.helper : found->second.by_logical_chip[logical];
  }

  void Credit(const Ledger::Entry& entry, bool on_chips) {
    if (std::ranges::count(credited_, &entry) > 0) return;
    credited_.push_back(&entry);
    for (size_t i = 0; on_chips && i < entry.chips.size(); ++i) {
      accounts_[entry.chips[i]].GiveBack(entry.model->virtual_device, entry.bytes[i]);
      Recount(entry.chips[i]);
    }
    if (problem_.quota && entry.counts_against_quota &&
        entry.model->virtual_device == problem_.quota->virtual_device)
      problem_.quota->free_bytes += entry.total_bytes();
  }

  void Debit(const Site& site) {
    const std::string& device = version_.spec.virtual_device;
    for (size_t i = 0; i < site.chips.size(); ++i) {
      Ledger::Account& account = accounts_[site.chips[i]];
      // It may have counted on memory that is still being freed.
      account.Take(device, std::min(site.bytes[i], account.FreeFor(device)));
      Recount(site.chips[i]);
      if (problem_.quota)
        problem_.quota->free_bytes -= std::min(problem_.quota->free_bytes, site.bytes[i]);
    }
  }

  void Recount(ChipIndex chip) {
    problem_.chips[chip].free_bytes = accounts_[chip].FreeFor(version_.spec.virtual_device);
  }

  // Returns whether there was any.
  bool CreditWhatIsBeingFreed() {
    const size_t before = credited_.size();
    for (const auto& [id, other] : node_.versions()) {
      for (const Replica& replica : other.replicas) {
        const bool is_going = replica.is_abandoned() || other.is_being_evicted();
        if ((!is_going && replica.witness_room() == nullptr) || survey_.IsStuck(replica)) continue;
        if (is_going) Credit(replica.memory(), /*on_chips=*/true);
        if (replica.witness_room() != nullptr)
          Credit(replica.witness_room()->entry(), /*on_chips=*/true);
      }
    }
    for (const Ledger::Entry& entry : node_.ledger().entries()) {
      if (entry.is_test) Credit(entry, /*on_chips=*/true);
    }
    return credited_.size() > before;
  }

  std::string DescribeHolders(std::optional<ChipIndex> chip) const {
    constexpr size_t kMostNamed = 8;
    const ModelSpec& spec = version_.spec;
    std::vector<std::string> holders;
    for (const Ledger::Entry& entry : node_.ledger().entries()) {
      const size_t place = std::ranges::find(entry.chips, chip) - entry.chips.begin();
      const bool counts =
          chip ? place < entry.chips.size()
               : entry.counts_against_quota && entry.model->virtual_device == spec.virtual_device;
      if (!counts || std::ranges::count(credited_, &entry) > 0) continue;
      if (holders.size() == kMostNamed)
        return absl::StrJoin(holders, ", ") + ", and there are more";
      const std::string name = spec.owner.empty()                 ? Quoted(entry.model->name)
                               : entry.model->owner == spec.owner ? Quoted(entry.model->own_name())
                                                                  : "another model";
      holders.push_back(name + " holds " +
                        FormatBytes(chip ? entry.bytes[place] : entry.total_bytes()));
    }
    if (chip && accounts_[*chip].FreeFor(spec.virtual_device) < node_.ledger().FreeBytes(*chip) &&
        query_.planned.empty())
      holders.emplace_back("some is reserved for a virtual device");
    return absl::StrJoin(holders, ", ");
  }

  Survey& survey_;
  const NodeState& node_;
  const ModelVersion& version_;
  const SiteQuery& query_;
  std::vector<Ledger::Account> accounts_ = node_.ledger().accounts();
  PlacementProblem problem_;
  std::vector<const Ledger::Entry*> credited_;
};

}  // namespace

absl::StatusOr<Site> FindSite(Survey& survey, const ModelVersion& version, const SiteQuery& query) {
  return SiteFinder(survey, version, query).Find();
}

}  // namespace berth::control
