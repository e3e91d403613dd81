#!/usr/bin/env bash
# tools/toolchain/prepare.sh TOOLCHAIN BAZEL_ARGUMENT...
#
# Installs the compiler script and the precompiled headers in a Linux toolchain's folder, and prints
# the lines of a bazelrc that use them. They are named after their checksums: the names are part of
# each command line, which keys the disk cache.
set -euo pipefail

here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
toolchain=$1
exec 9>"$toolchain/berth.lock"
flock 9
checksum() { cksum | cut -d' ' -f1; }

compiler=$toolchain/bin/berth-clang-$(checksum <"$here/cc")
if [[ ! -x $compiler ]]; then
  cp "$here/cc" "$compiler.$$"
  mv "$compiler.$$" "$compiler"
fi
echo "common --repo_env=CC='$compiler' --repo_env=AR='$toolchain/bin/x86_64-conda-linux-gnu-ar'"

# Clang takes a precompiled header only with the options that it was made with, so these follow
# .bazelrc.
options=(-std=c++20 -isystem "$toolchain/include" -fPIC -fstack-protector -ffp-contract=off -DNDEBUG
  -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=1 -O2)
sanitizer=(-O1 -DNDEBUG_SANITIZER)
# Patterns of files, as --per_file_copt takes them. One must match both a path and a label.
tuned='kernels/cpu[/:].*(?<!_test)\.cc$,kernels[/:](encoding|levels)\.cc$,text[/:]sampler\.cc$'
tuned+=',benchmarks[/:]limits\.cc$'
case " $* " in
  *" --config=fuzz "*) exit ;;
  *" --config=asan "*)
    options+=("${sanitizer[@]}" "-fsanitize=address,undefined"
      "-fno-sanitize=null,nonnull-attribute,returns-nonnull-attribute")
    ;;
  *" --config=tsan "*) options+=("${sanitizer[@]}" -fsanitize=thread) ;;
  *) echo "build --per_file_copt='$tuned@-DBERTH_TUNED_FOR_GCC'" ;;
esac

# precompile HEADER FILES OPTION...: has FILES compiled with HEADER, and with further options.
makers=()
precompile() {
  local folder header
  folder=$toolchain/include/berth-$(cat "$here"/{cc,*.h} <(echo "${options[*]} ${*:3}") | checksum)
  if [[ ! -f $folder/$1.pch ]]; then
    mkdir -p "$folder"
    # A precompiled header is refused once its source's time has changed.
    for header in common.h "$1"; do [[ -f $folder/$header ]] || cp "$here/$header" "$folder"; done
    {
      "$compiler" -x c++-header -fpch-instantiate-templates "${options[@]}" "${@:3}" "$folder/$1" \
        -o "$folder/$1.$$"
      mv "$folder/$1.$$" "$folder/$1.pch"
    } &
    makers+=($!)
  fi
  local IFS=, use=("${@:3}" -include-pch "$folder/$1.pch")
  echo "build --per_file_copt='$2,-${tuned//,/,-}@${use[*]}'"
  # For tools/lint/clang_tidy.bzl.
  echo "build --define='${1%.h}_pch=$folder/$1.pch'"
}

grpc='^(//)?(server|tools/cli)[/:].*\.cc$,\.grpc\.pb\.cc$'
# A test's own code is not worth optimizing, unless it feeds and checks kernels.
tests='^(?!(//)?kernels).*_test\.cc$'
precompile common.h "\.cc$,-${grpc//,/,-},-$tests"
precompile grpc.h "$grpc,-$tests"
precompile gtest.h "$tests" -O0 -U_FORTIFY_SOURCE
for maker in "${makers[@]}"; do wait "$maker"; done
