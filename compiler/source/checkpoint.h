#ifndef BERTH_COMPILER_SOURCE_CHECKPOINT_H_
#define BERTH_COMPILER_SOURCE_CHECKPOINT_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "base/file.h"

namespace berth {

// A tensor in a file of either format. If it has a type, its bytes are known to lie inside the
// file.
struct StoredTensor {
  // Of one along the last dimension.
  uint64_t row_bytes() const;
  // Whole rows as they are stored, which must exist. In a vector, each element is a row.
  absl::Status ReadRows(uint64_t first, MutableBytes rows) const;

  std::shared_ptr<const File> file;
  std::string name;  // As the file has it. So is the next.
  std::string type_name;
  uint32_t type = 0;  // A BERTH_TYPE_* value, or 0 if Berth cannot read it.
  std::vector<uint64_t> shape;
  uint64_t offset = 0;
  // If not 0, each run of so many rows is stored with its two halves interleaved.
  uint32_t interleaved_rows = 0;
};

// By the name that transformers has for it.
using Checkpoint = std::map<std::string, StoredTensor>;

absl::Status Truncated(const File& file, uint64_t size, uint64_t needed);

}  // namespace berth

#endif  // BERTH_COMPILER_SOURCE_CHECKPOINT_H_
