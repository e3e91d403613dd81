#include "server/access/declared_state.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/utf8.h"
#include "calbin/calbin.h"

namespace berth {
namespace {

using Strings = std::vector<std::string>;

std::string Shown(const std::string& text) { return text.empty() ? "none" : Printable(text); }
std::string Shown(const Strings& list) { return Shown(absl::StrJoin(list, ",")); }
std::string Shown(bool flag) { return flag ? "true" : "false"; }
std::string Shown(uint64_t number) { return absl::StrCat(number); }
std::string Shown(uint32_t number) { return absl::StrCat(number); }

template <typename Value>
void Compare(std::string_view key, const Value& old, const Value& wanted, Strings& differences) {
  if (old != wanted)
    differences.push_back(absl::StrCat(key, ": ", Shown(old), " -> ", Shown(wanted)));
}

Strings Differences(const VirtualDevice& old, const VirtualDevice& wanted) {
  Strings found;
  Compare("chips", old.chips, wanted.chips, found);
  Compare("memory_quota_bytes", old.memory_quota_bytes, wanted.memory_quota_bytes, found);
  Compare("reserved_bytes", old.reserved_bytes, wanted.reserved_bytes, found);
  Compare("share", old.share, wanted.share, found);
  Compare("owner", old.owner, wanted.owner, found);
  return found;
}

Strings Differences(const ModelSpec& old, const LoadRequest& wanted, bool is_confined) {
  Strings found;
  Compare("digest", old.digest, wanted.digest, found);
  Compare("path", old.path.native(), wanted.path.native(), found);
  Compare("chips", old.pinned_chips, wanted.chips, found);
  // An owner need not name its only virtual device.
  if (!is_confined || !wanted.virtual_device.empty())
    Compare("virtual_device", old.virtual_device, wanted.virtual_device, found);
  Compare("kv_tokens", old.kv_tokens, wanted.kv_tokens, found);
  Compare("expert_budget_bytes", old.expert_budget_bytes, wanted.expert_budget_bytes, found);
  Compare("assist_chip", old.assist_chip, wanted.assist_chip, found);
  Compare("hold_answers", old.holds_answers, wanted.holds_answers.value_or(false), found);
  Compare("speculate", old.most_drafts, wanted.most_drafts.value_or(0), found);
  Compare("replicas", old.replicas, std::max(wanted.replicas, 1U), found);
  Compare("on_demand", old.is_on_demand, wanted.is_on_demand.value_or(false), found);
  return found;
}

class Comparison {
 public:
  explicit Comparison(const Session& session)
      : session_(session), is_confined_(session.caller().owner.has_value()) {}

  absl::StatusOr<std::vector<DeclaredChange>> Run(DeclaredState wanted) && {
    BERTH_RETURN_IF_ERROR(session_.Need(Role::kAdmin));
    if (!wanted.virtual_devices.empty()) BERTH_RETURN_IF_ERROR(session_.WholeNode().status());
    for (const VirtualDevice& device : wanted.virtual_devices) BERTH_RETURN_IF_ERROR(Add(device));
    for (LoadRequest& model : wanted.models) {
      const std::string subject = "the model " + Quoted(model.name);
      BERTH_RETURN_IF_ERROR(Annotate(Add(std::move(model)), subject));
    }
    if (wanted.prunes) Prune();
    return std::move(changes_);
  }

 private:
  absl::Status Add(const VirtualDevice& device) {
    if (!listed_devices_.insert(device.name).second)
      return Invalid("the virtual device ", Quoted(device.name), " is listed twice");
    const auto old = std::ranges::find(devices_, device.name, &VirtualDevice::name);
    const bool is_new = old == devices_.end();
    const Strings differences = is_new ? Strings() : Differences(*old, device);
    if (!is_new && differences.empty()) return absl::OkStatus();
    changes_.push_back({"virtual_device", device.name, is_new ? "create" : "update", differences,
                        [&session = session_, device, is_new](const Wait&) {
                          return is_new ? session.CreateVirtualDevice(device)
                                        : session.ChangeVirtualDevice(device);
                        }});
    return absl::OkStatus();
  }

  absl::Status Add(LoadRequest model) {
    const absl::StatusOr<ModelReport> old = session_.Model(model.name);
    if (!listed_models_.insert(old.ok() ? old->name : model.name).second)
      return Invalid("it is listed twice");
    const std::string& device = model.virtual_device;
    if (!device.empty() && !listed_devices_.contains(device) &&
        std::ranges::count(devices_, device, &VirtualDevice::name) == 0)
      return Error(absl::StatusCode::kNotFound, "there is no virtual device ", Quoted(device));
    needed_devices_.insert(device);
    model.replace = false;
    BERTH_ASSIGN_OR_RETURN(model, session_.Locate(std::move(model)));
    BERTH_ASSIGN_OR_RETURN(const auto calbin, Calbin::Open(model.path));
    model.digest = calbin->digest();
    model.replace = old.ok();
    model.inherits = false;
    const Strings differences =
        old.ok() ? Differences(old->settings, model, is_confined_) : Strings();
    if (old.ok() && differences.empty()) return absl::OkStatus();
    changes_.push_back(
        {"model", model.name, old.ok() ? "update" : "create", differences,
         [&session = session_, model](const Wait& wait) { return session.Load(model, wait); }});
    return absl::OkStatus();
  }

  // What goes makes room first, but for a virtual device that a model has yet to leave.
  void Prune() {
    std::vector<DeclaredChange> first;
    std::set<std::string> still_used;
    for (const ModelReport& model : session_.Models()) {
      const auto device = std::ranges::find(devices_, model.virtual_device, &VirtualDevice::name);
      if (listed_models_.contains(model.name)) {
        still_used.insert(model.virtual_device);
      } else if (is_confined_ || device == devices_.end() || !device->exclusive) {
        first.push_back({"model",
                         model.name,
                         "delete",
                         {},
                         [&session = session_, name = model.name](const Wait& wait) {
                           return session.Unload(name, wait);
                         }});
      }
    }
    for (const VirtualDevice& device : devices_) {
      if (is_confined_ || device.exclusive || listed_devices_.contains(device.name) ||
          needed_devices_.contains(device.name))
        continue;
      (still_used.contains(device.name) ? changes_ : first)
          .push_back({"virtual_device",
                      device.name,
                      "delete",
                      {},
                      [&session = session_, name = device.name](const Wait&) {
                        return session.DeleteVirtualDevice(name);
                      }});
    }
    changes_.insert(changes_.begin(), first.begin(), first.end());
  }

  const Session& session_;
  const bool is_confined_;
  const std::vector<VirtualDevice> devices_ = session_.VirtualDevices();
  std::set<std::string> listed_devices_;
  std::set<std::string> needed_devices_;
  std::set<std::string> listed_models_;
  std::vector<DeclaredChange> changes_;
};

}  // namespace

absl::StatusOr<std::vector<DeclaredChange>> ChangesFor(const Session& session,
                                                       DeclaredState wanted) {
  return Comparison(session).Run(std::move(wanted));
}

absl::Status MakeChanges(std::span<const DeclaredChange> changes, const Wait& wait) {
  for (size_t done = 0; const DeclaredChange& change : changes) {
    BERTH_RETURN_IF_ERROR(Annotate(
        change.make(wait), absl::StrCat("the change of ", Quoted(change.name), " failed, after ",
                                        done, " of ", changes.size(), " had been made")));
    ++done;
  }
  return absl::OkStatus();
}

}  // namespace berth
