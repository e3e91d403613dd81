#include "server/service.h"

#include "server/oip/service.h"

namespace berth {

std::vector<rpc::Service> GrpcServices(bool allows_faults) {
  rpc::Service own = {"berth.v1.Berth", Protocol::kGrpc};
  for (const std::vector<rpc::Method>& part :
       {ModelMethods(), InferenceMethods(), NodeMethods(), DiagnosticMethods()})
    own.methods.insert(own.methods.end(), part.begin(), part.end());
  std::vector<rpc::Service> services = {own, oip::Service()};
  if (allows_faults) services.push_back({"berth.v1.Faults", Protocol::kGrpc, FaultMethods()});
  return services;
}

}  // namespace berth
