# What it takes to build Berth: Bazel, a compiler and prebuilt libraries.
channels:
  - conda-forge
dependencies:
  - bazel=7.7.1
  - clangxx_impl_linux-64=22
  # The sanitizers' and libFuzzer's runtimes, and the symbolizer for their reports.
  - compiler-rt=22
  - llvm-tools=22
  # The C++ library, and the compiler of the CPU kernels: see tools/toolchain/cc.
  - gxx_linux-64=14.4
  # The oldest glibc that the binaries run on.
  - sysroot_linux-64=2.28
  - lld=22.1
  - pkg-config=0.29
  - patchelf=0.19
  - libgrpc=1.78
  - libprotobuf=6.33
  - libabseil=20260107
  - openssl=3.6
  - gtest=1.17
  - gmock=1.17
  - benchmark=1.9
  - libhwy=1.4
  - nlohmann_json=3.12
  - xxhash=0.8
  - pcre2=10.47
  - libutf8proc=2.11
  - libcurl=8
  - cli11=2.7
  - ftxui=6.1
  - prometheus-cpp=1.3
  - cpp-httplib=0.43
  - onnx=1.21
  - libjpeg-turbo=3
  - libpng=1.6
  - libarchive=3.8
