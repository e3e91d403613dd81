#!/usr/bin/env bash
# compile_shader.sh TOOLS SOURCE KERNEL OUTPUT: one kernel as SPIR-V. TOOLS has glslc and spirv-*.
#
# GLSL can forbid fusing and reordering only for single variables. This forbids it for every
# floating-point operation, so that all kernels round alike.
set -euo pipefail

defines=("-DKERNEL=$3")
[[ $3 != Fast* ]] || defines+=(-DHAS_FAST_KERNELS)

"$1/glslc" --target-env=vulkan1.2 -Werror -I. "${defines[@]}" "$2" -o - |
  "$1/spirv-dis" --raw-id --no-header - |
  awk '{ lines[NR] = $0 }
    $1 == "OpDecorate" { last = NR }
    $3 ~ /^Op(FAdd|FSub|FMul|FDiv|VectorTimesScalar)$/ || $6 == "Fma" { exact[++count] = $1 }
    END {
      for (i = 1; i <= NR; ++i) {
        print lines[i]
        for (j = 1; i == last && j <= count; ++j) print "OpDecorate", exact[j], "NoContraction"
      }
    }' |
  "$1/spirv-as" --target-env vulkan1.2 - -o - |
  "$1/spirv-opt" --target-env=vulkan1.2 --eliminate-dead-functions -O - -o "$4"
