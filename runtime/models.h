#ifndef BERTH_RUNTIME_MODELS_H_
#define BERTH_RUNTIME_MODELS_H_

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/node.h"
#include "runtime/reconciler.h"

namespace berth {

// Loads, replaces and unloads models, and sends requests to them. Operations on one
// name take turns; those on different names overlap. Thread-safe.
class Models {
 public:
  Models(Node& node, Reconciler& reconciler) : node_(node), reconciler_(reconciler) {}

  absl::Status Load(const LoadRequest& request);
  absl::Status Unload(const std::string& name, const Scope& scope);
  absl::StatusOr<ModelSignature> Describe(const std::string& name, const Scope& scope) const;

  // Clears a drained chip of this model: moves it if it can go elsewhere, and else
  // lets its requests finish and suspends it.
  void Evacuate(const std::string& name);

  using Preparation = std::function<absl::StatusOr<Request>(const ModelInterface&)>;
  absl::StatusOr<std::shared_ptr<Answer>> Submit(const std::string& name, const Scope& scope,
                                                 const Preparation& prepare);

  // Refuses all new work, and lets requests finish for up to `timeout`.
  void Close(std::chrono::milliseconds timeout);

 private:
  class Turn;
  static constexpr auto kNever = std::chrono::steady_clock::time_point::max();

  struct Gate {
    int operations = 0;  // The one whose turn it is, and those that wait.
    bool busy = false;
    bool holds_requests = false;
  };

  std::shared_ptr<Deployment> Current(const std::string& name) const;
  // These two need either of the node's locks.
  absl::StatusOr<Model> Find(const std::string& name, const Scope& scope) const;
  absl::Status Confine(LoadRequest& request) const;
  // What is to be loaded in the place of `old`, which may be null.
  absl::StatusOr<LoadRequest> Complete(LoadRequest request, const Deployment* old) const;
  bool closed() const { return closing_deadline_ != kNever; }

  absl::Status Add(const std::shared_ptr<Deployment>& fresh);
  absl::Status Replace(const std::shared_ptr<Deployment>& old,
                       const std::shared_ptr<Deployment>& fresh);
  absl::Status SwapInPlace(const std::shared_ptr<Deployment>& old,
                           const std::shared_ptr<Deployment>& fresh);

  // These three need the node's `control`.
  // Brings the deployment up and makes it current, durably; or else removes it.
  absl::Status Install(const std::shared_ptr<Deployment>& fresh);
  void Remove(const std::shared_ptr<Deployment>& deployment);
  bool IsOnDrainedChip(const Deployment& deployment) const;

  // Closes the deployment to new requests, and waits for those that it has. Any that
  // are left at the deadline fail with `why`.
  void Drain(Deployment& deployment, std::chrono::steady_clock::time_point deadline,
             std::string_view why);

  Node& node_;
  Reconciler& reconciler_;
  // These three are guarded by the node's `mutex`.
  std::map<std::string, Gate> gates_;  // Of the names that have operations.
  size_t held_requests_ = 0;
  std::chrono::steady_clock::time_point closing_deadline_ = kNever;
};

}  // namespace berth

#endif  // BERTH_RUNTIME_MODELS_H_
