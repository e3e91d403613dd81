// The calls of berth.v1 that look into a chip or a model.

#include <sys/utsname.h>

#include "base/utf8.h"
#include "base/version.h"
#include "server/diagnostic_messages.h"
#include "server/service.h"

namespace berth {
namespace {

using rpc::Context;

absl::StatusOr<v1::Diagnosis> DiagnoseChip(const Context& context,
                                           const v1::DiagnoseRequest& request) {
  if (!v1::Diagnosis::Level_IsValid(request.level()))
    return Invalid("there is no level ", request.level());
  const bool is_long = request.level() == v1::Diagnosis::LONG;
  BERTH_ASSIGN_OR_RETURN(
      const Diagnosis diagnosis,
      context.session->Diagnose(request.chip(),
                                is_long ? DiagnosisLevel::kLong : DiagnosisLevel::kQuick,
                                context.wait()));
  return ToApi(diagnosis);
}

absl::StatusOr<v1::Profile> ProfileModel(const Context& context,
                                         const v1::ProfileRequest& request) {
  ProfileRequest asked = {{request.programs().begin(), request.programs().end()}};
  if (request.has_context_tokens()) asked.context_tokens = request.context_tokens();
  BERTH_ASSIGN_OR_RETURN(const Profile profile,
                         context.session->ProfileModel(request.model(), asked, context.wait()));
  return ToApi(profile);
}

absl::StatusOr<v1::SupportDetails> GetSupportDetails(const Context& context,
                                                     const v1::SupportDetailsRequest& /*request*/) {
  BERTH_ASSIGN_OR_RETURN(const Runtime* node, context.session->WholeNode());
  v1::SupportDetails details;
  details.set_server_version(kVersion);
  if (utsname host = {}; uname(&host) == 0)
    details.set_system(Printable(absl::StrCat(host.sysname, " ", host.release, " ", host.machine)));
  for (const Diagnosis& diagnosis : node->Diagnoses()) *details.add_diagnoses() = ToApi(diagnosis);
  if (const std::optional<FailedJob> job = node->LastFailedJob())
    *details.mutable_last_failed_job() = ToApi(*job);
  return details;
}

}  // namespace

std::vector<rpc::Method> DiagnosticMethods() {
  return {rpc::Unary("Diagnose", Role::kAdmin, CallKind::kMaintenance, DiagnoseChip),
          rpc::Unary("ProfileModel", Role::kAdmin, CallKind::kMaintenance, ProfileModel),
          rpc::Unary("GetSupportDetails", Role::kAdmin, CallKind::kQuery, GetSupportDetails)};
}

}  // namespace berth
