// Berth's own gRPC services: translation onto a Session, and nothing else.

#ifndef BERTH_SERVER_SERVICE_H_
#define BERTH_SERVER_SERVICE_H_

#include <vector>

#include "server/rpc/method.h"

namespace berth {

// berth.v1.Berth, the Open Inference Protocol and, if it is allowed, berth.v1.Faults.
std::vector<rpc::Service> GrpcServices(bool allows_faults);

// The methods of berth.v1, from model_methods.cc, inference_methods.cc and node_methods.cc.
std::vector<rpc::Method> ModelMethods();
std::vector<rpc::Method> InferenceMethods();
std::vector<rpc::Method> NodeMethods();
std::vector<rpc::Method> DiagnosticMethods();
std::vector<rpc::Method> FaultMethods();

}  // namespace berth

#endif  // BERTH_SERVER_SERVICE_H_
