#include "tools/calibrate/written_text.hpp"

#include <sstream>

#include "tools/calibrate/corpus.hpp"
#include "tools/util/progress.hpp"

namespace thimble::tools {
namespace {

// Texts are written side by side, which is faster, as far as their caches fit in this.
constexpr uint64_t kMostKvBytes = uint64_t{400} << 20U;

// A line that starts with "? " is a user's message. If the model cannot take the line as it is
// meant, it starts from any token.
void start_text(const HostedModel& model, const Session& session, std::string_view opening,
                uint32_t number) {
  Request request;
  request.max_tokens = std::numeric_limits<uint32_t>::max();
  request.temperature = 1;
  request.min_p = 0.002F;  // a small model that strays further soon writes nonsense
  request.ignore_end = true;
  request.no_reuse = true;
  request.seed = number;
  if (opening.starts_with("? ")) {
    opening.remove_prefix(2);
    const std::array chat = {message(THIMBLE_ROLE_USER, opening)};
    if (session.start(chat, request).ok()) return;
  }
  if (session.start(opening, request).ok()) return;
  const auto token = static_cast<Token>(core::Random(number).next() % model.info().vocabulary);
  check(session.start(std::array{token}, request));
}

}  // namespace

Texts write_texts(const HostedModel& model, Options options, uint32_t tokens) {
  options.context = tokens;
  options.kv = "f16";
  options.checkpoints = THIMBLE_NO_CHECKPOINTS;
  const Plan alone = model.plan(options);
  options.sessions = static_cast<uint32_t>(
      std::clamp<uint64_t>(kMostKvBytes / (alone.kv_bytes + alone.state_bytes), 1, kWrittenTexts));
  HostedSession hosted(model, options);
  hosted.session.close();

  std::istringstream openings{std::string(built_in_openings())};
  Progress progress("writing text to calibrate on", uint64_t{kWrittenTexts} * tokens,
                    cost_of_writing(size_t{kWrittenTexts} * tokens));
  Texts texts;
  while (texts.size() < kWrittenTexts) {
    std::vector<Session> sessions(std::min<size_t>(options.sessions, kWrittenTexts - texts.size()));
    auto number = static_cast<uint32_t>(texts.size());
    for (Session& session : sessions) {
      std::string opening;
      std::getline(openings, opening);
      check(session.open(hosted.pool));
      start_text(model, session, opening, number++);
    }
    Status failure{};
    const auto report = [&](thimble_session*, const thimble_step&, const Status& status) {
      if (!status.ok()) failure = status;
    };
    for (uint32_t running = 1; running > 0; progress.add(running)) {
      check(hosted.pool.step(report, running));
      check(failure);
    }
    for (const Session& session : sessions) {
      const auto written = session.tokens().first(tokens);
      texts.emplace_back(written.begin(), written.end());
    }
  }
  return texts;
}

}  // namespace thimble::tools
