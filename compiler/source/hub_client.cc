#include "compiler/source/hub_client.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "base/byte_size.h"
#include "base/json.h"
#include "base/status.h"
#include "base/utf8.h"
#include "compiler/source/hub_name.h"

namespace berth {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr int kMostRetries = 5;
// Fewer where nothing answers: that is also what a mistyped path meets on a machine with no
// network.
constexpr int kMostReconnections = 2;
constexpr milliseconds kFirstPause(250);
// The hub counts requests in windows of five minutes.
constexpr seconds kLongestPause(300);
constexpr uint64_t kMaxListingBytes = 16 * kMiB;

bool IsTransient(int status) {
  return status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504);
}

// From Retry-After, or from the hub's own `RateLimit: "resolvers";r=0;t=SECONDS`.
seconds PauseAskedBy(const HttpResponse& response) {
  const std::string limit = absl::StrReplaceAll(response.header("ratelimit"), {{" ", ""}});
  constexpr std::string_view kSpent = ";r=0;t=";
  const size_t at = limit.find(kSpent);
  if (response.status != 429 || at == std::string::npos) return response.retry_after;
  const std::string rest = limit.substr(at + kSpent.size());
  uint32_t count = 0;
  return absl::SimpleAtoi(rest.substr(0, rest.find_first_of(",;")), &count) ? seconds(count)
                                                                            : response.retry_after;
}

}  // namespace

bool IsHubHash(std::string_view text) {
  return text.size() >= 32 && text.size() <= 64 &&
         std::ranges::all_of(text, [](char c) { return absl::ascii_isxdigit(c); });
}

absl::StatusOr<HttpResponse> HubClient::Repeat(
    Retries retries, absl::FunctionRef<absl::StatusOr<HttpResponse>()> attempt,
    absl::FunctionRef<bool()> made_progress) const {
  for (int failures = 0;;) {
    absl::StatusOr<HttpResponse> response = attempt();
    const bool may_pass =
        response.ok() ? IsTransient(response->status) : absl::IsUnavailable(response.status());
    if (!may_pass || retries == Retries::kNone) return response;
    if (made_progress()) {
      failures = 0;
      continue;
    }
    const seconds asked = response.ok() ? PauseAskedBy(*response) : seconds(0);
    if (failures >= (response.ok() ? kMostRetries : kMostReconnections) || asked > kLongestPause)
      return response;
    const milliseconds pause = std::max<milliseconds>(asked, kFirstPause * (1 << failures++));
    if (pause >= seconds(1) && response.ok()) {
      warn_(absl::StrCat(Printable(settings_.endpoint), " answered ", response->status,
                         ". Trying again in ", pause / seconds(1), " s."));
    }
    std::this_thread::sleep_for(pause);
  }
}

std::string HubClient::UrlOf(std::string_view revision, std::string_view file) const {
  return absl::StrCat(settings_.endpoint, "/", id_, "/resolve/", UrlEncoded(revision), "/",
                      absl::StrReplaceAll(UrlEncoded(file), {{"%2F", "/"}}));
}

absl::Status HubClient::Refusal(const HttpResponse& response, std::string_view revision) const {
  const std::string code = response.header("x-error-code");
  const std::string message = response.header("x-error-message");
  const std::string answer =
      absl::StrCat(Printable(settings_.endpoint), " answered ", response.status,
                   message.empty() ? "" : " (" + Printable(message.substr(0, 300)) + ")");
  if (code == "RevisionNotFound")
    return Invalid(answer, ". The model has no branch, tag or commit ", Quoted(revision), ".");
  if (code == "GatedRepo") {
    return Error(absl::StatusCode::kPermissionDenied, answer,
                 ". The model is gated: ask for access on its page, and set HF_TOKEN.");
  }
  if (response.status == 401 || response.status == 403) {
    return Error(absl::StatusCode::kPermissionDenied, answer,
                 ". Check the model's name; if it is private or gated, set HF_TOKEN",
                 settings_.token.empty() ? "." : " to a token that may read it.");
  }
  if (response.status == 404)
    return Error(absl::StatusCode::kNotFound, answer, ". Check the model's name and revision.");
  const seconds asked = PauseAskedBy(response);
  return Error(absl::StatusCode::kUnavailable, answer, ". Try again ",
               asked > seconds(0) ? absl::StrCat("in ", asked.count(), " s.") : "later.");
}

absl::StatusOr<HubClient::FileInfo> HubClient::Describe(std::string_view revision,
                                                        std::string_view file,
                                                        Retries retries) const {
  const HttpRequest request = {UrlOf(revision, file), settings_.token, settings_.metadata_timeout};
  const auto head = [&] {
    absl::StatusOr<HttpResponse> answer = HttpHead(request);
    // The hub's redirect says all that is needed, whatever the storage behind it makes of a HEAD.
    if (answer.ok() && answer->headers.contains("x-linked-size")) answer->status = 200;
    return answer;
  };
  BERTH_ASSIGN_OR_RETURN(const HttpResponse response, Repeat(retries, head));
  FileInfo info;
  if (IsHubHash(response.header("x-repo-commit"))) info.commit = response.header("x-repo-commit");
  if (response.status == 404 && response.header("x-error-code") == "EntryNotFound" &&
      !info.commit.empty())
    return info;
  if (response.status != 200) return Refusal(response, revision);

  const auto either = [&](const char* linked, const char* plain) {
    return response.header(response.headers.contains(linked) ? linked : plain);
  };
  info.exists = true;
  info.hash = absl::StrReplaceAll(either("x-linked-etag", "etag"), {{"W/", ""}, {"\"", ""}});
  if (uint64_t size = 0; absl::SimpleAtoi(either("x-linked-size", "content-length"), &size))
    info.size = size;
  if (IsHubHash(info.hash)) return info;
  return Error(absl::StatusCode::kUnavailable, Quoted(settings_.endpoint),
               " does not answer as a model hub does: it gave no hash for ", Quoted(file));
}

absl::StatusOr<HubClient::Listing> HubClient::List(std::string_view revision,
                                                   Retries retries) const {
  const HttpRequest request = {
      absl::StrCat(settings_.endpoint, "/api/models/", id_,
                   revision == "main" ? "" : "/revision/" + UrlEncoded(revision)),
      settings_.token, settings_.metadata_timeout};
  std::string text;
  const auto collect = [&](uint64_t /*offset*/, Bytes bytes) {
    text.append(ViewAs<char>(bytes).data(), bytes.size());
    return text.size() <= kMaxListingBytes
               ? absl::OkStatus()
               : absl::DataLossError("the hub's list of files does not end");
  };
  const auto get = [&] {
    text.clear();
    return HttpGet(request, 0, collect);
  };
  BERTH_ASSIGN_OR_RETURN(const HttpResponse response, Repeat(retries, get));
  if (response.status != 200) return Refusal(response, revision);

  const absl::StatusOr<Json> model = Json::Parse(text, "the hub's list of files");
  if (model.ok()) {
    Listing listing = {.commit = (*model)["sha"].String()};
    for (const Json& file : (*model)["siblings"].Elements()) {
      if (std::string name = file["rfilename"].String(); IsInsideFolder(name))
        listing.files.insert(std::move(name));
    }
    if (model->status().ok() && IsHubHash(listing.commit) && !listing.files.empty()) return listing;
  }
  return Error(absl::StatusCode::kUnavailable, Quoted(settings_.endpoint),
               " does not answer as a model hub does: it gave no list of files");
}

absl::Status HubClient::Read(std::string_view commit, std::string_view file, uint64_t offset,
                             absl::FunctionRef<absl::Status(uint64_t, Bytes)> consume) const {
  const HttpRequest request = {UrlOf(commit, file), settings_.token, settings_.download_timeout};
  uint64_t furthest = offset;
  const auto pass_on = [&](uint64_t at, Bytes bytes) {
    offset = at + bytes.size();
    return consume(at, bytes);
  };
  const auto get = [&] { return HttpGet(request, offset, pass_on); };
  const auto made_progress = [&] {
    const bool is_further = offset > furthest;
    furthest = std::max(furthest, offset);
    return is_further;
  };
  BERTH_ASSIGN_OR_RETURN(const HttpResponse response, Repeat(Retries::kUsual, get, made_progress));
  if (response.status == 200 || response.status == 206) return absl::OkStatus();
  return Refusal(response, commit);
}

}  // namespace berth
