#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/testing.h"
#include "server/kubelet/leases.h"
#include "server/kubelet/offers.h"
#include "server/kubelet/options.h"

namespace berth::kubelet {
namespace {

using std::chrono::seconds;
using testing::ElementsAre;
using testing::IsEmpty;

// Boards a, b and c, with four chips each, in two domains.
std::vector<DeviceReport> Boards() {
  std::vector<DeviceReport> boards;
  for (const std::string board : {"a", "b", "c"}) {
    boards.push_back({.id = board, .driver = "sim"});
    for (const std::string chip : {"0", "1", "2", "3"})
      boards.back().chips.push_back(
          {.id = board + chip, .reset_domain = board + (chip < "2" ? "0" : "2")});
  }
  return boards;
}

TEST(Offers, ADomainIsOneOffer) {
  const std::vector<Offer> offers = ListOffers(Boards(), /*by_domain=*/true);
  ASSERT_EQ(offers.size(), 6);
  EXPECT_EQ(offers[3].id, "b2");
  EXPECT_THAT(offers[3].chips, ElementsAre("b2", "b3"));
}

TEST(Offers, AnAbsentCardIsNotOffered) {
  std::vector<DeviceReport> boards = Boards();
  boards[0].absent = true;
  const std::vector<Offer> offers = ListOffers(boards, /*by_domain=*/false);
  ASSERT_EQ(offers.size(), 8);
  EXPECT_EQ(offers[0].id, "b0");
}

TEST(Offers, PrefersTheFullestBoardThatIsEnough) {
  const std::vector<Offer> offers = ListOffers(Boards(), /*by_domain=*/false);
  const Ids free = {"a0", "a1", "a2", "a3", "b3", "c1", "c2"};
  EXPECT_THAT(Prefer(offers, free, {}, 1), ElementsAre("b3"));
  EXPECT_THAT(Prefer(offers, free, {}, 2), ElementsAre("c1", "c2"));
  EXPECT_THAT(Prefer(offers, free, {"a3"}, 2), ElementsAre("a0", "a3"));
  EXPECT_THAT(Prefer(offers, free, {}, 5), ElementsAre("a0", "a1", "a2", "a3", "b3"));
  EXPECT_THAT(Prefer(offers, {"b3", "unknown"}, {}, 2), ElementsAre("b3"));
}

TEST(Offers, WithholdsWhatIsOutOrAnOperators) {
  const std::vector<ChipReport> chips = {{.id = "free"},
                                         {.id = "failed", .state = ChipState::kFailed},
                                         {.id = "cordoned", .state = ChipState::kCordoned},
                                         {.id = "loaded", .models = {"chat"}},
                                         {.id = "reserved"},
                                         {.id = "leased", .models = {"pod/chat"}},
                                         {.id = "slow", .state = ChipState::kRecovering}};
  const std::vector<VirtualDevice> devices = {{.chips = {"reserved"}},
                                              {.chips = {"leased"}, .labels = {{"kind", "pod"}}}};
  EXPECT_TRUE(Withholding(kClaimKind).Decide(chips, devices, {}).contains("leased"));
  Withholding withholding(kPodKind);
  EXPECT_THAT(withholding.Decide(chips, devices, {}),
              ElementsAre("cordoned", "failed", "loaded", "reserved"));
  EXPECT_TRUE(withholding.Decide(chips, devices, Leases::Time(kRecoveryPatience)).contains("slow"));
}

class LeasesTest : public testing::Test, public Provisioner {
 protected:
  std::string NewName() override { return std::to_string(++count_); }
  absl::Status Open(const Lease& lease) override {
    folders_.insert(lease.name);
    open_.try_emplace(lease.name);
    return absl::OkStatus();
  }
  absl::Status Close(const Lease& lease) override {
    if (refusal_.ok()) open_.erase(lease.name);
    return refusal_;
  }
  void RemoveFolder(const Lease& lease) override { folders_.erase(lease.name); }
  bool HasBeenCalled(const Lease& lease) override { return called_.contains(lease.name); }
  void NamePod(const Lease& lease, const std::string& pod) override { open_.at(lease.name) = pod; }
  absl::Status Save(const std::vector<Lease>& leases) override {
    saved_ = leases;
    return absl::OkStatus();
  }

  std::string Allocate(const Ids& ids) { return leases_.Allocate(ids, ids, now_).value(); }
  // Kubelet gives the same answer throughout.
  void Pass(seconds time, const Leases::Pods& pods) {
    EXPECT_OK(leases_.Review(pods, now_));
    EXPECT_OK(leases_.Review(pods, now_ += time));
  }

  int count_ = 0;
  Ids folders_, called_;
  std::map<std::string, std::string> open_;  // To its pod.
  std::vector<Lease> saved_;
  absl::Status refusal_;
  Leases::Time now_;
  Leases leases_{*this};
};

TEST_F(LeasesTest, TheNextPodGetsNothingOfTheLast) {
  ASSERT_EQ(Allocate({"a", "b"}), "1");
  ASSERT_OK(leases_.Start({"a", "b"}, now_));
  ASSERT_EQ(Allocate({"b"}), "2");
  called_ = {"2"};
  EXPECT_EQ(Allocate({"b"}), "3");
  EXPECT_THAT(folders_, ElementsAre("3"));
  EXPECT_EQ(open_.size(), 1);
}

TEST_F(LeasesTest, NoPodGetsChipsThatCouldNotBeCleared) {
  called_ = {Allocate({"a"})};
  refusal_ = absl::InternalError("the disk is full");
  EXPECT_EQ(leases_.Allocate({"a"}, {"a"}, now_).status(), refusal_);
  refusal_ = absl::OkStatus();
  EXPECT_EQ(Allocate({"a"}), "2");
}

TEST_F(LeasesTest, AnInitContainerWithTheSameChipsSharesTheLease) {
  const std::string first = Allocate({"a"});
  EXPECT_EQ(Allocate({"a"}), first);
}

TEST_F(LeasesTest, ContainersWithOverlappingChipsTakeTurns) {
  const std::string init = Allocate({"a", "b"});
  const std::string app = Allocate({"a"});
  ASSERT_OK(leases_.Start({"a", "b"}, now_));
  Pass(seconds(100), {{"a", "pod"}});
  EXPECT_THAT(open_, ElementsAre(std::pair(init, "pod")));
  ASSERT_OK(leases_.Start({"a"}, now_));
  Pass(seconds(100), {{"a", "pod"}});
  EXPECT_THAT(open_, ElementsAre(std::pair(app, "pod")));
}

TEST_F(LeasesTest, APodThatLeavesTheListIsClearedSoonAndOneThatNeverCameLater) {
  Allocate({"a"});
  Allocate({"b"});
  Pass(seconds(1), {{"a", "pod"}});
  Pass(kAbsencePatience, {});
  EXPECT_THAT(open_, ElementsAre(std::pair("2", "")));
  Pass(kArrivalPatience, {});
  EXPECT_THAT(open_, IsEmpty());
  Pass(kFolderPatience, {});
  EXPECT_THAT(folders_, IsEmpty());
  EXPECT_THAT(saved_, IsEmpty());
}

TEST_F(LeasesTest, ARestartedKubeletGetsTimeAndCanCorrectItself) {
  Allocate({"a"});
  Pass(seconds(1), {{"a", "pod"}});
  leases_.LoseContact();
  Pass(kArrivalPatience - seconds(1), {});
  EXPECT_EQ(open_.size(), 1);
  Pass(seconds(1), {});
  EXPECT_THAT(open_, IsEmpty());
  Pass(seconds(1), {{"a", "pod"}});
  EXPECT_THAT(open_, ElementsAre(std::pair("1", "pod")));
}

TEST_F(LeasesTest, AStaleListDoesNotNameTheNewLease) {
  now_ += seconds(1);
  Allocate({"a"});
  ASSERT_OK(leases_.Review({{"a", "earlier"}}, now_ - seconds(1)));
  EXPECT_THAT(open_, ElementsAre(std::pair("1", "")));
}

TEST_F(LeasesTest, ARestoredLeaseCountsAsUsedAndKeepsItsChipsUnderAnyIds) {
  Allocate({"a"});
  open_.clear();
  Leases restored(*this);
  ASSERT_OK(restored.Restore(saved_, now_));
  EXPECT_EQ(open_.size(), 1);
  EXPECT_TRUE(restored.IsTakenOtherwise({.id = "board", .chips = {"a", "b"}}));
  EXPECT_FALSE(restored.IsTakenOtherwise({.id = "a", .chips = {"a"}}));
  EXPECT_EQ(restored.Allocate({"a"}, {"a"}, now_).value(), "2");
}

}  // namespace
}  // namespace berth::kubelet
