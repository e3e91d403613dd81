# __SKIP_WORKSPACE_SUFFIX__
# The line above stops Bazel from declaring repositories that it would download.
# What it needs of them is declared here, from local files.

workspace(name = "berth")

load("@bazel_tools//tools/cpp:cc_configure.bzl", "cc_configure")
load("@bazel_tools//tools/osx:xcode_configure.bzl", "xcode_configure")
load("//third_party/conda:repositories.bzl", "environment_programs", "toolchain_libraries")

local_repository(
    name = "platforms",
    path = __embedded_dir__ + "/platforms",
)

local_repository(
    name = "internal_platforms_do_not_use",
    path = __embedded_dir__ + "/platforms",
)

local_config_platform(name = "local_config_platform")

load("@internal_platforms_do_not_use//host:extension.bzl", "host_platform_repo")

host_platform_repo(name = "host_platform")

local_repository(
    name = "rules_cc",
    path = "third_party/rules_cc",
)

cc_configure()

xcode_configure("@bazel_tools//tools/osx:xcode_locator.m")

toolchain_libraries(name = "toolchain")

environment_programs(
    name = "oracle",
    programs = [
        "curl",
        "grpcurl",
        "python",
    ],
    spec = "//tools:environments/oracle.yml",
)

environment_programs(
    name = "shaders",
    header_patterns = [
        "vk_video/*.h",
        "vulkan/*.h",
    ],
    headers = "include",
    programs = [
        "glslc",
        "spirv-as",
        "spirv-dis",
        "spirv-opt",
    ],
    spec = "//tools:environments/shaders.yml",
)

environment_programs(
    name = "cuda",
    header_patterns = [
        "cuda.h",
        "cudaTypedefs.h",
        "nvml.h",
    ],
    headers = "targets/x86_64-linux/include",
    programs = [
        "cuobjdump",
        "nvcc",
    ],
    spec = "//tools:environments/cuda.yml",
)

environment_programs(
    name = "yaml",
    archive = "lib/libyaml.a",
    header_patterns = ["yaml.h"],
    headers = "include",
    spec = "//tools:environments/yaml.yml",
)

environment_programs(
    name = "lavapipe",
    spec = "//tools:environments/lavapipe.yml",
)

environment_programs(
    name = "llama",
    spec = "//tools:environments/llama.yml",
)

environment_programs(
    name = "kubernetes",
    programs = [
        "etcd",
        "helm",
        "kube-apiserver",
        "kube-controller-manager",
        "kube-scheduler",
        "kubectl",
        "kubelet",
    ],
    spec = "//tools:environments/kubernetes.yml",
)

environment_programs(
    name = "lint",
    programs = ["clang-tidy"],
    spec = "//tools:environments/lint.yml",
)
