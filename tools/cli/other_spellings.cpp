#include "tools/cli/other_spellings.hpp"

#include <iterator>
#include <span>
#include <sstream>

namespace thimble::tools {
namespace {

struct Spellings {
  std::string_view meaning;
  const char* theirs;  // with spaces between them

  [[nodiscard]] std::vector<std::string> words() const {
    std::istringstream text(theirs);
    return {std::istream_iterator<std::string>(text), {}};
  }
};

constexpr Spellings kSynonyms[] = {
    {"list", "ls"},
    {"pull", "download"},
    {"rm", "remove delete"},
    {"serve", "server start"},
    {"version", "--version -v -V"},
    {"--ctx", "--ctx-size --num-ctx --n-ctx --context --context-length"},
    {"--batch", "-b --batch-size -ub --ubatch-size --num-batch"},
    {"--threads", "--num-thread"},
    {"--draft", "--draft-max --draft-n"},
    {"--sessions", "-np --parallel"},
    {"--system", "-sys --system-prompt"},
    {"--system-file", "-sysf --system-prompt-file"},
    {"--max-tokens", "--n-predict --predict --num-predict --max-new-tokens"},
    {"--temp", "--temperature"},
    {"--repeat-penalty", "--repetition-penalty"},
    {"--repeat-window", "--repeat-last-n"},
    {"--logit-bias", "-l"},
    {"--top-logprobs", "--n-probs"},
    {"--seed", "-s"},
    {"--stop", "-r --reverse-prompt"},
    {"--ignore-end", "--ignore-eos"},
    {"--thinking", "--think"},
    {"--no-thinking", "--no-think"},
    {"--json-schema", "-j -jf --json-schema-file --format"},
    {"--prefix-cache", "--prompt-cache"},
    {"--prefix-read-only", "--prompt-cache-ro"},
    {"--drop-old-turns", "--context-shift"},
    {"--name", "-a --alias"},
    {"--output", "--output-file"},
    {"--repeats", "--repetitions"},
    {"--depth", "--n-depth"},
    {"MODEL", "-m --model -hf -hfr --hf-repo"}};

constexpr Spellings kAdvice[] = {
    {"`thimble plan MODEL` describes a model", "show info"},
    {"a model is loaded only while a command runs", "ps stop --keepalive"},
    {"`thimble pack MODEL -o FILE` makes a model file", "create quantize convert"},
    {"`thimble list` shows the cached models", "-cl --cache-list"},
    {"--backend chooses the hardware",
     "-ngl --gpu-layers --n-gpu-layers --num-gpu -dev --device -ts -sm -mg -ot -nkvo -kvo -nopo "
     "-cmoe -ncmoe"},
    {"attention needs no such setting", "-fa --flash-attn"},
    {"--fit and --memory take the size to fit", "-fit -fitt -fitc -fitp"},
    {"--threads serves prompts and replies alike", "-tb --threads-batch"},
    {"--draft guesses tokens with no second model",
     "-md -cd -td -tbd -otd -ngld -devd -ctkd -ctvd"},
    {"-p and -n set the lengths that `thimble bench` times", "-pg -pps -npp -ntg -npl"},
    {"--json prints the results as JSON", "-oe"},
    {"--kv-quant sets the cache's format", "-ctk -ctv --cache-type-k --cache-type-v"},
    {"--lock locks the arena in memory", "--mlock"},
    {"--json reports counts and timings", "--verbose"},
    {"`thimble chat` holds a conversation", "-i --interactive -cnv --conversation"},
    {"--raw skips the chat format", "-no-cnv --no-conversation"},
    {"the model's own template is always used", "--jinja"},
    {"`thimble pack --chat-format` chooses a format", "--chat-template --chat-template-file"},
    {"--json-schema and --choice constrain a reply", "--grammar --grammar-file"},
    {"name the file in MODEL, as owner/repo:FILE.gguf", "-hff --hf-file"},
    {"set HF_TOKEN", "-hft --hf-token"},
    {"set HF_HUB_OFFLINE=1", "--offline"},
    // Each would otherwise be read as a flag of ours and its value.
    {"it is a flag of llama.cpp's that has no equal here",
     "-cb -nocb -co -cram -ctxcp -dt -dio -ndio -dr -nr -ofreq -ptc -rea -tgs -to"}};

std::string_view meaning_in(std::span<const Spellings> table, std::string_view word) {
  for (const Spellings& row : table) {
    if (std::ranges::count(row.words(), word) > 0) return row.meaning;
  }
  return {};
}

}  // namespace

std::string_view our_spelling(std::string_view theirs) { return meaning_in(kSynonyms, theirs); }

std::vector<std::string> other_spellings(const CommandNode& command, const Parameter& flag) {
  const auto* row = std::ranges::find(kSynonyms, flag.name(), &Spellings::meaning);
  if (row == std::end(kSynonyms)) return {};
  std::vector<std::string> words = row->words();
  std::erase_if(words, [&](const std::string& word) { return command.flag(word) != nullptr; });
  return words;
}

std::string_view advice_for(std::string_view theirs) { return meaning_in(kAdvice, theirs); }

}  // namespace thimble::tools
