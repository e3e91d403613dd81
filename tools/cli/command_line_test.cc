#include "tools/cli/command_line.h"

#include <optional>
#include <string>
#include <vector>

#include "base/testing.h"

namespace berth::cli {
namespace {

using ::testing::ElementsAre;
using ::testing::Optional;

class CommandLineTest : public testing::Test {
 protected:
  CommandLineTest() {
    line_.program().Add("--address", address_, "");
    Command run = line_.program().AddCommand("run", "", "Commands");
    run.Add("SOURCE", source_, "");
    run.AddAlternatives("Input").Add("-p,--prompt", prompt_, "");
    run.Add("--system", system_, "");
    run.Add("--count", count_, "");
    run.AddRepeated("--stop", stop_, "");
    run.AddRepeated("--load", loads_, "").NamedValue();
    run.AddList("--tokens", tokens_, "");
    run.AddSwitch("--ignore-eos", ignore_eos_, "");
  }

  absl::Status Parse(std::vector<const char*> words) {
    words.insert(words.begin(), {"berth", "run"});
    return line_.Parse(static_cast<int>(words.size()), words.data()).status();
  }

  CommandLine line_{"berth", ""};
  std::string address_ = "unset";
  std::string source_;
  std::optional<std::string> prompt_;
  std::optional<std::string> system_;
  uint32_t count_ = 7;
  std::vector<std::string> stop_ = {"default"};
  std::vector<std::string> loads_;
  std::vector<int32_t> tokens_;
  bool ignore_eos_ = false;
};

TEST_F(CommandLineTest, AnEmptyValueAfterAnEqualsSignDoesNotTakeTheNextWord) {
  ASSERT_OK(Parse({"--system=", "--ignore-eos", "--address=", "--prompt=", "model", "--stop="}));
  EXPECT_THAT(system_, Optional(std::string()));
  EXPECT_THAT(prompt_, Optional(std::string()));
  EXPECT_THAT(stop_, ElementsAre(""));
  EXPECT_EQ(address_, "");
  EXPECT_EQ(source_, "model");
  EXPECT_TRUE(ignore_eos_);
}

TEST_F(CommandLineTest, AnEmptyWordIsAValue) {
  ASSERT_OK(Parse({"-p", "hi", "--system", ""}));
  EXPECT_THAT(system_, Optional(std::string()));
}

TEST_F(CommandLineTest, AValueThatLooksLikeAnEmptyFlagIsKept) {
  ASSERT_OK(Parse({"-p", "--system=", "--stop=a=", "--", "--address="}));
  EXPECT_EQ(prompt_, "--system=");
  EXPECT_EQ(system_, std::nullopt);
  EXPECT_THAT(stop_, ElementsAre("a="));
  EXPECT_EQ(source_, "--address=");
}

TEST_F(CommandLineTest, BracketsAndBracesAreText) {
  ASSERT_OK(Parse({"-p", "{}", "--stop", "[END]", "--stop", "[a,b]", "--stop", "{}"}));
  EXPECT_EQ(prompt_, "{}");
  EXPECT_THAT(stop_, ElementsAre("[END]", "[a,b]", "{}"));
}

TEST_F(CommandLineTest, AnEmptyNumberIsRefused) {
  EXPECT_THAT(Parse({"-p", "hi", "--count=", "3"}), FailsWith("--count"));
  EXPECT_THAT(Parse({"-p", "hi", "--tokens=", "3"}), FailsWith("--tokens: it is empty"));
}

TEST_F(CommandLineTest, ANamedValueNeedsBothParts) {
  for (const char* wrong : {"", "chat", "chat=", "=file"})
    EXPECT_THAT(Parse({"-p", "hi", "--load", wrong}), FailsWith("expected a name")) << wrong;
  EXPECT_OK(Parse({"-p", "hi", "--load", "chat=file"}));
}

TEST_F(CommandLineTest, AFailureNamesTheCommandsHelp) {
  EXPECT_THAT(Parse({"-p", "hi", "--count", "-1"}), FailsWith("See `berth run --help`."));
}

}  // namespace
}  // namespace berth::cli
