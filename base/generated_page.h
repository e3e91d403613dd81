// For a program that keeps the end of a page of the manual equal to what the code says. Run as a
// test it compares the two, and under `tools/bazel run` it rewrites the page.

#ifndef BERTH_BASE_GENERATED_PAGE_H_
#define BERTH_BASE_GENERATED_PAGE_H_

#include <iostream>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "base/file.h"
#include "base/host.h"
#include "base/status.h"

namespace berth {

struct GeneratedPage {
  std::string_view path;    // From the repository's root.
  std::string_view source;  // What the page says that its end is generated from.
  std::string_view target;  // The program's own label.

  // Returns the program's exit status, having printed any failure.
  int Synchronize(std::string_view end) const {
    const absl::Status status = CompareOrWrite(end);
    if (!status.ok()) std::cerr << status.message() << "\n";
    return status.ok() ? 0 : 1;
  }

  absl::Status CompareOrWrite(std::string_view end) const {
    const auto checkout = EnvironmentVariable("BUILD_WORKSPACE_DIRECTORY");
    const std::string file = absl::StrCat(checkout.value_or("."), "/", path);
    const std::string marker = absl::StrCat("<!-- The rest is generated from ", source, ". -->\n");
    BERTH_ASSIGN_OR_RETURN(const std::string page, ReadFile(file, 1 << 20));
    const std::string wanted = absl::StrCat(page.substr(0, page.find(marker)), marker, end);
    if (checkout) return WriteFile(file, wanted);
    if (page == wanted) return absl::OkStatus();
    return Invalid(path, " is out of date. Run `tools/bazel run ", target, "`.");
  }
};

}  // namespace berth

#endif  // BERTH_BASE_GENERATED_PAGE_H_
