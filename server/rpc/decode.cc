#include "server/rpc/decode.h"

#include <zlib.h>

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "base/byte_size.h"
#include "base/status.h"
#include "google/protobuf/io/coded_stream.h"

namespace berth::rpc {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

enum WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

// What a field takes apart from its contents. A number takes this much if it is an unknown field.
constexpr uint64_t kBytesPerNumber = 16;
constexpr uint64_t kBytesPerStringOrMessage = 128;
constexpr int kMaxDepth = 32;

uint64_t PackedSize(std::string_view bytes, const FieldDescriptor& field) {
  const auto varints = [&]() -> uint64_t {
    return std::ranges::count_if(bytes, [](char byte) { return (byte & 0x80) == 0; });
  };
  switch (field.type()) {
    case FieldDescriptor::TYPE_INT64:
    case FieldDescriptor::TYPE_UINT64:
    case FieldDescriptor::TYPE_SINT64:
      return 8 * varints();
    case FieldDescriptor::TYPE_INT32:
    case FieldDescriptor::TYPE_UINT32:
    case FieldDescriptor::TYPE_SINT32:
    case FieldDescriptor::TYPE_ENUM:
      return 4 * varints();
    default:
      return bytes.size();
  }
}

struct Tally {
  // Stops early once a limit is passed. Returns false if the bytes are malformed.
  bool AddMessage(std::string_view message, const Descriptor& type, int depth) {
    const auto size = static_cast<int>(message.size());
    google::protobuf::io::CodedInputStream in(reinterpret_cast<const uint8_t*>(message.data()),
                                              size);
    while (in.CurrentPosition() < size && objects <= kMaxStringsAndMessages &&
           bytes <= kMaxParsedBytes) {
      const uint32_t tag = in.ReadTag();
      const uint32_t wire_type = tag & 7;
      uint64_t value = 0;
      if (tag == 0) return false;
      if (wire_type != kDelimited) {
        bytes += kBytesPerNumber;
        if ((wire_type == kVarint && in.ReadVarint64(&value)) ||
            (wire_type == kFixed64 && in.Skip(8)) || (wire_type == kFixed32 && in.Skip(4)))
          continue;
        return false;
      }
      if (!in.ReadVarint64(&value)) return false;
      const std::string_view contents = message.substr(in.CurrentPosition(), value);
      if (contents.size() != value || !in.Skip(static_cast<int>(value)) ||
          !AddDelimited(contents, type.FindFieldByNumber(static_cast<int>(tag >> 3)), depth))
        return false;
    }
    return true;
  }

  // `field` is null if it is unknown. The parser keeps those too.
  bool AddDelimited(std::string_view contents, const FieldDescriptor* field, int depth) {
    ++objects;
    bytes += kBytesPerStringOrMessage;
    if (field != nullptr && field->message_type() != nullptr)
      return depth < kMaxDepth && AddMessage(contents, *field->message_type(), depth + 1);
    bytes +=
        field != nullptr && field->is_packable() ? PackedSize(contents, *field) : contents.size();
    return true;
  }

  uint64_t objects = 0;
  uint64_t bytes = 0;
};

}  // namespace

absl::StatusOr<std::string> Inflate(std::string_view compressed, size_t limit) {
  constexpr int kEitherHeader = 32;
  constexpr size_t kPiece = 64 << 10;
  z_stream stream = {.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(compressed.data())),
                     .avail_in = static_cast<uInt>(compressed.size())};
  if (inflateInit2(&stream, MAX_WBITS + kEitherHeader) != Z_OK)
    return absl::ResourceExhaustedError("the server has no memory to decompress the message");
  const absl::Cleanup end = [&] { inflateEnd(&stream); };
  std::string plain;
  int result = Z_OK;
  while (result == Z_OK && stream.total_out <= limit) {
    plain.resize(stream.total_out + kPiece);
    stream.next_out = reinterpret_cast<Bytef*>(plain.data() + stream.total_out);
    stream.avail_out = kPiece;
    result = inflate(&stream, Z_NO_FLUSH);
  }
  if (stream.total_out > limit) {
    return Error(absl::StatusCode::kResourceExhausted, "the message has more than ",
                 FormatBytes(limit), " once it is decompressed, which is the limit");
  }
  if (result != Z_STREAM_END || stream.avail_in > 0)
    return Invalid("the message's compressed bytes are damaged");
  plain.resize(stream.total_out);
  return plain;
}

absl::StatusOr<uint64_t> ParsedSize(std::string_view bytes, const Descriptor& type) {
  Tally tally;
  if (!tally.AddMessage(bytes, type, 0)) return Invalid("the message is not a valid ", type.name());
  if (tally.objects > kMaxStringsAndMessages) {
    return Error(absl::StatusCode::kResourceExhausted, "the message has more than ",
                 kMaxStringsAndMessages, " strings, lists and nested messages, which is the limit");
  }
  if (tally.bytes > kMaxParsedBytes) {
    return Error(absl::StatusCode::kResourceExhausted, "the message would take more than ",
                 FormatBytes(kMaxParsedBytes),
                 " once it is parsed, which is the limit. Send tensors as raw bytes.");
  }
  return tally.bytes;
}

}  // namespace berth::rpc
