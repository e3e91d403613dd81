// Who a caller is. docs/access.md has the file's format.

#ifndef BERTH_SERVER_ACCESS_CREDENTIALS_H_
#define BERTH_SERVER_ACCESS_CREDENTIALS_H_

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace berth {

// Each may do all that those before it may.
enum class Role { kReadOnly, kInference, kAdmin };

std::string_view NameOf(Role role);

struct Caller {
  std::string name;  // Empty for one who needs no credential.
  Role role = Role::kReadOnly;
  std::optional<std::string> owner;  // Confines it to this owner's virtual devices.
};

// What a protocol knows of a call.
struct Evidence {
  std::optional<std::string> authorization;  // The header's value.
  std::optional<std::string> certificate;    // The common name of one that has been verified.
  std::string peer;
  bool is_on_socket = false;  // So it comes from the server's own user.
  bool is_from_web_page = false;
  std::string request_id;  // The client's, or one that the protocol has made.
};

class Credentials {
 public:
  static constexpr size_t kShortestToken = 16;

  // No error quotes a token.
  static absl::StatusOr<Credentials> Read(const std::filesystem::path& path);

  bool has_certificates() const { return !by_certificate_.empty(); }

  // A token counts before a certificate, and a wrong one is refused even where none is needed.
  absl::StatusOr<Caller> Identify(const Evidence& evidence) const;

 private:
  // By hash, so that the time of a lookup tells nothing of the tokens.
  std::map<std::string, Caller> by_token_hash_;
  std::map<std::string, Caller> by_certificate_;
};

}  // namespace berth

#endif  // BERTH_SERVER_ACCESS_CREDENTIALS_H_
