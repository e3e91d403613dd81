#include "server/kubelet/device_plugin.h"

#include <grpcpp/grpcpp.h>

#include <condition_variable>
#include <thread>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/utf8.h"
#include "proto/device_plugin.grpc.pb.h"
#include "proto/pod_resources.grpc.pb.h"
#include "server/grpc_listener.h"
#include "server/grpc_router.h"
#include "server/kubelet/options.h"
#include "server/proxy/pod_sockets.h"
#include "server/relay.h"

namespace berth::kubelet {
namespace {

namespace api = ::v1beta1;
namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;
using Context = grpc::ServerContext;

// Each call has a new connection, which no earlier failure makes wait.
template <typename Stub, typename Request, typename Response>
absl::StatusOr<Response> CallKubelet(const fs::path& socket,
                                     grpc::Status (Stub::*method)(grpc::ClientContext*,
                                                                  const Request&, Response*),
                                     const Request& request) {
  BERTH_ASSIGN_OR_RETURN(const Address address, Address::Resolve("unix:" + socket.native()));
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // The default would be the socket's path, which kubelet's gRPC refuses.
  arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, "localhost");
  Stub stub(grpc::CreateCustomChannel(address.ToGrpcTarget(), grpc::InsecureChannelCredentials(),
                                      arguments));
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kCallTimeout);
  Response response;
  const grpc::Status status = (stub.*method)(&context, request, &response);
  if (status.ok()) return response;
  return Error(absl::StatusCode::kUnavailable, "kubelet at ", address.ToString(), ": ",
               status.error_message());
}

template <typename Strings>
Ids ToIds(const Strings& strings) {
  return {strings.begin(), strings.end()};
}

api::DeviceList ToList(std::span<const Offer> offers) {
  api::DeviceList list;
  for (const Offer& offer : offers) {
    api::DeviceList::Device& device = *list.add_devices();
    device.set_id(offer.id);
    device.set_health(offer.is_available ? "Healthy" : "Unhealthy");
    if (offer.numa_node >= 0) device.mutable_topology()->add_nodes()->set_id(offer.numa_node);
  }
  return list;
}

void Describe(api::Abilities& abilities) {
  abilities.set_pre_start_required(true);
  abilities.set_get_preferred_allocation_available(true);
}

// What the service shares with the thread that registers it.
struct Shared {
  std::vector<Offer> Offers() {
    const std::lock_guard lock(mutex);
    return offers;
  }

  const DevicePlugin::Handlers handlers;
  std::mutex mutex;
  std::condition_variable_any changed;
  // These are guarded by `mutex`.
  std::vector<Offer> offers;
  int streams = 0;
};

class Service final : public api::DevicePlugin::Service {
 public:
  explicit Service(Shared& shared) : shared_(shared) {}

  grpc::Status GetDevicePluginOptions(Context* /*context*/, const api::Nothing* /*request*/,
                                      api::Abilities* response) override {
    Describe(*response);
    return grpc::Status::OK;
  }

  grpc::Status ListAndWatch(Context* context, const api::Nothing* /*request*/,
                            grpc::ServerWriter<api::DeviceList>* writer) override {
    std::unique_lock lock(shared_.mutex);
    ++shared_.streams;
    shared_.changed.notify_all();
    std::vector<Offer> sent;
    for (bool is_open = true; is_open;) {
      const bool is_new =
          shared_.changed.wait_for(lock, kPollInterval, [&] { return shared_.offers != sent; });
      sent = shared_.offers;
      lock.unlock();
      is_open = !context->IsCancelled() && (!is_new || writer->Write(ToList(sent)));
      lock.lock();
    }
    --shared_.streams;
    return grpc::Status::OK;
  }

  // An error here would fail the pod.
  grpc::Status GetPreferredAllocation(Context* /*context*/, const api::Choices* request,
                                      api::Selections* response) override {
    for (const api::Choices::Choice& choice : request->containers()) {
      const Ids ids = Prefer(shared_.Offers(), ToIds(choice.available()), ToIds(choice.required()),
                             std::max(choice.size(), 0));
      response->add_containers()->mutable_ids()->Add(ids.begin(), ids.end());
    }
    return grpc::Status::OK;
  }

  grpc::Status Allocate(Context* /*context*/, const api::Selections* request,
                        api::Grants* response) override {
    for (const api::Selection& selection : request->containers()) {
      const absl::Status status = Grant(ToIds(selection.ids()), *response->add_containers());
      if (!status.ok()) return ToGrpc(status);
    }
    return grpc::Status::OK;
  }

  grpc::Status PreStartContainer(Context* /*context*/, const api::Selection* request,
                                 api::Nothing* /*response*/) override {
    return ToGrpc(shared_.handlers.start(ToIds(request->ids())));
  }

 private:
  absl::Status Grant(const Ids& ids, api::Grants::Grant& grant) {
    if (ids.empty()) return Invalid("a container must ask for at least one device");
    const std::vector<Offer> offers = shared_.Offers();
    Ids chips;
    for (const std::string& id : ids) {
      const auto offer = std::ranges::find(offers, id, &Offer::id);
      if (offer == offers.end()) return Invalid("Berth has no device ", Quoted(id));
      if (!offer->is_available) {
        return Error(absl::StatusCode::kFailedPrecondition, id,
                     " is not available. See `berth health` on the node.");
      }
      chips.insert(offer->chips.begin(), offer->chips.end());
    }
    BERTH_ASSIGN_OR_RETURN(const fs::path folder, shared_.handlers.allocate(ids, chips));
    // A folder, and not its sockets, so that those of the next server appear in it.
    const fs::path inside = fs::path("/run/berth") / offers[0].driver;
    api::Grants::Mount& mount = *grant.add_mounts();
    mount.set_container_path(inside);
    mount.set_host_path(folder);
    mount.set_read_only(true);
    auto& environment = *grant.mutable_environment();
    environment["BERTH_ADDRESS"] = "unix:" + (inside / kPodAdminSocket).native();
    environment["BERTH_CHIPS"] = absl::StrJoin(chips, ",");
    return absl::OkStatus();
  }

  Shared& shared_;
};

class RegisteredPlugin final : public DevicePlugin {
 public:
  RegisteredPlugin(const fs::path& kubelet_folder, std::vector<Offer> offers, Handlers handlers)
      : driver_(offers[0].driver),
        socket_(kubelet_folder / "device-plugins" / ("berth-" + driver_ + ".sock")),
        shared_{.handlers = std::move(handlers), .offers = std::move(offers)},
        thread_([this](const std::stop_token& stop) { KeepRegistered(stop); }) {}

  void Update(std::vector<Offer> offers) override {
    const std::lock_guard lock(shared_.mutex);
    if (offers == shared_.offers) return;
    shared_.offers = std::move(offers);
    shared_.changed.notify_all();
  }

 private:
  // Kubelet never reopens a stream, and deletes the socket when it starts. Either calls for a new
  // registration.
  void KeepRegistered(const std::stop_token& stop) {
    std::chrono::milliseconds back_off = kLookInterval;
    Clock::time_point next_try;
    bool had_kubelet = true;
    for (std::unique_lock lock(shared_.mutex); !stop.stop_requested();) {
      const bool has_kubelet = Exists(KubeletSocket());
      const bool is_deleted = listener_ != nullptr && !Exists(socket_);
      if (is_deleted || (!std::exchange(had_kubelet, has_kubelet) && has_kubelet)) next_try = {};
      if (shared_.streams > 0 && !is_deleted) {
        back_off = kLookInterval;
      } else if (Clock::now() >= next_try) {
        lock.unlock();
        const absl::Status status = Register();
        shared_.handlers.on_registration(status);
        lock.lock();
        if (status.ok())
          shared_.changed.wait_for(lock, stop, kCallTimeout, [&] { return shared_.streams > 0; });
        next_try = Clock::now() + back_off;
        back_off = std::min<std::chrono::milliseconds>(back_off * 2, kLongestBackOff);
      }
      shared_.changed.wait_for(lock, stop, kLookInterval, [] { return false; });
    }
  }

  fs::path KubeletSocket() const { return socket_.parent_path() / "kubelet.sock"; }

  absl::Status Register() {
    if (listener_ == nullptr || !Exists(socket_)) {
      listener_.reset();
      auto listener = std::make_unique<GrpcListener>();
      listener->Add(std::make_unique<Service>(shared_));
      BERTH_RETURN_IF_ERROR(listener->Start(socket_));
      listener_ = std::move(listener);
    }
    api::Introduction introduction;
    introduction.set_version("v1beta1");
    introduction.set_endpoint(socket_.filename());
    introduction.set_resource_name(ResourceOf(driver_));
    Describe(*introduction.mutable_options());
    return CallKubelet(KubeletSocket(), &api::Registration::Stub::Register, introduction).status();
  }

  const std::string driver_;
  const fs::path socket_;
  Shared shared_;
  std::unique_ptr<GrpcListener> listener_;
  std::jthread thread_;
};

}  // namespace

std::unique_ptr<DevicePlugin> DevicePlugin::Start(const fs::path& kubelet_folder,
                                                  std::vector<Offer> offers, Handlers handlers) {
  return std::make_unique<RegisteredPlugin>(kubelet_folder, std::move(offers), std::move(handlers));
}

absl::StatusOr<Leases::Pods> ListPods(const fs::path& kubelet_folder) {
  BERTH_ASSIGN_OR_RETURN(const ::v1::PodList list,
                         CallKubelet(kubelet_folder / "pod-resources/kubelet.sock",
                                     &::v1::PodResourcesLister::Stub::List, ::v1::PodQuery()));
  Leases::Pods pods;
  for (const auto& pod : list.pods()) {
    for (const auto& container : pod.containers()) {
      for (const auto& devices : container.devices()) {
        if (!devices.resource_name().starts_with(ResourceOf(""))) continue;
        for (const std::string& id : devices.ids()) pods[id] = pod.space() + "/" + pod.name();
      }
    }
  }
  return pods;
}

}  // namespace berth::kubelet
