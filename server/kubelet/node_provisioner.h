#ifndef BERTH_SERVER_KUBELET_NODE_PROVISIONER_H_
#define BERTH_SERVER_KUBELET_NODE_PROVISIONER_H_

#include <filesystem>
#include <map>
#include <memory>

#include "server/access/gate.h"
#include "server/kubelet/leases.h"

namespace berth::kubelet {

// The folders, sockets and virtual devices of leases, and the file that records them. Not
// thread-safe.
class NodeProvisioner final : public Provisioner {
 public:
  static constexpr int kFormatVersion = 1;

  // `kind` labels its virtual devices, and begins their names.
  NodeProvisioner(Runtime& runtime, const Gate& gate, std::filesystem::path folder,
                  std::string_view kind);
  // Gives clients a moment to read the ends of their answers.
  ~NodeProvisioner() override;

  // What an earlier server saved. A file that is damaged or newer is an error.
  absl::StatusOr<std::vector<Lease>> Read() const;

  std::string NewName() override;
  absl::Status Open(const Lease& lease) override;
  absl::Status Close(const Lease& lease) override;
  void RemoveFolder(const Lease& lease) override;
  bool HasBeenCalled(const Lease& lease) override;
  void NamePod(const Lease& lease, const std::string& pod) override;
  absl::Status Save(const std::vector<Lease>& leases) override;

 private:
  class Sockets;

  std::optional<VirtualDevice> DeviceOf(const Lease& lease) const;

  Runtime& runtime_;
  const Gate& gate_;
  const std::filesystem::path folder_;
  const std::string kind_;
  std::map<std::string, std::unique_ptr<Sockets>> sockets_;
};

}  // namespace berth::kubelet

#endif  // BERTH_SERVER_KUBELET_NODE_PROVISIONER_H_
