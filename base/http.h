// HTTP requests through libcurl. They follow redirects, use the proxy variables and
// the system's certificates, and send the token to the first host only.

#ifndef BERTH_BASE_HTTP_H_
#define BERTH_BASE_HTTP_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/bytes.h"

namespace berth {

struct HttpRequest {
  std::string url;
  std::string bearer_token;
  std::chrono::seconds silence_limit{};  // How long the server may send nothing.
  std::string authority_file;            // If set, these certificates replace the system's.
};

struct HttpResponse {
  int status = 0;
  // By lower-case name. A redirect's headers stay unless a later response has them too.
  std::map<std::string, std::string> headers;
  std::chrono::seconds retry_after{};  // 0 unless the server asks for a pause.

  std::string header(const std::string& name) const {
    return headers.contains(name) ? headers.at(name) : "";
  }
};

// All fail with kUnavailable if no complete answer arrives. Any answer is a response.
absl::StatusOr<HttpResponse> HttpHead(const HttpRequest& request);

// Asks for the bytes from `offset` on, and passes those of a successful response
// to `consume` with their offset. A server may choose to start at 0 instead.
absl::StatusOr<HttpResponse> HttpGet(const HttpRequest& request, uint64_t offset,
                                     absl::FunctionRef<absl::Status(uint64_t, Bytes)> consume);

struct HttpAnswer {
  int status = 0;
  std::string body;
};

// Sends `body` unless it is empty, and returns the answer's whatever its status, up to 16 MiB.
absl::StatusOr<HttpAnswer> HttpCall(const HttpRequest& request, const std::string& method,
                                    const std::string& content_type, const std::string& body);

// Percent-encodes all but letters, digits and "-._~", and the reverse.
std::string UrlEncoded(std::string_view text);
std::string UrlDecoded(std::string_view text);

}  // namespace berth

#endif  // BERTH_BASE_HTTP_H_
