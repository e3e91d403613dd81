#include "base/hash.h"

#include <gtest/gtest.h>
#include <xxhash.h>

#include <algorithm>
#include <random>
#include <string>

namespace berth {
namespace {

TEST(HashTest, IsThePackagedLibrarysAtAnyLengthAndAlignmentAndInAnyPieces) {
  std::mt19937 random(1);
  std::string text(70'000, '\0');
  std::ranges::generate(text, [&] { return static_cast<char>(random()); });
  for (size_t size = 0; size < 65'000; size += 1 + size / 16) {
    const Bytes bytes = AsBytes(text).subspan(random() % 64, size);
    const uint64_t expected = XXH3_64bits(bytes.data(), size);
    EXPECT_EQ(Hash64(bytes), expected) << size;
    const size_t cut = random() % (size + 1);
    Hasher hasher;
    hasher.Add(bytes.first(cut));
    hasher.Add(bytes.subspan(cut));
    EXPECT_EQ(hasher.Finish(), expected) << size << " cut at " << cut;
  }
}

}  // namespace
}  // namespace berth
