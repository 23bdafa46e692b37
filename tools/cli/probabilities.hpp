// The flags of `run` and `chat` that steer tokens or ask for probabilities, and what they print.
#pragma once

#include <string>
#include <vector>

#include "tools/cli/flags.hpp"
#include "tools/util/hosted.hpp"
#include "tools/util/json.hpp"

namespace thimble::tools {

// "TOKEN=BIAS" or, as llama.cpp has it, "TOKEN+BIAS" and "TOKEN-BIAS".
Bias parse_bias(const std::string& text);

// Of a step that has a token: its logprob, and those of the likeliest.
json::object logprobs_of(const HostedModel& model, const Step& step);

// The choices of --choice, each once, and the room for their probabilities.
class ChoiceList {
 public:
  // The texts have to outlive it.
  explicit ChoiceList(const std::vector<std::string>& texts);

  [[nodiscard]] bool empty() const { return texts_.empty(); }
  // The request then points into this object.
  void add_to(Request& request);

  [[nodiscard]] json::object by_choice() const;
  // For a person: "Yes 81.2%, No 18.8%", with the likeliest few.
  [[nodiscard]] std::string summary() const;

 private:
  std::vector<const char*> texts_;
  std::vector<float> probabilities_;
};

}  // namespace thimble::tools
