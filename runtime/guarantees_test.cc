// Reserved memory, and models on demand.

#include <random>
#include <thread>

#include "base/testing.h"
#include "runtime/testing.h"

namespace berth {
namespace {

// One chip with room for three tiny models.
RuntimeOptions RoomForThree() {
  return TestOptions(absl::StrCat("sim:chips=1,memory=", TinyBytes() * 7 / 2));
}

absl::Status LoadOnDemand(Runtime& runtime, LoadRequest request) {
  request.path = TinyPath();
  request.is_on_demand = true;
  return runtime.Load(request);
}

TEST(ReservationTest, ItHoldsAgainstEveryOtherLoadAndAcrossARestart) {
  RuntimeOptions options = RoomForThree();
  options.state_folder = NewTestFolder();
  auto runtime = Must(Runtime::Create(options));
  ASSERT_OK(runtime->CreateVirtualDevice(
      {.name = "team", .chips = {"sim0-0"}, .reserved_bytes = 2 * TinyBytes()}));
  ASSERT_OK(runtime->CreateVirtualDevice({.name = "other", .chips = {"sim0-0"}}));
  ASSERT_OK(runtime->Load({.name = "a", .path = TinyPath()}));
  runtime.reset();
  runtime = Must(Runtime::Create(options));
  for (LoadRequest request : std::vector<LoadRequest>{
           {}, {.chips = {"sim0-0"}}, {.virtual_device = "other"}, {.is_on_demand = true}}) {
    request.name = "b";
    request.path = TinyPath();
    EXPECT_THAT(Must(runtime->Forecast(request)).refusal, FailsWith("reserved"));
    EXPECT_THAT(runtime->Load(request), FailsWith("reserved"));
  }
  EXPECT_THAT(runtime->ChangeVirtualDevice(
                  {.name = "other", .chips = {"sim0-0"}, .reserved_bytes = TinyBytes()}),
              FailsWith("cannot reserve"));
  for (const char* name : {"c", "d"})
    EXPECT_OK(runtime->Load({.name = name, .path = TinyPath(), .virtual_device = "team"}));
  ASSERT_OK(runtime->Unload("d"));
  EXPECT_THAT(runtime->Load({.name = "b", .path = TinyPath()}), FailsWith("reserved"));
  ASSERT_OK(runtime->ChangeVirtualDevice({.name = "team", .chips = {"sim0-0"}}));
  EXPECT_OK(runtime->Load({.name = "b", .path = TinyPath()}));
}

TEST(OnDemandTest, TwentyModelsWithRoomForThreeAnswerAThousandRequests) {
  const auto runtime = Must(Runtime::Create(RoomForThree()));
  for (int i = 0; i < 20; ++i) ASSERT_OK(LoadOnDemand(*runtime, {.name = absl::StrCat("m", i)}));
  EXPECT_EQ(runtime->Health()[0].memory_used_bytes, 0U);
  const GenerateRequest request = {.prompt = Tokens{1, 2}, .max_tokens = 2};
  const Tokens expected = Must(Collect(runtime->Generate("m0", request)));
  std::vector<std::jthread> clients;
  clients.reserve(8);
  for (uint32_t seed = 0; seed < 8; ++seed) {
    clients.emplace_back([&, seed] {
      std::mt19937 random(seed);
      for (int i = 0; i < 125; ++i) {
        const absl::StatusOr<Tokens> tokens =
            Collect(runtime->Generate(absl::StrCat("m", random() % 20), request));
        ASSERT_OK(tokens);
        EXPECT_EQ(*tokens, expected);
      }
    });
  }
  clients.clear();
  EXPECT_GT(CountEvents(*runtime, "model_evicted"), 0U);
  EXPECT_EQ(CountEvents(*runtime, "model_failed"), 0U);
}

TEST(OnDemandTest, TheLongestIdleGoesAndNeverOneThatIsPinnedOrReserved) {
  const auto runtime = Must(Runtime::Create(RoomForThree()));
  ASSERT_OK(
      runtime->CreateVirtualDevice({.name = "team", .chips = {"sim0-0"}, .reserved_bytes = 1024}));
  ASSERT_OK(LoadOnDemand(*runtime, {.name = "pinned", .chips = {"sim0-0"}}));
  ASSERT_OK(LoadOnDemand(*runtime, {.name = "reserved", .virtual_device = "team"}));
  for (const char* name : {"a", "b"}) ASSERT_OK(LoadOnDemand(*runtime, {.name = name}));
  for (const char* name : {"pinned", "reserved", "a", "b"}) ExpectExactAnswer(*runtime, name);
  EXPECT_EQ(Must(runtime->Model("a")).state, ModelState::kStandby);
  ASSERT_OK(runtime->Load({.name = "plain", .path = TinyPath()}));
  EXPECT_EQ(Must(runtime->Model("b")).state, ModelState::kStandby);
  EXPECT_THAT(Collect(runtime->Generate("a", SeededRequest(1))), FailsWith("is free"));
  EXPECT_EQ(CountEvents(*runtime, "model_evicted"), 2U);
  ASSERT_OK(runtime->Unload("plain"));
  AwaitState(*runtime, "a", ModelState::kReady);
}

}  // namespace
}  // namespace berth
