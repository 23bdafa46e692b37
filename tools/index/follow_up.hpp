// Whether a question leans on the one before it.
#pragma once

#include <string_view>

namespace thimble::tools {

// Whether it is short enough to have left something out.
bool may_follow_up(std::string_view question);

// Whether it is also sure to: it starts as "And on Monday?" does, or has a word such as "it". Such
// words are known for the page's languages. `language` is an ISO 639 code, or empty for English.
bool follows_up(std::string_view question, std::string_view language);

}  // namespace thimble::tools
