// The calls of berth.v1 that look into a chip or a model.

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

}  // namespace

std::vector<rpc::Method> DiagnosticMethods() {
  return {rpc::Unary("Diagnose", Role::kAdmin, CallKind::kMaintenance, DiagnoseChip),
          rpc::Unary("ProfileModel", Role::kAdmin, CallKind::kMaintenance, ProfileModel)};
}

}  // namespace berth
