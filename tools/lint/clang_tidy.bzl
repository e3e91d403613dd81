"""Runs clang-tidy on each source file of a C or C++ target, as a cached action.

The output group `clang_tidy` lints all of a target. A group named by a source's path lints that file.
"""

load("@toolchain//:prefix.bzl", "TOOLCHAIN_PREFIX")

_TRIPLE = "x86_64-conda-linux-gnu"

def _precompiled_header_flags(source, variables):
    """Parsing the libraries' headers would take most of clang-tidy's time."""
    if source.extension == "c":
        return []

    # Clang takes the header only with the options that tools/toolchain/prepare.sh made it with.
    flags = ["-fclang-abi-compat=17", "-fPIC", "-fstack-protector", "-ffp-contract=off", "-U_FORTIFY_SOURCE"]
    if source.basename.endswith("_test.cc"):
        return flags + ["-include-pch", variables["gtest_pch"]]
    has_grpc = source.path.startswith("server/") or source.path.startswith("tools/cli/")
    return flags + ["-D_FORTIFY_SOURCE=1", "-O2", "-include-pch", variables["grpc_pch" if has_grpc else "common_pch"]]

def _compiler_flags(source, compilation, generated_folder):
    # Generated headers are not linted, and clang-tidy passes over a system header sooner.
    quote_includes = [folder for folder in compilation.quote_includes.to_list() if folder != generated_folder]
    return [
        "-std=c11" if source.extension == "c" else "-std=c++20",
        "-DNDEBUG",
        "-Wreserved-identifier",
        "-Wthread-safety",
        # One instruction set's copy of each kernel is enough to lint.
        "-DHWY_COMPILE_ONLY_STATIC",
        "--target=" + _TRIPLE,
        "--gcc-toolchain=" + TOOLCHAIN_PREFIX,
        "--sysroot=%s/%s/sysroot" % (TOOLCHAIN_PREFIX, _TRIPLE),
        "-isystem" + TOOLCHAIN_PREFIX + "/include",
        "-isystem" + generated_folder,
    ] + ["-iquote" + folder for folder in quote_includes] + [
        flag + folder
        for flag, folders in [("-I", compilation.includes), ("-isystem", compilation.system_includes), ("-D", compilation.local_defines)]
        for folder in folders.to_list()
    ]

def _clang_tidy(target, context):
    if CcInfo not in target:
        return []
    compilation = target[CcInfo].compilation_context
    stamps = {}
    for source in getattr(context.rule.files, "srcs", []):
        if not source.is_source or source.extension not in ["c", "cc"]:
            continue
        stamp = context.actions.declare_file("%s.%s.tidy" % (target.label.name, source.basename))
        context.actions.run_shell(
            command = '"$@" && touch ' + stamp.path,
            arguments = [
                            context.file._program.path,
                            "--quiet",
                            "--load=" + context.file._plugin.path,
                            "--config-file=" + context.file._config.path,
                            source.path,
                            "--",
                        ] + _compiler_flags(source, compilation, context.bin_dir.path) +
                        _precompiled_header_flags(source, context.var),
            inputs = depset(
                [source, context.file._config, context.file._plugin, context.file._program],
                transitive = [compilation.headers],
            ),
            outputs = [stamp],
            mnemonic = "ClangTidy",
            progress_message = "Linting " + source.short_path,
        )
        stamps[source.short_path] = depset([stamp])
    return [OutputGroupInfo(clang_tidy = depset(transitive = stamps.values()), **stamps)]

clang_tidy = aspect(
    implementation = _clang_tidy,
    attrs = {
        "_config": attr.label(default = "//:.clang-tidy", allow_single_file = True),
        "_plugin": attr.label(default = "//tools/lint:own_code_only.so", allow_single_file = True),
        "_program": attr.label(default = "@lint//:clang-tidy", allow_single_file = True),
    },
)
