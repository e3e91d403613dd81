// berth-random-gguf LAYERS WIDTH FFN_WIDTH BITS FILE: writes a Llama with random Q8_0 or Q4_0
// weights and no tokenizer. The widths are multiples of 512.

#include <array>
#include <fstream>
#include <iostream>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace berth {
namespace {

constexpr uint64_t kVocabulary = 32768;
constexpr uint64_t kHeadWidth = 128;
// GGUF's numbers for the types of tensors, and of values.
enum : uint32_t { kF32 = 0, kQ4 = 2, kQ8 = 8 };
enum : uint32_t { kInteger = 4, kReal = 6, kText = 8 };

struct Tensor {
  uint64_t bytes(uint32_t bits) const {
    return rows == 1 ? 4 * columns : rows * columns / 32 * (2 + 4 * bits);
  }

  std::string name;
  uint64_t rows;
  uint64_t columns;
};

template <typename... Numbers>
std::string Packed(Numbers... numbers) {
  return (std::string(reinterpret_cast<const char*>(&numbers), sizeof(numbers)) + ...);
}

std::string Text(const std::string& text) { return Packed(uint64_t{text.size()}) + text; }

std::string Header(const std::vector<Tensor>& tensors, uint32_t layers, uint32_t width,
                   uint32_t ffn_width, uint32_t bits) {
  const auto count = [](const char* key, uint32_t value) {
    return Text(absl::StrCat("llama.", key)) + Packed(kInteger, value);
  };
  const std::array keys = {Text("general.architecture") + Packed(kText) + Text("llama"),
                           Text("llama.attention.layer_norm_rms_epsilon") + Packed(kReal, 1e-5F),
                           count("block_count", layers),
                           count("context_length", 1024),
                           count("embedding_length", width),
                           count("feed_forward_length", ffn_width),
                           count("attention.head_count", width / kHeadWidth),
                           count("attention.head_count_kv", width / kHeadWidth / 4)};
  std::string header =
      "GGUF" + Packed(uint32_t{3}, uint64_t{tensors.size()}, uint64_t{keys.size()});
  for (const std::string& key : keys) header += key;
  for (uint64_t offset = 0; const Tensor& tensor : tensors) {
    header += Text(tensor.name + ".weight");
    header += tensor.rows == 1
                  ? Packed(uint32_t{1}, tensor.columns, kF32, offset)
                  : Packed(uint32_t{2}, tensor.columns, tensor.rows, bits == 4 ? kQ4 : kQ8, offset);
    offset += tensor.bytes(bits);
  }
  header.resize((header.size() + 31) / 32 * 32);
  return header;
}

bool Write(uint32_t layers, uint32_t width, uint32_t ffn_width, uint32_t bits, const char* path) {
  std::vector<Tensor> tensors = {{"token_embd", kVocabulary, width}, {"output_norm", 1, width}};
  for (uint32_t layer = 0; layer < layers; ++layer) {
    for (Tensor tensor : std::initializer_list<Tensor>{{"attn_norm", 1, width},
                                                       {"attn_q", width, width},
                                                       {"attn_k", width / 4, width},
                                                       {"attn_v", width / 4, width},
                                                       {"attn_output", width, width},
                                                       {"ffn_norm", 1, width},
                                                       {"ffn_gate", ffn_width, width},
                                                       {"ffn_up", ffn_width, width},
                                                       {"ffn_down", width, ffn_width}}) {
      tensor.name = absl::StrCat("blk.", layer, ".", tensor.name);
      tensors.push_back(tensor);
    }
  }
  std::ofstream file(path, std::ios::binary);
  file << Header(tensors, layers, width, ffn_width, bits);
  std::mt19937_64 random(1);
  // 2^-13 or 2^-9 as an f16, with either sign.
  const auto scale = [&] {
    return static_cast<uint16_t>((bits == 4 ? 0x1800 : 0x0800) | (random() & 0x8000));
  };
  for (const Tensor& tensor : tensors) {
    std::string data;
    while (data.size() < tensor.bytes(bits)) {
      data += tensor.rows == 1 ? Packed(1.0F) : Packed(scale(), random(), random());
      if (tensor.rows > 1 && bits == 8) data += Packed(random(), random());
    }
    file << data;
  }
  return file.flush().good();
}

}  // namespace
}  // namespace berth

int main(int argc, char** argv) {
  std::array<uint32_t, 4> sizes{};
  bool is_valid = argc == 6;
  for (size_t i = 0; is_valid && i < sizes.size(); ++i)
    is_valid = absl::SimpleAtoi(argv[i + 1], &sizes[i]);
  is_valid = is_valid && (sizes[3] == 4 || sizes[3] == 8);
  if (is_valid && berth::Write(sizes[0], sizes[1], sizes[2], sizes[3], argv[5])) return 0;
  std::cerr << (is_valid ? "cannot write the model\n"
                         : "usage: berth-random-gguf LAYERS WIDTH FFN_WIDTH 4|8 FILE\n");
  return 1;
}
