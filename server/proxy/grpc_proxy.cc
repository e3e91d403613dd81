#include "server/proxy/grpc_proxy.h"

#include <fcntl.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/server_posix.h>

#include <deque>
#include <future>
#include <list>
#include <optional>
#include <set>
#include <thread>

#include "server/limits.h"
#include "server/protocol_terms.h"
#include "server/proxy/call_memory.h"
#include "server/proxy/pod_sockets.h"

namespace berth {
namespace {

using Clock = std::chrono::steady_clock;

std::string BytesOf(const grpc::ByteBuffer& buffer) {
  grpc::Slice slice;
  return buffer.DumpToSingleSlice(&slice).ok() ? std::string(slice.begin(), slice.end()) : "";
}

grpc::ByteBuffer BufferOf(const std::string& bytes) {
  const grpc::Slice slice(bytes);
  return {&slice, 1};
}

std::string TextOf(const grpc::string_ref& text) { return {text.data(), text.size()}; }

std::shared_ptr<grpc::Channel> ChannelTo(const PodLink& link, const char* agent) {
  grpc::ChannelArguments arguments;
  arguments.SetUserAgentPrefix(agent);
  arguments.SetMaxReceiveMessageSize(-1);
  for (const char* key : {GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, GRPC_ARG_MAX_RECONNECT_BACKOFF_MS})
    arguments.SetInt(key, PodLink::kLookInterval.count());
  return grpc::CreateCustomChannel("unix:" + (link.folder / kPodGrpcSocket).native(),
                                   grpc::InsecureChannelCredentials(), arguments);
}

// One call of a client's, and the call to the server that stands for it now. All that happens to
// either arrives on one queue.
class Call {
 public:
  // `arrivals` hears when the client has called.
  Call(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue& arrivals) {
    context_.AsyncNotifyWhenDone(Expect(kClientIsDone));
    service.RequestCall(&context_, &client_, &queue_, &arrivals, this);
  }
  ~Call() {
    queue_.Shutdown();
    void* tag = nullptr;
    for (bool ok = false; queue_.Next(&tag, &ok);) {
    }
  }

  bool is_from_command_line() const {
    const auto agent = context_.client_metadata().find("user-agent");
    return agent != context_.client_metadata().end() &&
           agent->second.starts_with(kCommandLineAgent);
  }

  void Refuse(const grpc::Status& status) {
    client_.Finish(status, Expect(kFinishedClient));
    while (!expected_.empty()) AwaitEvent();
  }

  void Run(PodLink& link, const std::shared_ptr<grpc::Channel>& channel) {
    memory_ = CallMemory::For(context_.method());
    grpc::Status status = Attempt(channel);
    while (MustResume(status) && !has_left_ && !link.is_closing) {
      if (!give_up_at_) give_up_at_ = Clock::now() + link.patience;
      if (Clock::now() >= *give_up_at_) {
        status = {grpc::UNAVAILABLE, "the node's Berth server does not answer"};
        break;
      }
      for (const Clock::time_point until = Clock::now() + PodLink::kLookInterval;
           Clock::now() < until;)
        AwaitEvent();
      const std::vector<std::string> requests = memory_->Resume();
      unsent_.assign(requests.begin(), requests.end());
      status = Attempt(channel);
    }
    PassHeaders();
    Refuse(status);
  }

 private:
  enum Event : uint8_t {
    kClientIsDone,
    kReadRequest,
    kWroteResponse,
    kFinishedClient,
    kStarted,
    kWroteRequest,
    kReadResponse,
    kFinishedServer,
    kEvents
  };

  void* Expect(Event event) {
    expected_.insert(event);
    return &tags_[event];
  }
  bool Expects(Event event) const { return expected_.contains(event); }

  bool MustResume(const grpc::Status& status) const {
    if (!memory_->can_resume()) return false;
    // A stream ends well although a server that was going has refused some of its requests.
    return status.ok() ? !memory_->is_answered()
                       : IsServerGone({static_cast<absl::StatusCode>(status.error_code()),
                                       status.error_message()});
  }

  // Returns when the call to this server has ended.
  grpc::Status Attempt(const std::shared_ptr<grpc::Channel>& channel) {
    server_.reset();
    server_context_.emplace().set_deadline(context_.deadline());
    for (const char* key : {"authorization", kRequestIdHeader}) {
      if (const auto header = context_.client_metadata().find(key);
          header != context_.client_metadata().end())
        server_context_->AddMetadata(key, TextOf(header->second));
    }
    server_ = grpc::GenericStub(channel).PrepareCall(&*server_context_, context_.method(), &queue_);
    server_->StartCall(Expect(kStarted));
    may_write_ = may_read_ = true;
    while (Expects(kStarted)) AwaitEvent();
    while (may_read_ || Expects(kWroteRequest) || Expects(kWroteResponse)) {
      StartWhatIsDue();
      AwaitEvent();
    }
    grpc::Status status;
    server_->Finish(&status, Expect(kFinishedServer));
    while (Expects(kFinishedServer)) AwaitEvent();
    return status;
  }

  // Each side is read only as fast as the other takes it.
  void StartWhatIsDue() {
    if (!may_read_) return;
    if (!Expects(kReadResponse) && !Expects(kWroteResponse))
      server_->Read(&response_, Expect(kReadResponse));
    if (!may_write_ || Expects(kWroteRequest)) return;
    if (!unsent_.empty()) {
      server_->Write(BufferOf(unsent_.front()), Expect(kWroteRequest));
      unsent_.pop_front();
    } else if (has_sent_all_) {
      server_->WritesDone(Expect(kWroteRequest));
      may_write_ = false;
    } else if (!Expects(kReadRequest)) {
      client_.Read(&request_, Expect(kReadRequest));
    }
  }

  // It returns after a moment if there is none.
  void AwaitEvent() {
    void* tag = nullptr;
    bool ok = false;
    if (queue_.AsyncNext(&tag, &ok, std::chrono::system_clock::now() + PodLink::kLookInterval) !=
        grpc::CompletionQueue::GOT_EVENT)
      return;
    const auto event = static_cast<Event>(static_cast<char*>(tag) - tags_.data());
    expected_.erase(event);
    if (event == kClientIsDone) {
      has_left_ = true;
      if (server_context_) server_context_->TryCancel();
    } else if (event == kReadRequest) {
      has_sent_all_ = !ok;
      if (ok) memory_->NoteRequest(unsent_.emplace_back(BytesOf(request_)));
    } else if (event == kStarted || event == kWroteRequest) {
      may_write_ = may_write_ && ok;
      if (ok && event == kWroteRequest && memory_->is_answered()) give_up_at_.reset();
    } else if (event == kReadResponse) {
      may_read_ = ok;
      if (!ok || !memory_->NoteResponse(BytesOf(response_))) return;
      give_up_at_.reset();
      PassHeaders();
      client_.Write(response_, Expect(kWroteResponse));
    }
  }

  void PassHeaders() {
    if (std::exchange(has_passed_headers_, true)) return;
    const auto& headers = server_context_.value().GetServerInitialMetadata();
    if (const auto id = headers.find(kRequestIdHeader); id != headers.end())
      context_.AddInitialMetadata(kRequestIdHeader, TextOf(id->second));
  }

  std::array<char, kEvents> tags_{};
  std::set<Event> expected_;
  grpc::CompletionQueue queue_;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter client_{&context_};
  grpc::ByteBuffer request_;
  grpc::ByteBuffer response_;
  std::unique_ptr<CallMemory> memory_;
  std::deque<std::string> unsent_;
  std::optional<Clock::time_point> give_up_at_;
  bool has_sent_all_ = false;
  bool has_left_ = false;
  bool has_passed_headers_ = false;
  // The rest is of one attempt.
  std::optional<grpc::ClientContext> server_context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> server_;
  bool may_write_ = false;
  bool may_read_ = false;
};

class GenericProxy final : public GrpcProxy {
 public:
  explicit GenericProxy(PodLink& link) : link_(link) {
    grpc::ServerBuilder builder;
    builder.RegisterAsyncGenericService(&service_);
    builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
    arrivals_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    thread_ = std::thread(&GenericProxy::Accept, this);
  }

  ~GenericProxy() override {
    server_->Shutdown(std::chrono::system_clock::now());
    thread_.join();
    arrivals_->Shutdown();
    void* tag = nullptr;
    for (bool ok = false; arrivals_->Next(&tag, &ok);) {
    }
  }

  void Adopt(int socket) override {
    fcntl(socket, F_SETFL, O_NONBLOCK);
    if (const int copy = fcntl(socket, F_DUPFD_CLOEXEC, 0); copy >= 0)
      grpc::AddInsecureChannelFromFd(server_.get(), copy);
  }

 private:
  void Accept() {
    std::list<std::future<void>> running;
    while (true) {
      auto call = std::make_shared<Call>(service_, *arrivals_);
      void* tag = nullptr;
      if (bool ok = false; !arrivals_->Next(&tag, &ok) || !ok) return;
      std::erase_if(running, [](const std::future<void>& one) {
        return one.wait_for(Clock::duration()) == std::future_status::ready;
      });
      if (running.size() >= kMaxProxyCalls) {
        call->Refuse({grpc::RESOURCE_EXHAUSTED,
                      "the proxy has as many calls as it takes. Try again later."});
        continue;
      }
      running.push_back(std::async(std::launch::async, [this, call]() mutable {
        ++link_.open_calls;
        call->Run(link_, call->is_from_command_line() ? command_channel_ : channel_);
        call.reset();
        --link_.open_calls;
      }));
    }
  }

  PodLink& link_;
  // The server words its errors by the user agent, which belongs to a channel.
  const std::shared_ptr<grpc::Channel> channel_ = ChannelTo(link_, "berth-proxy");
  const std::shared_ptr<grpc::Channel> command_channel_ = ChannelTo(link_, kCommandLineAgent);
  grpc::AsyncGenericService service_;
  std::unique_ptr<grpc::ServerCompletionQueue> arrivals_;
  std::unique_ptr<grpc::Server> server_;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<GrpcProxy> GrpcProxy::Create(PodLink& link) {
  return std::make_unique<GenericProxy>(link);
}

}  // namespace berth
