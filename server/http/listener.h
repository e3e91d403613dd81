// HTTP, without the library's header.

#ifndef BERTH_SERVER_HTTP_LISTENER_H_
#define BERTH_SERVER_HTTP_LISTENER_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/access/gate.h"
#include "server/access/tls.h"
#include "server/address.h"
#include "server/relay.h"

namespace berth::http {

struct Request {
  const Session& session;
  std::string_view path;
  std::string_view body;
  HasLeft has_left;  // Valid until the response has ended.
  bool wants_checkpoints = false;
};

struct Response {
  std::string body;
  std::string content_type = "application/json";
  // Streams the rest after `body`: a piece for each call, and then null.
  std::function<std::optional<std::string>()> more;
};

struct Route {
  enum Method { kGet, kPost } method;
  std::string pattern;  // A segment that starts with a colon matches any.
  std::function<absl::StatusOr<Response>(const Request&)> handle;
};

// Serves routes to those whom the gate admits, and /health to anyone. A POST needs the role
// inference and counts as one of its owner's requests, and its JSON is within the limits of
// admission/json_size.h. Errors have the form of errors.h. Destroying it gives responses a moment
// to end, and closes.
class Listener {
 public:
  // `gate` must outlive it. `tls` is used if it has a certificate.
  static absl::StatusOr<std::unique_ptr<Listener>> Start(const Gate& gate, Address address,
                                                         const TlsFiles& tls,
                                                         const std::vector<Route>& routes);
  virtual ~Listener() = default;

  virtual const Address& address() const = 0;
};

}  // namespace berth::http

#endif  // BERTH_SERVER_HTTP_LISTENER_H_
