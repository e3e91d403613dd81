#include "base/file.h"

#include <sys/stat.h>

#include "base/testing.h"

namespace berth {
namespace {

TEST(FileTest, AnAbandonedReplacementKeepsTheOldFileAndLeavesNothing) {
  const auto folder = NewTestFolder();
  ASSERT_OK(WriteFile(folder / "file", "old"));
  {
    ReplacementFile replacement = Must(ReplacementFile::Create(folder / "file"));
    ASSERT_OK(replacement.file().WriteAt(0, AsBytes(std::string("new"))));
  }
  EXPECT_EQ(Must(ReadFile(folder / "file", 10)), "old");
  EXPECT_EQ(std::ranges::distance(std::filesystem::directory_iterator(folder)), 1);
}

TEST(FileTest, AnOpenFileOutlivesItsReplacement) {
  const auto path = NewTestFolder() / "file";
  ASSERT_OK(WriteFile(path, "old"));
  const File file = Must(File::OpenForReading(path));
  ASSERT_OK(WriteFile(path, "new"));
  std::string contents(3, '\0');
  ASSERT_OK(file.ReadAt(0, AsMutableBytes(contents)));
  EXPECT_EQ(contents, "old");
  EXPECT_THAT(file.ReadAt(1, AsMutableBytes(contents)), FailsWith("truncated"));
}

TEST(FileTest, RefusesPipesFoldersAndOversizedFiles) {
  const auto folder = NewTestFolder();
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  ASSERT_OK(WriteFile(folder / "file", "12345"));
  EXPECT_THAT(File::OpenForReading(folder / "pipe"), FailsWith("not a regular file"));
  EXPECT_THAT(WriteFile(folder / "pipe", ""), FailsWith("not a regular file"));
  EXPECT_THAT(File::OpenForReading(folder), FailsWith("is a folder"));
  EXPECT_THAT(ReadFile(folder / "file", 4), FailsWith("the limit is 4"));
}

}  // namespace
}  // namespace berth
