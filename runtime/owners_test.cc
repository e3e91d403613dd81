// Owners share a node, and see and displace nothing of each other's.

#include "base/testing.h"
#include "runtime/event_log.h"
#include "runtime/testing.h"

namespace berth {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

std::unique_ptr<Runtime> AliceAndBob(const RuntimeOptions& options) {
  auto runtime = Must(Runtime::Create(options));
  for (const char* owner : {"alice", "bob"})
    CHECK_OK(runtime->CreateVirtualDevice({.name = owner, .chips = {"sim0-0"}, .owner = owner}));
  return runtime;
}

std::vector<std::string> NamesOf(const Runtime& runtime) {
  std::vector<std::string> names;
  for (const ModelReport& model : runtime.Models()) names.push_back(model.name);
  return names;
}

TEST(OwnersTest, TwoOwnersEachHaveAModelOfOneNameAcrossARestart) {
  RuntimeOptions options = TestOptions();
  options.state_folder = NewTestFolder();
  auto runtime = AliceAndBob(options);
  ASSERT_OK(runtime->Load({.name = "m", .path = TinyPath(1), .scope = "alice"}));
  ASSERT_OK(runtime->Load({.name = "m", .path = TinyPath(2), .replace = true, .scope = "bob"}));
  runtime.reset();
  runtime = Must(Runtime::Create(options));
  EXPECT_THAT(NamesOf(*runtime), ElementsAre("bob/m", "m"));
  for (const auto& [name, scope, seed] : {std::tuple<std::string, Scope, int>("m", "alice", 1),
                                          {"m", "bob", 2},
                                          {"m", {}, 1},
                                          {"alice/m", {}, 1},
                                          {"bob/m", {}, 2}}) {
    EXPECT_EQ(Must(Collect(runtime->Generate(name, SeededRequest(7), scope))),
              Undisturbed(TinyPath(seed), 7));
  }
  EXPECT_THAT(runtime->Generate("bob/m", SeededRequest(7), "alice"), FailsWith("Loaded: m."));
  EXPECT_THAT(runtime->Load({.name = "bob/x", .path = TinyPath(), .scope = "alice"}),
              FailsWith("not a valid model name"));
  EXPECT_THAT(runtime->Load({.name = "bob/x", .path = TinyPath(), .virtual_device = "alice"}),
              FailsWith("not a valid model name"));

  // Bob's keeps its name on the node, and he cannot have a second under the one that is now free.
  ASSERT_OK(runtime->Unload("m", "alice"));
  EXPECT_THAT(runtime->Load({.name = "m", .path = TinyPath(), .scope = "bob"}),
              FailsWith("\"m\" is already loaded"));
  EXPECT_THAT(runtime->Load({.name = "m", .path = TinyPath(), .virtual_device = "bob"}),
              FailsWith("\"bob/m\" is already loaded"));
  EXPECT_THAT(NamesOf(*runtime), ElementsAre("bob/m"));
}

TEST(OwnersTest, NoErrorNamesAnotherOwnersModel) {
  RuntimeOptions options = TestOptions(absl::StrCat("sim:memory=", TinyBytes() * 5 / 2));
  options.reset_budget = 0;
  const auto runtime = AliceAndBob(options);
  ASSERT_OK(runtime->Load({.name = "secret", .path = TinyPath(), .scope = "bob"}));
  ASSERT_OK(runtime->Load({.name = "mine", .path = TinyPath(), .scope = "alice"}));
  const auto keeps_the_secret = [](std::string_view text) {
    return AllOf(FailsWith(text), Not(FailsWith("secret")));
  };
  const LoadRequest another = {.name = "more", .path = TinyPath(), .scope = "alice"};
  EXPECT_THAT(runtime->Load(another), keeps_the_secret("(another model holds"));

  ASSERT_OK(runtime->InjectFault("sim0-0", "hang"));
  EXPECT_FALSE(Collect(runtime->Generate("secret", SeededRequest(7), "bob")).ok());
  AwaitState(*runtime, "mine", ModelState::kFailed);
  EXPECT_THAT(runtime->Health()[0].reason, HasSubstr("(\"secret\")"));
  EXPECT_THAT(runtime->Generate("mine", SeededRequest(7), "alice"),
              keeps_the_secret("no progress"));
  EXPECT_THAT(runtime->Load(another), keeps_the_secret("no progress"));
  EXPECT_THAT(runtime->Unload("other", "alice"), keeps_the_secret("Loaded: mine"));
  for (const Event& event : runtime->EventsAfter(0))
    EXPECT_FALSE(event.owner == "alice" && event.message.find("secret") != std::string::npos);
}

TEST(EventLogTest, NoCallerDisplacesTheHistoryOfFaultsOrAnotherOwnersEvents) {
  uint64_t heard = 0;
  EventLog log([&](const Event& event) { EXPECT_EQ(event.sequence, ++heard); });
  log.Publish({.kind = "chip_reset", .is_warning = true});
  log.Publish({.kind = "model_failed", .is_warning = true});
  log.Publish({.kind = "model_failed", .is_warning = true, .owner = "bob"});
  log.Publish({.kind = "requested", .owner = "alice"});
  for (size_t i = 0; i < 2 * EventLog::kCapacity; ++i) {
    log.Publish({.kind = "request_failed"});
    log.Publish({.kind = "load_failed", .is_warning = true, .owner = "bob"});
  }
  const std::vector<Event> events = log.After(0);
  EXPECT_EQ(events.size(), 4 + EventLog::kCapacity + EventLog::kOwnerCapacity);
  EXPECT_EQ(events[3].sequence, 4U);
  EXPECT_EQ(events.back().sequence, heard);
}

TEST(EventLogTest, OwnersThatComeAndGoDoNotMakeItGrowForEver) {
  EventLog log(nullptr);
  log.Add({.kind = "chip_reset"});
  for (size_t i = 0; i < 3 * EventLog::kMaxOwnerRings; ++i)
    log.Add({.kind = "requested", .owner = absl::StrCat("owner", i)});
  EXPECT_EQ(log.After(0).size(), EventLog::kMaxOwnerRings);
  EXPECT_EQ(log.After(0)[0].kind, "chip_reset");
}

}  // namespace
}  // namespace berth
