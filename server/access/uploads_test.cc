#include "server/access/uploads.h"

#include <algorithm>
#include <thread>

#include "base/sha.h"
#include "base/status.h"
#include "base/testing.h"
#include "calbin/calbin.h"
#include "runtime/testing.h"
#include "server/access/gate.h"

namespace berth {
namespace {

namespace fs = std::filesystem;
using std::chrono::seconds;
using testing::ElementsAre;

std::string Version(uint32_t seed) { return Must(ReadFile(TinyPath(seed), kGiB)); }

TEST(UploadsTest, AnOwnerThatAnnouncesItsWholeQuotaKeepsOnlyItselfOut) {
  const auto uploads = Must(Uploads::Open({.folder = NewTestFolder(), .quota = 8 * kMiB}));
  auto stalled = Must(uploads->Begin("red", {"all", 8 * kMiB}, {}));
  EXPECT_THAT(uploads->Begin("red", {"more", 1000}, {}), FailsWith("its owner's --upload-quota"));
  EXPECT_TRUE(uploads->Begin("blue", {"all", 8 * kMiB}, {}).ok());
  EXPECT_TRUE(uploads->Begin(std::nullopt, {"all", 8 * kMiB}, {}).ok());
  stalled.reset();
  EXPECT_TRUE(uploads->Begin("red", {"all", 8 * kMiB}, {}).ok());
}

TEST(UploadsTest, ATrickleIsAStallAndSteadyProgressIsNot) {
  const auto uploads = Must(Uploads::Open({.folder = NewTestFolder(), .timeout = seconds(30)}));
  Time now;
  const auto incoming = Must(uploads->Begin("red", {"slow", kMiB}, now));
  const std::string part = "BERTHCAL" + std::string(IncomingUpload::kLeastProgressBytes, 'x');
  for (int i = 0; i < 4; ++i) {
    now += seconds(29);
    EXPECT_TRUE(incoming->CheckProgress(now).ok());
    ASSERT_TRUE(incoming->Add({part}, now).ok());
  }
  ASSERT_TRUE(incoming->Add({"x"}, now + seconds(29)).ok());
  EXPECT_THAT(incoming->CheckProgress(now + seconds(30)), FailsWith("stalled"));
}

class ReplacedUploadTest : public testing::Test {
 protected:
  absl::Status Send(const std::string& bytes) {
    BERTH_ASSIGN_OR_RETURN(auto incoming, session_.BeginUpload({"app", bytes.size()}));
    const absl::Status added = incoming->Add({bytes, Sha256Hex(bytes)}, {});
    return session_.EndUpload(std::move(incoming), added);
  }

  std::vector<std::string> Files() const {
    std::vector<std::string> names;
    for (const auto& entry : fs::directory_iterator(path_.parent_path()))
      names.push_back(entry.path().filename());
    std::ranges::sort(names);
    return names;
  }

  const std::unique_ptr<Runtime> runtime_ = Must(Runtime::Create(TestOptions()));
  // Three versions fit.
  const uint64_t quota_ = 3 * std::max<uint64_t>(Version(1).size(), kMiB);
  Gate gate_{*runtime_, {}, Must(Uploads::Open({.folder = NewTestFolder(), .quota = quota_})), {}};
  const Session session_ = Must(gate_.Admit({}));
  const fs::path path_ = gate_.uploads()->PathOf({}, "app");
};

TEST_F(ReplacedUploadTest, TheVersionThatServesIsKeptUntilNoModelServesIt) {
  ASSERT_TRUE(Send(Version(1)).ok());
  for (const char* name : {"one", "two"})
    ASSERT_TRUE(session_.Load({.name = name, .path = "app.calbin"}).ok());
  const std::string kept = "app.calbin." + Must(session_.Model("one")).digest;
  for (const uint32_t seed : {2, 3}) ASSERT_TRUE(Send(Version(seed)).ok());
  EXPECT_THAT(Files(), ElementsAre("app.calbin", kept));
  EXPECT_EQ(Must(ReadFile(path_.parent_path() / kept, kGiB)), Version(1));
  EXPECT_EQ(Must(session_.ListUploads()).size(), 1);
  EXPECT_THAT(session_.BeginUpload({"other", quota_ / 3 + 1}), FailsWith("--upload-quota"));

  ASSERT_TRUE(session_.Load({.name = "one", .replace = true}).ok());
  EXPECT_THAT(Files(), ElementsAre("app.calbin", kept));
  ASSERT_TRUE(session_.Unload("two").ok());
  EXPECT_THAT(Files(), ElementsAre("app.calbin"));
}

TEST_F(ReplacedUploadTest, ALoadThatRacesWithUploadsAlwaysHasItsFile) {
  const std::array versions = {Version(1), Version(2)};
  ASSERT_TRUE(Send(versions[0]).ok());
  for (size_t round = 1; round <= 10; ++round) {
    {
      const std::jthread sender([&] { EXPECT_TRUE(Send(versions[round % 2]).ok()); });
      ASSERT_TRUE(session_.Load({.name = "app", .replace = true}).ok());
    }
    const std::string digest = Must(session_.Model("app")).digest;
    EXPECT_TRUE(Exists(path_.native() + "." + digest) ||
                Must(Calbin::Open(path_))->digest() == digest);
  }
}

}  // namespace
}  // namespace berth
