#ifndef BERTH_SERVER_OIP_SERVICE_H_
#define BERTH_SERVER_OIP_SERVICE_H_

#include "server/rpc/method.h"

namespace berth::oip {

// The Open Inference Protocol, as Triton's clients speak it.
rpc::Service Service();

}  // namespace berth::oip

#endif  // BERTH_SERVER_OIP_SERVICE_H_
