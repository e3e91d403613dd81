// The arithmetic of the ops on single rows, written for clarity.

#ifndef BERTH_KERNELS_REFERENCE_ARITHMETIC_H_
#define BERTH_KERNELS_REFERENCE_ARITHMETIC_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace berth::reference {

using Row = std::span<const float>;

double Dot(Row left, Row right);

// `activation` is a BERTH_ACTIVATION_* value.
double Activate(uint32_t activation, double x);

// RMS norm, of the row less its mean if `centre` is set. `bias` may be empty.
std::vector<float> Normalize(Row x, Row weight, Row bias, double epsilon, bool centre);

// Turns elements i and i + h, where `rotation` has h cosines and then h sines.
void Rotate(Row rotation, std::span<float> head);

// softmax(scale * query * transpose(keys)) * values. Zeros if there are no keys. `sink` is one more
// score, whose value is zeros.
std::vector<float> Attend(Row query, std::span<const Row> keys, std::span<const Row> values,
                          double scale, std::optional<double> sink = std::nullopt);
// What is left of the values after a page of this type has rounded them.
std::vector<float> AsStored(uint32_t type, Row values);

}  // namespace berth::reference

#endif  // BERTH_KERNELS_REFERENCE_ARITHMETIC_H_
