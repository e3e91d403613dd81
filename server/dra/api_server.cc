#include "server/dra/api_server.h"

#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "base/file.h"
#include "base/host.h"
#include "base/http.h"
#include "base/status.h"
#include "base/utf8.h"

namespace berth::dra {
namespace {

constexpr std::string_view kVersion = "resource.k8s.io/v1";
constexpr uint64_t kMaxTokenBytes = 64 << 10;

absl::StatusOr<std::string> ReadToken(const Options& options) {
  BERTH_ASSIGN_OR_RETURN(const std::string token,
                         ReadFile(options.account_folder / "token", kMaxTokenBytes));
  return std::string(absl::StripAsciiWhitespace(token));
}

}  // namespace

absl::StatusOr<ApiServer> ApiServer::Find(const Options& options) {
  Options found = options;
  if (found.api_server.empty()) {
    const auto host = EnvironmentVariable("KUBERNETES_SERVICE_HOST");
    const auto port = EnvironmentVariable("KUBERNETES_SERVICE_PORT");
    if (!host || !port)
      return Invalid(
          "--dra needs the Kubernetes API server. Run it in a pod, or give --api-server.");
    const bool is_ipv6 = host->find(':') != std::string::npos;
    found.api_server = absl::StrCat("https://", is_ipv6 ? "[" + *host + "]" : *host, ":", *port);
  }
  if (!found.api_server.starts_with("https://"))
    return Invalid("--api-server must begin with https://, since it is sent a token");
  BERTH_RETURN_IF_ERROR(Annotate(ReadToken(found).status(), "--dra needs a service account"));
  return ApiServer(std::move(found));
}

absl::StatusOr<Json> ApiServer::Call(const std::string& path, const std::string& body) const {
  const absl::StatusOr<std::string> token = ReadToken(options_);
  if (!token.ok()) return absl::UnavailableError(token.status().message());
  const HttpRequest request = {options_.api_server + path, *token, kSilenceLimit,
                               options_.account_folder / "ca.crt"};
  BERTH_ASSIGN_OR_RETURN(const HttpAnswer answer, HttpCall(request, body.empty() ? "GET" : "PATCH",
                                                           "application/apply-patch+yaml", body));
  absl::StatusOr<Json> json = Json::Parse(answer.body, "the API server's answer");
  if (answer.status < 300) return json;
  // Only the API server's own word counts as proof that an object is gone.
  const bool is_gone = json.ok() && (*json)["details"]["name"].present() && answer.status == 404;
  return Error(is_gone ? absl::StatusCode::kNotFound : absl::StatusCode::kUnavailable,
               "the API server answered ", answer.status, " for ", path,
               json.ok() ? ": " + Printable((*json)["message"].String("")) : "");
}

absl::StatusOr<Allocation> ApiServer::ReadAllocation(const ClaimId& claim) const {
  BERTH_ASSIGN_OR_RETURN(
      const Json json,
      Call(absl::StrCat("/apis/", kVersion, "/namespaces/", UrlEncoded(claim.space),
                        "/resourceclaims/", UrlEncoded(claim.name))));
  const Json devices = json["status"]["allocation"]["devices"];
  Allocation allocation;
  for (const Json& result : devices["results"].Elements()) {
    if (result["driver"].String() != kDriverName || result["pool"].String() != options_.node_name)
      continue;
    if (result["adminAccess"].Bool(false))
      return Unimplemented("Berth has no adminAccess. Use the node's socket to watch its chips.");
    // A request with alternatives is named "REQUEST/ALTERNATIVE" here.
    const std::string request = result["request"].String();
    allocation.chips.push_back({result["device"].String(), request.substr(0, request.find('/'))});
  }
  for (const Json& config : devices["config"].Elements()) {
    if (config["opaque"]["driver"].String("") == kDriverName)
      return Unimplemented("Berth takes no `config` in a claim or a device class");
  }
  for (const Json& user : json["status"]["reservedFor"].Elements()) {
    if (allocation.pod.empty() && user["resource"].String() == "pods")
      allocation.pod = claim.space + "/" + user["name"].String();
  }
  const std::string uid = json["metadata"]["uid"].String();
  BERTH_RETURN_IF_ERROR(json.status());
  if (uid != claim.uid) return absl::NotFoundError("another claim has taken the claim's name");
  if (allocation.chips.empty())
    return absl::NotFoundError("the claim has none of this node's chips");
  return allocation;
}

absl::Status ApiServer::Publish(const nlohmann::json& devices, bool is_new) const {
  const std::string& node = options_.node_name;
  const std::string name = absl::StrCat(node, "-", kDriverName);
  const std::string path = absl::StrCat("/apis/", kVersion, "/resourceslices/", UrlEncoded(name));
  const absl::StatusOr<Json> old = Call(path);
  if (!old.ok() && !absl::IsNotFound(old.status())) return old.status();
  const int64_t generation =
      old.ok() ? (*old)["spec"]["pool"]["generation"].Integer(0, INT64_MAX - 1) + int{is_new} : 1;

  // So that the slice is deleted with its node.
  BERTH_ASSIGN_OR_RETURN(const Json node_object, Call("/api/v1/nodes/" + UrlEncoded(node)));
  const nlohmann::json owner = {{"apiVersion", "v1"},
                                {"kind", "Node"},
                                {"name", node},
                                {"uid", node_object["metadata"]["uid"].String()}};
  nlohmann::json slice = {{"apiVersion", kVersion}, {"kind", "ResourceSlice"}};
  slice["metadata"] = {{"name", name}, {"ownerReferences", nlohmann::json::array({owner})}};
  slice["spec"] = {
      {"driver", kDriverName},
      {"nodeName", node},
      {"pool", {{"name", node}, {"generation", generation}, {"resourceSliceCount", 1}}}};
  if (!devices.empty()) slice["spec"]["devices"] = devices;
  const std::string body = slice.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  return Call(path + "?fieldManager=berth&force=true", body).status();
}

}  // namespace berth::dra
