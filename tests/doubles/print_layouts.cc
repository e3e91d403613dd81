// Prints the fragment layouts of the 8-bit tensor-core instruction, as CUTLASS has them: for each
// lane and each of its values, the element's index in a column-major matrix.

#include <cstdio>
#include <cute/atom/mma_traits_sm80.hpp>

namespace {

template <typename Layout>
void Print(const char* name, Layout layout) {
  const int values = cute::size<1>(layout);
  std::printf("inline constexpr int %s[32][%d] = {", name, values);
  for (int lane = 0; lane < 32; ++lane) {
    std::printf("{");
    for (int i = 0; i < values; ++i) std::printf("%d,", static_cast<int>(layout(lane, i)));
    std::printf("},");
  }
  std::printf("};\n");
}

}  // namespace

int main() {
  using Traits = cute::MMA_Traits<cute::SM80_16x8x32_S32S8S8S32_TN>;
  Print("kLayoutOfA", Traits::ALayout());
  Print("kLayoutOfB", Traits::BLayout());
  Print("kLayoutOfC", Traits::CLayout());
}
