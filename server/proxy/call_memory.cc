#include "server/proxy/call_memory.h"

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>

#include "proto/berth.pb.h"
#include "proto/inference.pb.h"

namespace berth {
namespace {

// One request, which is repeated if it has had no response.
class Repeated : public CallMemory {
 public:
  explicit Repeated(bool may_repeat) : may_repeat_(may_repeat) {}

  void NoteRequest(const std::string& message) override {
    may_repeat_ = may_repeat_ && requests_.empty();
    if (may_repeat_) requests_.push_back(message);
  }
  bool NoteResponse(const std::string& /*message*/) override {
    may_repeat_ = false;
    return true;
  }
  bool can_resume() const override { return may_repeat_; }
  bool is_answered() const override { return !may_repeat_; }
  std::vector<std::string> Resume() override { return requests_; }

 private:
  bool may_repeat_;
  std::vector<std::string> requests_;
};

class Generation final : public Repeated {
 public:
  Generation() : Repeated(/*may_repeat=*/true) {}

  bool NoteResponse(const std::string& message) override {
    v1::GenerateResponse response;
    v1::GenerateRequest request;
    if (!response.ParseFromString(message)) return Repeated::NoteResponse(message);
    if (!checkpoint_) {
      // An earlier release gives no checkpoint.
      if (!response.has_start() || !request.ParseFromString(Repeated::Resume().at(0)))
        return Repeated::NoteResponse(message);
      checkpoint_ = response.start();
      *checkpoint_->mutable_tokens() = request.resume().tokens();
    }
    checkpoint_->mutable_tokens()->MergeFrom(response.tokens());
    return response.finish_reason().empty() || Repeated::NoteResponse(message);
  }

  std::vector<std::string> Resume() override {
    std::vector<std::string> requests = Repeated::Resume();
    v1::GenerateRequest request;
    if (!checkpoint_ || !request.ParseFromString(requests.at(0))) return requests;
    *request.mutable_resume() = *checkpoint_;
    return {request.SerializeAsString()};
  }

 private:
  std::optional<v1::Checkpoint> checkpoint_;
};

// The Open Inference Protocol's stream, which has any number of requests under way.
class InferenceStream final : public CallMemory {
 public:
  void NoteRequest(const std::string& message) override {
    if (can_resume_) unanswered_[next_index_++] = {message};
  }

  bool NoteResponse(const std::string& message) override {
    inference::ModelStreamInferResponse response;
    const bool is_read = response.ParseFromString(message);
    auto& parameters = *response.mutable_infer_response()->mutable_parameters();
    // An earlier release does not number its responses.
    const auto entry = is_read && parameters.contains("request_index")
                           ? unanswered_.find(parameters["request_index"].int64_param())
                           : unanswered_.end();
    if (entry == unanswered_.end()) {
      can_resume_ = false;
      unanswered_.clear();
      return true;
    }
    const std::string& error = response.error_message();
    if (error.ends_with("the server is shutting down") ||
        error.ends_with("the server shut down before the request ended"))
      return false;
    if (parameters["triton_final_response"].bool_param()) {
      unanswered_.erase(entry);
      return true;
    }
    nlohmann::json& checkpoint = entry->second.checkpoint;
    for (const char* key : {"seed", "digest"}) {
      if (parameters.contains(key)) checkpoint[key] = parameters[key].string_param();
    }
    checkpoint["tokens"].push_back(parameters["token"].int64_param());
    return true;
  }

  bool can_resume() const override { return can_resume_; }
  bool is_answered() const override { return unanswered_.empty(); }

  std::vector<std::string> Resume() override {
    std::vector<std::string> requests;
    next_index_ = 0;
    for (auto& [index, one] : std::exchange(unanswered_, {})) {
      inference::ModelInferRequest request;
      const bool has_begun = !one.checkpoint.is_null() && request.ParseFromString(one.request);
      if (has_begun)
        (*request.mutable_parameters())["resume"].set_string_param(one.checkpoint.dump());
      requests.push_back(has_begun ? request.SerializeAsString() : one.request);
      unanswered_[next_index_++] = std::move(one);
    }
    return requests;
  }

 private:
  struct Unanswered {
    std::string request;
    nlohmann::json checkpoint;
  };

  std::map<int64_t, Unanswered> unanswered_;  // By their place in the present server's stream.
  int64_t next_index_ = 0;
  bool can_resume_ = true;
};

}  // namespace

std::unique_ptr<CallMemory> CallMemory::For(std::string_view method) {
  constexpr auto kRepeatable =
      std::to_array<std::string_view>({"Infer", "Embed", "Classify", "Rerank", "ModelInfer"});
  const std::string_view name = method.substr(method.rfind('/') + 1);
  if (name == "Generate") return std::make_unique<Generation>();
  if (name == "ModelStreamInfer") return std::make_unique<InferenceStream>();
  return std::make_unique<Repeated>(std::ranges::count(kRepeatable, name) > 0);
}

}  // namespace berth
