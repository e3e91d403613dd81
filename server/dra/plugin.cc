#include "server/dra/plugin.h"

#include <grpcpp/grpcpp.h>

#include "base/file.h"
#include "base/status.h"
#include "proto/dra_plugin.grpc.pb.h"
#include "proto/plugin_registration.grpc.pb.h"
#include "server/dra/claims.h"

namespace berth::dra {
namespace {

namespace api = ::k8s::io::kubelet::pkg::apis::dra::v1;
namespace registry = ::pluginregistration;
using Context = grpc::ServerContext;

ClaimId ToId(const api::ClaimList::Claim& claim) {
  return {claim.space(), claim.name(), claim.uid()};
}

// Each claim fails by itself. An error of the call would discard the others' answers.
class ClaimService final : public api::DRAPlugin::Service {
 public:
  ClaimService(std::string pool, Plugin::Handlers handlers)
      : pool_(std::move(pool)), handlers_(std::move(handlers)) {}

  grpc::Status NodePrepareResources(Context* /*context*/, const api::ClaimList* request,
                                    api::Preparations* response) override {
    for (const api::ClaimList::Claim& claim : request->claims()) {
      api::Preparations::Preparation& answer = (*response->mutable_claims())[claim.uid()];
      const absl::StatusOr<Allocation> allocation = handlers_.prepare(ToId(claim));
      answer.set_error(allocation.status().message());
      if (!allocation.ok()) continue;
      for (const Allocation::Chip& chip : allocation->chips) {
        api::Preparations::Device& device = *answer.add_devices();
        device.add_requests(chip.request);
        device.set_pool(pool_);
        device.set_name(chip.id);
        device.add_cdi_ids(Claims::CdiId(ToId(claim)));
      }
    }
    return grpc::Status::OK;
  }

  grpc::Status NodeUnprepareResources(Context* /*context*/, const api::ClaimList* request,
                                      api::Releases* response) override {
    for (const api::ClaimList::Claim& claim : request->claims()) {
      (*response->mutable_claims())[claim.uid()].set_error(
          handlers_.release(ToId(claim)).message());
    }
    return grpc::Status::OK;
  }

 private:
  const std::string pool_;
  const Plugin::Handlers handlers_;
};

class RegistrationService final : public registry::Registration::Service {
 public:
  RegistrationService(std::string endpoint, Plugin::Handlers handlers)
      : endpoint_(std::move(endpoint)), handlers_(std::move(handlers)) {}

  grpc::Status GetInfo(Context* /*context*/, const registry::Nothing* /*request*/,
                       registry::Introduction* response) override {
    response->set_type("DRAPlugin");
    response->set_name(kDriverName);
    response->set_endpoint(endpoint_);
    response->add_services("v1.DRAPlugin");
    return grpc::Status::OK;
  }

  grpc::Status NotifyRegistrationStatus(Context* /*context*/, const registry::Verdict* request,
                                        registry::Nothing* /*response*/) override {
    handlers_.on_registration(
        request->is_registered()
            ? absl::OkStatus()
            : absl::UnavailableError("kubelet refused the DRA plugin: " + request->error()));
    return grpc::Status::OK;
  }

 private:
  const std::string endpoint_;
  const Plugin::Handlers handlers_;
};

}  // namespace

absl::Status Plugin::Start(const Options& options, const Handlers& handlers) {
  const auto endpoint = options.kubelet_folder / "plugins" / kDriverName / "dra.sock";
  BERTH_RETURN_IF_ERROR(CreateFolders(endpoint.parent_path()));
  claims_.Add(std::make_unique<ClaimService>(options.node_name, handlers));
  BERTH_RETURN_IF_ERROR(claims_.Start(endpoint));
  registration_.Add(std::make_unique<RegistrationService>(endpoint, handlers));
  return registration_.Start(options.kubelet_folder / "plugins_registry" /
                             absl::StrCat(kDriverName, "-reg.sock"));
}

}  // namespace berth::dra
