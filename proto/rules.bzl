"""Generates C++ from .proto files with the toolchain's protoc."""

def cc_proto(name, src, grpc = False, **kwargs):
    """Declares a cc_library for one .proto file that imports no other of ours.

    Args:
      name: the library's name.
      src: the .proto file.
      grpc: whether to generate its services too.
      **kwargs: passed on to the cc_library.
    """
    stems = [src.removesuffix(".proto") + suffix for suffix in [".pb"] + [".grpc.pb"] * int(grpc)]
    command = "$(location @toolchain//:protoc) $(location %s) --cpp_out=$(GENDIR)" % src
    if grpc:
        command += " --grpc_out=$(GENDIR)"
        command += " --plugin=protoc-gen-grpc=$(location @toolchain//:grpc_cpp_plugin)"
    native.genrule(
        name = name + "_sources",
        srcs = [src],
        outs = [stem + extension for stem in stems for extension in [".h", ".cc"]],
        cmd = command,
        tools = ["@toolchain//:grpc_cpp_plugin", "@toolchain//:protoc"],
    )
    native.cc_library(
        name = name,
        srcs = [stem + ".cc" for stem in stems],
        hdrs = [stem + ".h" for stem in stems],
        copts = ["-w"],
        deps = ["@toolchain//:protobuf"] + ["@toolchain//:grpc"] * int(grpc),
        **kwargs
    )
