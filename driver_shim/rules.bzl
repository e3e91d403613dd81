"""Links a driver."""

def berth_plugin(name, **kwargs):
    """Declares a shared library that exports berth_get_driver_api and nothing else.

    Args:
      name: libberth_NAME.so
      **kwargs: passed on to the cc_binary.
    """
    native.cc_binary(
        name = name,
        additional_linker_inputs = ["//driver_shim:exports.lds"],
        linkopts = select({
            "@platforms//os:macos": ["-Wl,-exported_symbol,_berth_get_driver_api"],
            "//conditions:default": ["-Wl,--version-script=$(location //driver_shim:exports.lds)"],
        }),
        linkshared = True,
        **kwargs
    )
