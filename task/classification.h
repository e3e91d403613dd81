// What a classifier is asked, and what it answers.

#ifndef BERTH_TASK_CLASSIFICATION_H_
#define BERTH_TASK_CLASSIFICATION_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace berth {

// It has either a text or an image.
struct ClassifierInput {
  std::optional<std::string> text;
  std::optional<std::string> second_text;  // Makes a pair, such as a query and a passage.
  std::optional<std::string> image;        // The bytes of a JPEG or PNG file.
  bool truncate = false;                   // Else a text that is too long is refused.
  // Asks for the second text's relevance to the first: one score, as a cross-encoder gives it.
  bool reranks = false;
  uint32_t most_labels = 0;  // 0 keeps all.
};

struct Classification {
  struct Label {
    std::string name;
    uint32_t index = 0;
    float score = 0;
  };
  // Neighbouring tokens with one label.
  struct Entity {
    std::string label;  // Without "B-" or "I-".
    float score = 0;    // The mean of its tokens' scores.
    // In Unicode code points of the text.
    uint32_t start = 0;
    uint32_t end = 0;
    std::string text;
  };

  // A model that labels a whole text or an image gives these three.
  std::vector<Label> labels;  // From the highest score down.
  std::vector<float> logits;  // These two by the index of the label, for all labels.
  std::vector<float> scores;
  // A model that labels tokens gives this one. Tokens with the label "O" are left out.
  std::vector<Entity> entities;
};

// Turns the logits of one request into its answer. It keeps alive all that it needs.
using LogitsReader = std::function<Classification(std::span<const float> logits)>;

}  // namespace berth

#endif  // BERTH_TASK_CLASSIFICATION_H_
