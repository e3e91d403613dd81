// Precompiled for the server, the command line and generated services. See common.h.

#include "common.h"
#include "grpcpp/generic/async_generic_service.h"
#include "grpcpp/grpcpp.h"
#include "grpcpp/impl/proto_utils.h"
#include "grpcpp/impl/server_callback_handlers.h"
#include "grpcpp/support/client_callback.h"
#include "grpcpp/support/method_handler.h"
#include "grpcpp/support/sync_stream.h"
