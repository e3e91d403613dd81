#include "server/rpc/decode.h"

#include <zlib.h>

#include <random>

#include "base/testing.h"
#include "google/protobuf/descriptor.pb.h"

namespace berth::rpc {
namespace {

// Any message with nested messages, strings and packed numbers will do.
using Message = google::protobuf::SourceCodeInfo;

std::string Deflate(const std::string& plain) {
  uLongf size = compressBound(plain.size());
  std::string compressed(size, '\0');
  CHECK_EQ(compress(reinterpret_cast<Bytef*>(compressed.data()), &size,
                    reinterpret_cast<const Bytef*>(plain.data()), plain.size()),
           Z_OK);
  return compressed.substr(0, size);
}

std::string Repeated(std::string_view bytes, size_t count) {
  std::string all;
  for (size_t i = 0; i < count; ++i) all += bytes;
  return all;
}

TEST(InflateTest, GivesTheBytesUpToItsLimitAndRefusesDamage) {
  const std::string plain = Repeated("harbour", 30'000);
  const std::string compressed = Deflate(plain);
  EXPECT_EQ(Must(Inflate(compressed, plain.size())), plain);
  EXPECT_THAT(Inflate(compressed, plain.size() - 1), FailsWith("once it is decompressed"));
  for (const std::string& bad : {compressed.substr(0, 100), compressed + "x", plain, std::string()})
    EXPECT_THAT(Inflate(bad, plain.size()), FailsWith("damaged"));
}

TEST(ParsedSizeTest, CountsEmptyFieldsWhetherTheyAreKnownOrNot) {
  using namespace std::string_view_literals;
  for (const std::string_view field : {"\x0A\x00"sv, "\x7A\x00"sv}) {
    EXPECT_TRUE(ParsedSize(Repeated(field, kMaxStringsAndMessages), *Message::descriptor()).ok());
    EXPECT_THAT(ParsedSize(Repeated(field, kMaxStringsAndMessages + 1), *Message::descriptor()),
                FailsWith("more than 65536"));
  }
}

TEST(ParsedSizeTest, IsWithinAFactorOfTwoOfWhatProtobufReportsForNumbers) {
  Message message;
  message.add_location()->mutable_path()->Resize(100'000, 1);
  const uint64_t estimate = Must(ParsedSize(message.SerializeAsString(), *Message::descriptor()));
  EXPECT_GT(estimate, message.SpaceUsedLong() / 2);
  EXPECT_LT(estimate, message.SpaceUsedLong() * 2);
}

TEST(ParsedSizeTest, NeverRefusesDamagedBytesThatProtobufTakesUnlessTheyHaveAGroup) {
  Message message;
  for (int i = 0; i < 4; ++i) {
    auto& location = *message.add_location();
    location.mutable_path()->Resize(3, 300 * i);
    location.add_leading_detached_comments("a comment");
  }
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 2000; ++round) {
    std::string bytes = message.SerializeAsString();
    const auto changed = static_cast<char>(random());
    if ((changed & 7) == 3) continue;
    bytes[random() % bytes.size()] = changed;
    if (ParsedSize(bytes, *Message::descriptor()).ok()) continue;
    ++refused;
    EXPECT_FALSE(Message().ParseFromString(bytes)) << round;
  }
  EXPECT_GT(refused, 100);
}

}  // namespace
}  // namespace berth::rpc
