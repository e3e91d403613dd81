#include "server/address.h"

#include <arpa/inet.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <filesystem>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/file.h"
#include "base/host.h"
#include "base/listener.h"
#include "base/status.h"
#include "base/utf8.h"

namespace berth {
namespace {

absl::StatusOr<std::string> DefaultSocket() {
  const auto runtime = EnvironmentVariable("XDG_RUNTIME_DIR");
  const std::string folder = runtime ? *runtime + "/berth" : absl::StrCat("/tmp/berth-", getuid());
  mkdir(folder.c_str(), S_IRWXU);
  // In /tmp, someone else may have made it first, to pose as the server.
  struct stat facts{};
  if (lstat(folder.c_str(), &facts) != 0 || !S_ISDIR(facts.st_mode) || facts.st_uid != getuid() ||
      (facts.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    return Error(absl::StatusCode::kFailedPrecondition, Quoted(folder),
                 " is not a folder that only you can write to. Remove it, or set BERTH_ADDRESS.");
  }
  return folder + "/berth.sock";
}

}  // namespace

bool IsLoopback(const std::string& host) {
  in_addr address = {};
  return host == "localhost" || host == "[::1]" ||
         (inet_pton(AF_INET, host.c_str(), &address) == 1 && ntohl(address.s_addr) >> 24 == 127);
}

absl::StatusOr<Address> Address::Resolve(std::string_view text) {
  std::string chosen =
      text.empty() ? EnvironmentVariable("BERTH_ADDRESS").value_or("") : std::string(text);
  if (chosen.empty()) {
    BERTH_ASSIGN_OR_RETURN(chosen, DefaultSocket());
  }
  Address address;
  std::string_view rest = chosen;
  if (absl::ConsumePrefix(&rest, "unix://") || absl::ConsumePrefix(&rest, "unix:") ||
      rest.starts_with('/')) {
    if (rest.empty() || rest.size() >= sizeof(sockaddr_un::sun_path)) {
      return Invalid("the socket's path ", Quoted(rest), " must have 1 to ",
                     sizeof(sockaddr_un::sun_path) - 1, " bytes");
    }
    address.socket_ = rest;
    return address;
  }
  const size_t colon = rest.rfind(':');
  if (colon == 0 || colon == std::string_view::npos ||
      !absl::SimpleAtoi(rest.substr(colon + 1), &address.port_) || address.port_ < 0 ||
      address.port_ > UINT16_MAX) {
    return Invalid("the address ", Quoted(chosen), " is neither unix:PATH nor HOST:PORT");
  }
  address.host_ = rest.substr(0, colon);
  return address;
}

std::string Address::ToString() const {
  return Printable(socket_.empty() ? absl::StrCat(host_, ":", port_) : "unix:" + socket_);
}

std::string Address::ToGrpcTarget() const {
  if (socket_.empty()) return ToString();
  // gRPC reads it as a URI.
  return "unix:" + absl::StrReplaceAll(std::filesystem::path(socket_).lexically_normal().native(),
                                       {{"%", "%25"}, {"?", "%3F"}, {"#", "%23"}});
}

absl::Status Address::CheckListenable() const {
  const auto refuse = [&](const auto&... why) {
    return Error(absl::StatusCode::kFailedPrecondition, "cannot listen on ", ToString(), ": ",
                 why...);
  };
  if (!is_socket()) return absl::OkStatus();
  // gRPC would take the socket away from whoever has it.
  if (const auto listener = DescribeListener(socket_))
    return refuse(*listener, " is listening there");
  const std::filesystem::path folder = std::filesystem::path(socket_).parent_path();
  if (!folder.empty() && !IsFolder(folder)) return refuse("its folder does not exist");
  std::error_code ignored;
  if (Exists(socket_) && !std::filesystem::is_socket(socket_, ignored))
    return refuse("a file is in the way");
  return absl::OkStatus();
}

}  // namespace berth
