// Calls on a transport that the test drives, with the real gate and runtime.

#include "server/rpc/call.h"

#include <list>

#include "base/testing.h"
#include "google/protobuf/wrappers.pb.h"
#include "runtime/testing.h"
#include "server/relay.h"

namespace berth::rpc {
namespace {

using Number = google::protobuf::Int32Value;

Number NumberOf(int32_t value) {
  Number number;
  number.set_value(value);
  return number;
}

absl::StatusOr<Poller> Generate(const Context& context, const Number& seed) {
  BERTH_ASSIGN_OR_RETURN(auto answer,
                         context.session->Generate("tiny", SeededRequest(seed.value())));
  return
      [relay = PolledRelay(std::move(answer), context.wake)]() mutable -> absl::StatusOr<Output> {
        BERTH_ASSIGN_OR_RETURN(const std::optional<AnswerPart> part, relay.Poll());
        if (!part) return Output();
        return (part->is_last ? Output::Last : Output::More)(NumberOf(part->token.value()));
      };
}

absl::StatusOr<Number> Echo(const Context& /*context*/, const Number& number) { return number; }

absl::StatusOr<Number> BlockUntilCancelled(const Context& context, const Number& /*number*/) {
  Mutex mutex;
  CondVar cancelled;
  const std::stop_callback notify(context.cancellation, [&] {
    const MutexLock lock(mutex);
    cancelled.NotifyOne();
  });
  const MutexLock lock(mutex);
  while (!context.cancellation.stop_requested()) cancelled.Wait(mutex);
  return absl::CancelledError("cancelled");
}

std::atomic<int32_t> counted = 0;

absl::StatusOr<Poller> CountForEver(const Context& /*context*/, const Number& /*number*/) {
  return [] { return Output::More(NumberOf(++counted)); };
}

absl::StatusOr<Poller> CountEvents(const Context& context, const Number& /*number*/) {
  return Watch(context, [&context, after = uint64_t{0}]() mutable {
    return context.session->EventsAfter(after).empty() ? Output() : Output::More(NumberOf(1));
  });
}

// The client's side of one call.
class Client final : public Transport {
 public:
  Client(const Gate& gate, const Method& method, const std::string& owner, WorkQueue& open_queue)
      : call_(std::make_shared<Call>(gate, method, *this,
                                     Headers{{.authorization = "Bearer the-token-of-" + owner}})) {
    call_->Start(open_queue);
  }
  ~Client() override {
    Leave();
    ReadAll().IgnoreError();
  }

  // The first read starts, if it ever does, before Call::Start() returns.
  bool was_asked_for_a_message() const { return was_asked_; }
  Client& Send(int32_t number) {
    call_->OnRead(Payload{NumberOf(number).SerializeAsString()});
    return *this;
  }
  void Leave() { call_->Cancel(); }

  // Null at the end.
  std::optional<int32_t> Next() {
    Number number;
    bool is_write = false;
    {
      const MutexLock lock(mutex_);
      while (!message_ && !status_) changed_.Wait(mutex_);
      if (!message_) return std::nullopt;
      CHECK(number.ParseFromString(*std::exchange(message_, std::nullopt)));
      is_write = !status_;
    }
    if (is_write) call_->OnWritten(true);
    return number.value();
  }

  absl::StatusOr<Tokens> ReadAll() {
    Tokens numbers;
    while (const std::optional<int32_t> number = Next()) numbers.push_back(*number);
    const MutexLock lock(mutex_);
    BERTH_RETURN_IF_ERROR(*status_);
    return numbers;
  }

 private:
  void Read() override { was_asked_ = true; }
  void Write(std::string message) override { Deliver(std::move(message), std::nullopt); }
  void End(std::optional<std::string> last, const absl::Status& status) override {
    Deliver(std::move(last), status);
  }
  void Deliver(std::optional<std::string> message, std::optional<absl::Status> status) {
    const MutexLock lock(mutex_);
    CHECK(!message_ && !status_) << "a write was under way, or the call had ended";
    message_ = std::move(message);
    status_ = std::move(status);
    changed_.NotifyAll();
  }

  Mutex mutex_;
  CondVar changed_;
  std::optional<std::string> message_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::Status> status_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> was_asked_ = false;
  const std::shared_ptr<Call> call_;
};

Credentials TestCredentials() {
  const auto path = NewTestFolder() / "access.json";
  CHECK_OK(WriteFile(path, R"({"credentials": [
      {"name": "red", "role": "admin", "token": "the-token-of-red"},
      {"name": "blue", "role": "admin", "token": "the-token-of-blue"},
      {"name": "reader", "role": "read-only", "token": "the-token-of-reader"}]})"));
  return Must(Credentials::Read(path));
}

class CallTest : public testing::Test {
 protected:
  static constexpr uint32_t kRequests = 40;

  Client& Open(const Method& method, const std::string& owner = "red") {
    return clients_.emplace_back(gate_, method, owner, open_queue_);
  }

  const Method generate_ = Polled("", Role::kInference, CallKind::kRequest, Generate);
  const Method count_ = Polled("", Role::kInference, CallKind::kRequest, CountForEver);
  const Method watch_ = Polled("", Role::kReadOnly, CallKind::kStream, CountEvents);
  const Method query_ = Unary("", Role::kReadOnly, CallKind::kQuery, Echo);
  const Method probe_ = Unary("", std::nullopt, CallKind::kQuery, Echo);
  const Method load_ = Unary("", Role::kAdmin, CallKind::kLoad, Echo);
  const Method stuck_load_ = Unary("", Role::kAdmin, CallKind::kLoad, BlockUntilCancelled);
  const Method maintain_ = Unary("", Role::kAdmin, CallKind::kMaintenance, Echo);

  const std::unique_ptr<Runtime> runtime_ = Must(Runtime::Create(TestOptions()));
  Gate gate_{*runtime_, {}, nullptr, TestCredentials(), {.requests = kRequests}};
  WorkQueue open_queue_{1};
  std::list<Client> clients_;
};

TEST_F(CallTest, ACallerThatIsRefusedIsNeverAskedForItsMessage) {
  for (uint32_t i = 0; i < kRequests; ++i) EXPECT_TRUE(Open(generate_).was_asked_for_a_message());
  for (const auto& [owner, words] : {std::pair("stranger", "not one that this server knows"),
                                     {"reader", "takes the role inference"},
                                     {"red", "40 unfinished requests"}}) {
    Client& client = Open(generate_, owner);
    EXPECT_FALSE(client.was_asked_for_a_message());
    EXPECT_THAT(client.ReadAll(), FailsWith(words));
  }
  EXPECT_TRUE(Open(generate_, "blue").was_asked_for_a_message());
  EXPECT_EQ(Must(Open(probe_, "stranger").Send(7).ReadAll()), Tokens{7});
  clients_.pop_front();
  EXPECT_TRUE(Open(generate_).was_asked_for_a_message());
}

TEST_F(CallTest, MoreRequestsThanThreadsGetTheirExactTokensWhileOthersLeave) {
  CHECK_OK(runtime_->Load({.name = "tiny", .path = TinyPath(), .kv_tokens = 2048}));
  const std::array expected = {Undisturbed(TinyPath(), 0), Undisturbed(TinyPath(), 1)};
  for (int i = 0; i < 30; ++i) Open(generate_).Send(i % 2);
  for (int i = 0; Client& client : clients_) {
    if (i % 3 == 2) {
      client.Next();
      client.Leave();
    } else {
      EXPECT_EQ(Must(client.ReadAll()), expected[i % 2]);
    }
    ++i;
  }
}

TEST_F(CallTest, AFloodOfStuckLoadsHoldsUpOnlyItsOwnersLoads) {
  while (Open(stuck_load_).was_asked_for_a_message()) clients_.back().Send(0);
  EXPECT_THAT(clients_.back().ReadAll(), FailsWith("1024 unfinished loads"));
  EXPECT_EQ(Must(Open(load_, "blue").Send(1).ReadAll()), Tokens{1});
  for (const Method* method : {&query_, &maintain_, &probe_})
    EXPECT_EQ(Must(Open(*method).Send(2).ReadAll()), Tokens{2});
  for (Client& client : clients_) client.Leave();
}

TEST_F(CallTest, AClientThatDoesNotReadStopsItsHandlerAndKeepsNoThread) {
  counted = 0;
  for (int i = 0; i < 20; ++i) Open(count_).Send(0);
  for (Client& client : clients_) EXPECT_TRUE(client.Next().has_value());
  constexpr int32_t kMostBuffered = Outbox::kRoomBytes / sizeof(std::string);
  EXPECT_LE(counted, 20 * kMostBuffered);
  // It goes on as the client reads.
  for (int32_t i = 0, last = 0; i < 2 * kMostBuffered; ++i) {
    const int32_t next = clients_.front().Next().value();
    ASSERT_GT(next, std::exchange(last, next));
  }
}

TEST_F(CallTest, AWatchHearsOfEventsAndEndsWhenTheNodeHasDrained) {
  for (int i = 0; i < 100; ++i) Open(watch_).Send(0);
  for (int round = 0; round < 3; ++round) {
    runtime_->Note({.kind = "test", .subject = "subject", .message = "message"});
    for (Client& client : clients_) EXPECT_EQ(client.Next(), 1);
  }
  gate_.Drain({});
  for (Client& client : clients_) EXPECT_THAT(client.ReadAll(), FailsWith("shutting down"));
}

}  // namespace
}  // namespace berth::rpc
