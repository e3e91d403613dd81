"""Proves that the simulation can fail, by running it on a control plane with one wrong line."""

def planted_bug(name, file, right, wrong, caught_as):
    """Declares a test that passes only if the simulation catches the bug.

    The changed file is linked before the library, and so takes the place of the library's own.

    Args:
      name: the test's name.
      file: a source file of //runtime/control.
      right: text of that file, as a sed pattern. The build fails if it is no longer there.
      wrong: what replaces it.
      caught_as: words of the invariant that must then break.
    """
    native.genrule(
        name = name + "_source",
        srcs = ["//runtime/control:" + file],
        outs = [name + ".cc"],
        cmd = "sed 's#%s#%s#' $< >$@ && ! cmp -s $< $@" % (right, wrong),
    )
    native.cc_test(
        name = name,
        size = "small",
        srcs = [name + ".cc"],
        args = ["3000", caught_as],
        copts = ["-w"],
        # The sanitizers have nothing to find in these.
        tags = ["planted-bug"],
        deps = [":simulate"],
    )
