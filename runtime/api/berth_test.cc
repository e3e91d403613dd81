#include "runtime/api/berth.h"

#include "base/testing.h"
#include "compiler/tiny_model.h"
#include "runtime/runtime.h"

namespace berth {
namespace {

class ApiTest : public testing::Test {
 protected:
  ApiTest() { CHECK(runtime_->Load("tiny", calbin_->path(), {.chips = {"sim0-1"}}).ok()); }

  std::vector<int32_t> Generate(
      const api::GenerateRequest& request,
      const std::function<bool(size_t)>& go_on = [](size_t) { return true; }) {
    std::vector<int32_t> tokens;
    const api::Status status = runtime_->Generate("tiny", request, [&](const api::Token& token) {
      tokens.push_back(token.id);
      EXPECT_EQ(token.finish_reason, tokens.size() == request.max_tokens ? "length" : "");
      return go_on(tokens.size());
    });
    EXPECT_TRUE(status.ok()) << status.message;
    return tokens;
  }

  std::vector<api::Chip> Chips() const {
    std::vector<api::Chip> chips;
    runtime_->ForEachChip([&](const api::Chip& chip) { chips.push_back(chip); });
    return chips;
  }

  std::shared_ptr<const Calbin> calbin_ = TinyCalbin();
  std::unique_ptr<api::Runtime> runtime_ = api::Runtime::Create().value;
};

TEST_F(ApiTest, SamplesAsTheRuntimeDoesThroughAReset) {
  const auto inner = Must(Runtime::Create({}));
  ASSERT_OK(inner->Load({.name = "tiny", .path = calbin_->path()}));
  const auto answer = Must(inner->Generate("tiny", {.prompt = std::vector{1, 2, 3},
                                                    .max_tokens = 200,
                                                    .temperature = 0.9,
                                                    .top_k = 20,
                                                    .top_p = 0.8,
                                                    .seed = 7}));
  std::vector<int32_t> expected(200);
  for (int32_t& token : expected) token = answer->Next().token.value();

  const auto reset_once = [&](size_t count) {
    return count != 1 || runtime_->Reset("sim0-1").ok();
  };
  EXPECT_EQ(Generate({.tokens = {1, 2, 3},
                      .max_tokens = 200,
                      .temperature = 0.9,
                      .top_k = 20,
                      .top_p = 0.8,
                      .seed = 7},
                     reset_once),
            expected);
  EXPECT_EQ(Chips()[1].resets, 1);
}

TEST_F(ApiTest, ACallbackEndsItsRequest) {
  EXPECT_EQ(Generate({.tokens = {1}}, [](size_t count) { return count < 3; }).size(), 3);
  EXPECT_GT(Chips()[1].memory_used_bytes, 0);
  EXPECT_TRUE(runtime_->Unload("tiny").ok());
  EXPECT_EQ(Chips()[1].memory_used_bytes, 0);
}

TEST_F(ApiTest, RunsAnEncoderOnTensors) {
  ASSERT_TRUE(runtime_->Load("bert", "runtime/testdata/encoder-bf16-v1.calbin").ok());
  const std::string ones("\1\0\0\0\1\0\0\0", 8);
  const auto outputs = runtime_->Infer(
      "bert", {{"input_ids", "i32", {1, 2}, ones}, {"attention_mask", "i32", {1, 2}, ones}});
  ASSERT_TRUE(outputs.ok()) << outputs.message;
  const api::Tensor& states = outputs.value[0];
  EXPECT_EQ(states.name, "last_hidden_state");
  EXPECT_THAT(states.shape, testing::ElementsAre(1, 2, states.data.size() / 8));
}

TEST_F(ApiTest, ErrorsHaveACodeAndACause) {
  EXPECT_THAT(api::Runtime::Create({.drivers = {"none"}}).message,
              testing::HasSubstr("libberth_none.so"));
  EXPECT_EQ(runtime_->Load("tiny", calbin_->path()).code, api::Code::kAlreadyExists);
  EXPECT_EQ(runtime_->Embed("other", "text").code, api::Code::kNotFound);
  EXPECT_THAT(runtime_->Infer("tiny", {{"x", "f64"}}).message,
              testing::HasSubstr("unknown type \"f64\""));
  EXPECT_EQ(runtime_->Generate("tiny", {.prompt = "a", .tokens = {1}}, nullptr).code,
            api::Code::kInvalidArgument);
}

}  // namespace
}  // namespace berth
