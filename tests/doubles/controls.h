// How a test watches and steers a double in another process: through files in the folder that
// BERTH_DOUBLE_FOLDER names.

#ifndef BERTH_TESTS_DOUBLES_CONTROLS_H_
#define BERTH_TESTS_DOUBLES_CONTROLS_H_

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

namespace berth::doubles {

inline std::filesystem::path ControlFile(std::string_view name) {
  const char* folder = std::getenv("BERTH_DOUBLE_FOLDER");
  return folder != nullptr ? std::filesystem::path(folder) / name : "";
}

// Adds a line to the file of that name.
inline void Record(std::string_view name, std::string_view line = "") {
  std::ofstream(ControlFile(name), std::ios::app) << line << '\n';
}

// A documented rule of the API has been broken.
inline void Violation(std::string_view rule) {
  Record("violations", rule);
  (void)std::fprintf(stderr, "API violation: %.*s\n", static_cast<int>(rule.size()), rule.data());
}

// The number in a file.
inline std::optional<int> Peek(std::string_view name) {
  int number = 0;
  return std::ifstream(ControlFile(name)) >> number ? std::optional(number) : std::nullopt;
}

// Waits for as long as the file "hold_NAME" exists, and says so in "held_NAME".
inline void Hold(const std::string& name) {
  while (std::filesystem::exists(ControlFile("hold_" + name))) {
    Record("held_" + name);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

// The number in a file, which is then removed.
inline std::optional<int> Take(std::string_view name) {
  const std::optional<int> number = Peek(name);
  return number && std::remove(ControlFile(name).c_str()) == 0 ? number : std::nullopt;
}

}  // namespace berth::doubles

#endif  // BERTH_TESTS_DOUBLES_CONTROLS_H_
