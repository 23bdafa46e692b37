// What `run` and `chat` share: a session, its history and prefix file, and printing a reply.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/cli/grammar_command.hpp"
#include "tools/cli/npy_writer.hpp"
#include "tools/cli/prefix_cache.hpp"
#include "tools/cli/probabilities.hpp"
#include "tools/cli/setup.hpp"

namespace thimble::tools {

// The model's own settings, as the flags change them. `serve` shares this.
Request sampling_of(const GenerateFlags& flags, const HostedModel& model);

class Conversation {
 public:
  explicit Conversation(const Flags& flags);

  // Prints the reply. If it throws, the history is as it was. False if Ctrl-C cut the reply short.
  bool say(const std::string& text);
  // The same for a turn that no later one sees. --json also prints the `fields`.
  bool say_alone(const std::string& text, const json::object& fields);
  // Returns the reply to such a turn, and prints nothing.
  std::string write_unseen(const std::string& text);
  // Forgets everything but the system prompt, in the prefix file too.
  void reset();
  // Writes the prefix file and the logits.
  void save();
  // Whether a prompt is continued as it is, with no chat format.
  [[nodiscard]] bool is_raw() const { return raw_; }

 private:
  struct Turn {
    thimble_role role;
    std::string text;
  };

  struct Reply {
    std::string text;
    std::vector<Token> tokens;
    json::array logprobs;
    Step last;
    double first_token_seconds = 0;
    double seconds = 0;
  };

  void prepare_request();
  void start(const std::string& text);
  Reply generate(bool prints);
  void report_probabilities(const Reply& reply, json::object& fields) const;
  void report(const Reply& reply, json::object fields);

  const Flags& flags_;
  std::optional<std::string> system_;
  GrammarWords grammar_;
  ChoiceList choices_;
  std::vector<Bias> biases_;
  Setup setup_;
  HostedSession hosted_;
  std::optional<PrefixCache> prefix_file_;
  size_t evaluated_tokens_ = 0;  // of the last reply
  bool raw_;
  Request request_;
  std::vector<const char*> stops_;
  std::vector<float> logits_;
  std::optional<NpyWriter> logits_file_;
  std::vector<Turn> history_;
  PoolStats reported_;  // the refusals that the user has been told of
};

}  // namespace thimble::tools
