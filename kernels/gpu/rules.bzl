"""Compiles the GPU kernels, and puts the results into libraries."""

def spirv_modules(name, src, hdrs, kernels):
    """Compiles a shader once for each kernel.

    Args:
      name: what the rules' names start with.
      src: the shader.
      hdrs: what it includes.
      kernels: the values of KERNEL.

    Returns:
      The files, KERNEL.spv.
    """
    for kernel in kernels:
        native.genrule(
            name = "%s_%s" % (name, kernel),
            srcs = [src] + hdrs,
            outs = [kernel + ".spv"],
            cmd = "$(location compile_shader.sh) $$(dirname $(location @shaders//:glslc)) " +
                  "$(location %s) %s $@" % (src, kernel),
            tools = ["compile_shader.sh", "@shaders//:glslc", "@shaders//:programs"],
        )
    return [kernel + ".spv" for kernel in kernels]

def cuda_binary(name, src, hdrs, out, architectures):
    """Compiles a fat binary. A register spill or a stack in any kernel fails the build.

    Args:
      name: the rule's name.
      src: the .cu file.
      hdrs: what it includes.
      out: the fat binary.
      architectures: those that get machine code. Later cards get PTX.
    """

    # The source differs only in having tensor cores from 8.0 on, so it is translated twice.
    targets = ["-gencode=arch=compute_%d,code=sm_%d" % (min(each, 80), each) for each in architectures]
    targets.append("-gencode=arch=compute_80,code=compute_80")
    native.genrule(
        name = name,
        srcs = [src] + hdrs,
        outs = [out],
        cmd = " ".join([
            "$(location @cuda//:nvcc) -ccbin $(location @toolchain//:x86_64-conda-linux-gnu-g++) -std=c++20 -I. --fatbin",
            "--fmad=false",  # So that all kernels round alike.
            "--diag-suppress 128",  # Code that is not reached with some types.
            "--Werror all-warnings -Xptxas --warn-on-spills,--warn-on-local-memory-usage",
            "$(location %s) -o $@" % src,
        ] + targets),
        tools = ["@cuda//:nvcc", "@toolchain//:x86_64-conda-linux-gnu-g++"],
    )

def embedded_files(name, srcs, function):
    """Declares a library whose `function`, of embedded.h, gives each file by its base name.

    Args:
      name: the library's name.
      srcs: the files.
      function: the name to define.
    """
    native.genrule(
        name = name + "_source",
        srcs = srcs,
        outs = [name + "_files.cc"],
        cmd = "$(location embed.sh) %s $(SRCS) >$@" % function,
        tools = ["embed.sh"],
    )
    native.cc_library(
        name = name,
        srcs = [name + "_files.cc"],
        hdrs = ["embedded.h"],
        additional_compiler_inputs = srcs,
    )
