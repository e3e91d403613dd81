# libFuzzer, and the compiler that it needs.
channels:
  - conda-forge
dependencies:
  - clangxx_impl_linux-64=22
  - compiler-rt=22
  - llvm-tools=22
  - libstdcxx-devel_linux-64=14.4
  - libgcc-devel_linux-64=14.4
  - sysroot_linux-64=2.28
