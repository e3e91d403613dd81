#include "base/http.h"

#include <curl/curl.h>

#include <array>
#include <memory>
#include <optional>

#include "absl/strings/ascii.h"
#include "base/file.h"
#include "base/host.h"
#include "base/status.h"
#include "base/utf8.h"
#include "base/version.h"

namespace berth {
namespace {

using CurlText = std::unique_ptr<char, void (*)(void*)>;

// NOLINTBEGIN(google-runtime-int): libcurl takes longs.
constexpr long kConnectSeconds = 15;
constexpr long kMaxRedirects = 10;
constexpr long kMaxAnswerBytes = 16 << 20;

// libcurl's built-in path points into the toolchain, which an installed Berth lacks.
std::optional<std::string> FindCertificates() {
  for (const char* name : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
    if (auto path = EnvironmentVariable(name)) return path;
  }
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (Exists(path)) return path;
  }
  return std::nullopt;
}

class Transfer {
 public:
  explicit Transfer(const HttpRequest& request) : url_(request.url) {
    Set(CURLOPT_URL, url_.c_str());
    Set(CURLOPT_PROTOCOLS_STR, "http,https");
    Set(CURLOPT_FOLLOWLOCATION, 1L);
    Set(CURLOPT_MAXREDIRS, kMaxRedirects);
    Set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
    Set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    Set(CURLOPT_LOW_SPEED_TIME, static_cast<long>(request.silence_limit.count()));
    Set(CURLOPT_NOSIGNAL, 1L);
    Set(CURLOPT_ERRORBUFFER, error_.data());
    Set(CURLOPT_USERAGENT, absl::StrCat("berth/", kVersion).c_str());
    Set(CURLOPT_HEADERFUNCTION, &OnHeader);
    Set(CURLOPT_HEADERDATA, this);
    const auto certificates =
        request.authority_file.empty() ? FindCertificates() : request.authority_file;
    if (certificates) Set(CURLOPT_CAINFO, certificates->c_str());
    if (!request.bearer_token.empty()) {
      Set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      Set(CURLOPT_XOAUTH2_BEARER, request.bearer_token.c_str());
    }
  }

  absl::StatusOr<HttpResponse> Head() {
    Set(CURLOPT_NOBODY, 1L);
    return Perform();
  }

  absl::StatusOr<HttpResponse> Get(uint64_t offset,
                                   absl::FunctionRef<absl::Status(uint64_t, Bytes)> consume) {
    if (offset > 0) Set(CURLOPT_RANGE, absl::StrCat(offset, "-").c_str());
    first_ = offset;
    consume_.emplace(consume);
    Set(CURLOPT_WRITEFUNCTION, &OnBody);
    Set(CURLOPT_WRITEDATA, this);
    return Perform();
  }

  absl::StatusOr<HttpAnswer> Call(const std::string& method, const std::string& content_type,
                                  const std::string& body) {
    const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
        curl_slist_append(nullptr, ("Content-Type: " + content_type).c_str()), curl_slist_free_all);
    Set(CURLOPT_CUSTOMREQUEST, method.c_str());
    if (!body.empty()) {
      Set(CURLOPT_HTTPHEADER, headers.get());
      Set(CURLOPT_POSTFIELDS, body.c_str());
    }
    HttpAnswer answer;
    Set(CURLOPT_MAXFILESIZE, kMaxAnswerBytes);
    Set(CURLOPT_WRITEFUNCTION, &Append);
    Set(CURLOPT_WRITEDATA, &answer.body);
    BERTH_ASSIGN_OR_RETURN(const HttpResponse response, Perform());
    answer.status = response.status;
    return answer;
  }

 private:
  template <typename Value>
  void Set(CURLoption option, Value value) {
    curl_easy_setopt(curl_.get(), option, value);
  }

  int Status() const {
    long status = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &status);
    return static_cast<int>(status);
  }

  absl::StatusOr<HttpResponse> Perform() {
    const CURLcode result = curl_easy_perform(curl_.get());
    BERTH_RETURN_IF_ERROR(consumed_);
    if (result != CURLE_OK) {
      return Error(absl::StatusCode::kUnavailable, "cannot fetch ", Quoted(url_), ": ",
                   Printable(error_[0] != '\0' ? error_.data() : curl_easy_strerror(result)));
    }
    response_.status = Status();
    curl_off_t retry_after = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RETRY_AFTER, &retry_after);
    response_.retry_after = std::chrono::seconds(retry_after);
    return response_;
  }

  static size_t OnHeader(const char* data, size_t /*one*/, size_t size, void* self) {
    const std::string_view line(data, size);
    auto& headers = static_cast<Transfer*>(self)->response_.headers;
    // A redirect's length is that of its own body.
    if (line.starts_with("HTTP/")) headers.erase("content-length");
    if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
      headers[absl::AsciiStrToLower(line.substr(0, colon))] =
          absl::StripAsciiWhitespace(line.substr(colon + 1));
    }
    return size;
  }

  static size_t Append(const char* data, size_t /*one*/, size_t size, void* text) {
    static_cast<std::string*>(text)->append(data, size);
    return size;
  }

  static size_t OnBody(const char* data, size_t /*one*/, size_t size, void* pointer) {
    Transfer& self = *static_cast<Transfer*>(pointer);
    const int status = self.Status();
    if (!self.consume_ || (status != 200 && status != 206)) return size;
    const uint64_t offset = (status == 206 ? self.first_ : 0) + self.received_;
    self.received_ += size;
    self.consumed_ = (*self.consume_)(offset, AsBytes(std::string_view(data, size)));
    return self.consumed_.ok() ? size : CURL_WRITEFUNC_ERROR;
  }

  std::array<char, CURL_ERROR_SIZE> error_{};
  std::unique_ptr<CURL, void (*)(CURL*)> curl_{curl_easy_init(), curl_easy_cleanup};
  std::string url_;
  HttpResponse response_;
  std::optional<absl::FunctionRef<absl::Status(uint64_t, Bytes)>> consume_;
  absl::Status consumed_;
  uint64_t first_ = 0;
  uint64_t received_ = 0;
};
// NOLINTEND(google-runtime-int)

}  // namespace

absl::StatusOr<HttpResponse> HttpHead(const HttpRequest& request) {
  return Transfer(request).Head();
}

absl::StatusOr<HttpResponse> HttpGet(const HttpRequest& request, uint64_t offset,
                                     absl::FunctionRef<absl::Status(uint64_t, Bytes)> consume) {
  return Transfer(request).Get(offset, consume);
}

absl::StatusOr<HttpAnswer> HttpCall(const HttpRequest& request, const std::string& method,
                                    const std::string& content_type, const std::string& body) {
  return Transfer(request).Call(method, content_type, body);
}

std::string UrlEncoded(std::string_view text) {
  if (text.empty()) return "";
  const CurlText encoded(curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())),
                         curl_free);
  return encoded != nullptr ? encoded.get() : "";
}

std::string UrlDecoded(std::string_view text) {
  if (text.empty()) return "";
  int size = 0;
  const CurlText decoded(
      curl_easy_unescape(nullptr, text.data(), static_cast<int>(text.size()), &size), curl_free);
  return decoded != nullptr ? std::string(decoded.get(), size) : "";
}

}  // namespace berth
