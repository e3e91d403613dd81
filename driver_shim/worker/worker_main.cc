// berth-worker PLUGIN: runs a driver plugin for the proxy that started it.

#include <unistd.h>

#include <csignal>
#include <iostream>
#include <thread>

#include "base/posix.h"
#include "driver_shim/worker/session.h"

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "berth-worker is started by berth, to run a driver in isolation.\n";
    return 2;
  }
  // It dies with the server, even while a driver hangs. But a signal that is meant
  // to drain the server must not end it first.
  berth::DieWithParent();
  (void)std::signal(SIGINT, SIG_IGN);
  (void)std::signal(SIGTERM, SIG_IGN);
  using berth::worker::Channel;
  berth::worker::SharedState shared = {.plugin = argv[1]};
  // Until the proxy goes away.
  while (true) {
    const auto offer = shared.control.Receive();
    if (!offer.ok()) _exit(0);  // The driver's threads may still be running.
    std::thread([&shared, descriptor = offer->descriptor] {
      berth::worker::ServeConnection(shared, Channel(descriptor));
    }).detach();
  }
}
