#include "server/access/tls.h"

#include <openssl/ssl.h>

#include <memory>

#include "base/byte_size.h"
#include "base/file.h"
#include "base/status.h"
#include "base/utf8.h"

namespace berth {

absl::StatusOr<std::string> ReadPem(const std::string& path) {
  if (path.empty()) return "";
  BERTH_ASSIGN_OR_RETURN(std::string text, ReadFile(path, 4 * kMiB));
  if (text.find("-----BEGIN ") == std::string::npos)
    return Invalid(Quoted(path), " is not a PEM file");
  return text;
}

absl::Status TlsFiles::CheckForServer() const {
  for (const std::string& path : {certificate, key, authority})
    BERTH_RETURN_IF_ERROR(ReadPem(path).status());
  const std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> context(SSL_CTX_new(TLS_server_method()),
                                                             SSL_CTX_free);
  return ConfigureServer(context.get());
}

absl::Status TlsFiles::ConfigureServer(SSL_CTX* context) const {
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  // Or OpenSSL would ask the terminal for an encrypted key's password.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });
  if (SSL_CTX_use_certificate_chain_file(context, certificate.c_str()) != 1)
    return Invalid(Quoted(certificate), " holds no usable certificate");
  if (SSL_CTX_use_PrivateKey_file(context, key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context) != 1) {
    return Invalid(Quoted(key), " is not the unencrypted key of ", Quoted(certificate));
  }
  if (authority.empty()) return absl::OkStatus();
  if (SSL_CTX_load_verify_file(context, authority.c_str()) != 1)
    return Invalid(Quoted(authority), " holds no usable certificate");
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  // Without one, a client that has been verified cannot resume its session.
  const unsigned char id = 1;
  SSL_CTX_set_session_id_context(context, &id, 1);
  return absl::OkStatus();
}

}  // namespace berth
