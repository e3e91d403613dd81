#ifndef BERTH_COMPILER_SOURCE_CHECKPOINT_H_
#define BERTH_COMPILER_SOURCE_CHECKPOINT_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "base/file.h"

namespace berth {

class LowRankUpdate;

// A rectangle of a matrix. A vector is one column.
struct Block {
  uint64_t first_row = 0;
  uint64_t rows = 0;
  uint64_t first_column = 0;
  uint64_t columns = 0;
};

// A tensor in a file of either format. If it has a type, its bytes are known to lie inside the
// file.
struct StoredTensor {
  // Of one along the last dimension.
  uint64_t row_bytes() const;
  // Whole rows as they are stored, which must exist. In a vector, each element is a row.
  absl::Status ReadRows(uint64_t first, MutableBytes rows) const;
  // The values of a block that must exist, row by row and without `update`. If it `is_transposed`,
  // the block is one of the transpose.
  absl::Status ReadBlock(const Block& block, bool is_transposed, std::span<float> out) const;

  std::shared_ptr<const File> file;
  std::string name;  // As the file has it. So is the next.
  std::string type_name;
  uint32_t type = 0;  // A BERTH_TYPE_* value, or 0 if Berth cannot read it.
  std::vector<uint64_t> shape;
  uint64_t offset = 0;
  uint64_t bytes = 0;  // In the file. It is 0 if that is not known.
  // If set, it is a view of other tensors, and this gives its rows as ReadRows() does.
  std::function<absl::Status(uint64_t first, MutableBytes rows)> view;
  // What an adapter adds to the stored values. Null for most.
  std::shared_ptr<const LowRankUpdate> update;
};

// By the name that transformers has for it.
using Checkpoint = std::map<std::string, StoredTensor>;

// The error for a tensor whose `type` is 0. `file` is in quotes.
absl::Status UnreadableType(std::string_view file, const StoredTensor& tensor);

absl::Status Truncated(const std::filesystem::path& path, uint64_t size, uint64_t needed);

// Where a tensor's bytes are, from the start of a file's data.
struct Extent {
  uint64_t begin = 0;
  uint64_t end = 0;
  std::string tensor;
};

// Fails with kDataLoss unless the extents lie inside a file of `size` bytes whose data start at
// the offset `data`.
absl::Status CheckInside(const std::filesystem::path& path, uint64_t size, uint64_t data,
                         std::span<const Extent> extents);

// Also fails unless the extents, each padded to `alignment`, cover the data exactly. Neither format
// has a checksum, so a wrong length is the only sign of a download that was resumed wrongly.
absl::Status CheckCoverage(const std::filesystem::path& path, uint64_t size, uint64_t data,
                           uint64_t alignment, std::vector<Extent> extents);

}  // namespace berth

#endif  // BERTH_COMPILER_SOURCE_CHECKPOINT_H_
