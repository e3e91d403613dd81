#include "server/proxy/http_proxy.h"

#include <future>
#include <optional>
#include <thread>
#include <utility>

#include "absl/strings/match.h"
#include "base/byte_size.h"
#include "base/mutex.h"
#include "base/status.h"
#include "server/http/errors.h"
#include "server/http/socket_server.h"
#include "server/limits.h"
#include "server/protocol_terms.h"
#include "server/proxy/event_stream.h"
#include "server/proxy/pod_sockets.h"

namespace berth {
namespace {

using Clock = std::chrono::steady_clock;

absl::Status NoServer() {
  return absl::UnavailableError("the node's Berth server does not answer");
}

// Without those that are about one connection.
httplib::Headers EndToEnd(httplib::Headers headers) {
  for (const char* name :
       {"Connection", "Keep-Alive", "Content-Length", "Transfer-Encoding", "Content-Encoding",
        "Accept-Encoding", "Expect", "REMOTE_ADDR", "REMOTE_PORT", "LOCAL_ADDR", "LOCAL_PORT"})
    headers.erase(name);
  return headers;
}

bool IsStream(const httplib::Response& response) {
  return absl::StartsWith(response.get_header_value("Content-Type"), "text/event-stream");
}

// One request to one server. It has a thread, so that its reader can watch the client meanwhile.
class Attempt {
 public:
  struct News {
    std::optional<httplib::Response> head;
    std::string bytes;
    bool has_ended = false;
    bool is_whole = false;  // Else the connection broke.
  };

  Attempt(const PodLink& link, httplib::Request request)
      : client_((link.folder / kPodHttpSocket).native(), 1) {
    client_.set_address_family(AF_UNIX);
    client_.set_read_timeout(std::chrono::hours(24 * 7));
    client_.set_path_encode(false);
    request.response_handler = [this](const httplib::Response& head) {
      return Tell([&] { news_.head = head; });
    };
    request.content_receiver = [this](const char* data, size_t size, uint64_t, uint64_t) {
      return Tell([&] { news_.bytes.append(data, size); });
    };
    done_ = std::async(std::launch::async, [this, request = std::move(request)] {
      const bool is_whole = static_cast<bool>(client_.send(request));
      Tell([&] { news_.has_ended = true, news_.is_whole = is_whole; });
    });
  }
  ~Attempt() {
    // A stop that comes before the connection is made does nothing.
    do {
      client_.stop();
    } while (done_.wait_for(PodLink::kLookInterval) != std::future_status::ready);
  }

  // Waits a moment for any, and gives each byte once.
  News Take() {
    const MutexLock lock(mutex_);
    if (!std::exchange(has_news_, false))
      changed_.WaitUntil(mutex_, Clock::now() + PodLink::kLookInterval);
    return {std::exchange(news_.head, std::nullopt), std::exchange(news_.bytes, {}),
            news_.has_ended, news_.is_whole};
  }

 private:
  bool Tell(absl::FunctionRef<void()> change) {
    const MutexLock lock(mutex_);
    change();
    has_news_ = true;
    changed_.NotifyAll();
    return true;
  }

  httplib::ClientImpl client_;
  Mutex mutex_;
  CondVar changed_;
  // These two are guarded by mutex_.
  News news_;
  bool has_news_ = false;
  std::future<void> done_;
};

// One request of a client's, over as many attempts as it takes.
class Exchange {
 public:
  Exchange(PodLink& link, const httplib::Request& request)
      : link_(link), has_left_(request.is_connection_closed) {
    ++link_.open_calls;
    request_.method = request.method;
    request_.path = request.target;
    request_.headers = EndToEnd(request.headers);
    request_.body = request.body;
    // A client that asks for checkpoints resumes by itself.
    follows_stream_ = !request.has_header(kCheckpointsHeader);
    if (follows_stream_) request_.set_header(kCheckpointsHeader, "1");
  }
  Exchange(const Exchange&) = delete;
  ~Exchange() { --link_.open_calls; }

  // Gives a whole response, or the head of a stream whose body Next() gives.
  absl::StatusOr<httplib::Response> Begin() {
    do {
      httplib::Request request = request_;
      request.body = stream_.Resume(request_.body);
      attempt_.emplace(link_, std::move(request));
      httplib::Response response;
      for (news_ = {}; !news_.has_ended && !IsGivenUp();) {
        news_ = attempt_->Take();
        if (news_.head) response = *news_.head;
        if (IsStream(response)) {
          if (!request_.has_header(kRequestIdHeader))
            request_.set_header(kRequestIdHeader, response.get_header_value(kRequestIdHeader));
          return response;
        }
        response.body += news_.bytes;
      }
      if (news_.is_whole &&
          (request_.method != "POST" || response.status != 503 || !SaysServerIsGone(response.body)))
        return response;
    } while (request_.method == "POST" && AwaitRetry());
    return NoServer();
  }

  // Null at the end of the stream.
  std::optional<std::string> Next() {
    while (attempt_ && !IsGivenUp()) {
      std::string bytes = std::exchange(news_.bytes, {});
      if (follows_stream_) bytes = stream_.Add(bytes);
      if (!bytes.empty()) {
        give_up_at_.reset();
        return bytes;
      }
      if (!news_.has_ended) {
        news_ = attempt_->Take();
        continue;
      }
      const bool can_resume = follows_stream_ && stream_.can_resume();
      if (stream_.has_ended() || (!can_resume && news_.is_whole)) break;
      const absl::StatusOr<httplib::Response> next =
          can_resume && AwaitRetry() ? Begin() : NoServer();
      if (next.ok() && IsStream(*next)) continue;
      attempt_.reset();
      return absl::StrCat("data: ", next.ok() ? next->body : http::ErrorBody(next.status()), "\n");
    }
    return std::nullopt;
  }

 private:
  bool IsGivenUp() const { return link_.is_closing || has_left_(); }

  // Returns whether to try again.
  bool AwaitRetry() {
    if (!give_up_at_) give_up_at_ = Clock::now() + link_.patience;
    if (Clock::now() >= *give_up_at_ || IsGivenUp()) return false;
    std::this_thread::sleep_for(PodLink::kLookInterval);
    return true;
  }

  PodLink& link_;
  const std::function<bool()> has_left_;
  httplib::Request request_;
  bool follows_stream_ = false;
  EventStream stream_;
  std::optional<Attempt> attempt_;
  Attempt::News news_;
  std::optional<Clock::time_point> give_up_at_;
};

void SendError(httplib::Response& response, int code, const absl::Status& status) {
  response.status = code;
  if (code == 503) response.set_header("Retry-After", "1");
  response.set_content(http::ErrorBody(status), "application/json");
}

class HttplibProxy final : public HttpProxy, private httplib::Server {
 public:
  explicit HttplibProxy(PodLink& link) : link_(link) {
    // The library ends its connections unless it seems to be listening.
    svr_sock_ = 0;
    set_payload_max_length(kMaxHttpBodyBytes)
        .set_read_timeout(std::chrono::seconds(10))
        .set_write_timeout(std::chrono::seconds(60));
    const Handler pass_on = std::bind_front(&HttplibProxy::PassOn, this);
    Get(".*", pass_on).Post(".*", pass_on);
    set_error_handler(Handler([](const httplib::Request&, httplib::Response& response) {
      if (!response.body.empty()) return;
      SendError(response, response.status,
                response.status == 413 ? Invalid("a request's body may have ",
                                                 FormatBytes(kMaxHttpBodyBytes), " at most")
                                       : Invalid("the request was not understood: ",
                                                 httplib::status_message(response.status)));
    }));
  }

  void Serve(int socket) override {
    httplib::detail::process_server_socket(
        svr_sock_, socket, keep_alive_max_count_, keep_alive_timeout_sec_, read_timeout_sec_,
        read_timeout_usec_, write_timeout_sec_, write_timeout_usec_,
        [this](httplib::Stream& stream, bool is_last, bool& is_closed) {
          return process_request(stream, "", 0, "", 0, is_last, is_closed, nullptr);
        });
  }

 private:
  void PassOn(const httplib::Request& request, httplib::Response& response) {
    const auto exchange = std::make_shared<Exchange>(link_, request);
    absl::StatusOr<httplib::Response> answer = exchange->Begin();
    if (!answer.ok()) return SendError(response, 503, answer.status());
    const std::string type = answer->get_header_value("Content-Type");
    response.status = answer->status;
    response.headers = EndToEnd(answer->headers);
    response.headers.erase("Content-Type");
    if (!IsStream(*answer)) return response.set_content(std::move(answer->body), type);
    response.set_chunked_content_provider(type, [exchange](size_t, httplib::DataSink& sink) {
      const std::optional<std::string> piece = exchange->Next();
      if (!piece) sink.done();
      return !piece || sink.write(piece->data(), piece->size());
    });
  }

  PodLink& link_;
};

}  // namespace

std::unique_ptr<HttpProxy> HttpProxy::Create(PodLink& link) {
  return std::make_unique<HttplibProxy>(link);
}

}  // namespace berth
