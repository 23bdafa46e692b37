// Changes to a custom format, once it has been compared with its template.
#pragma once

#include "tools/import/chat_custom.hpp"

namespace thimble::tools {

// Has the format refuse this chat, by taking away the joints that only a chat in an unusual order
// needs: one whose turns do not alternate, or with a late system message. False if it needs none.
bool refuse_order_of(const ProbeChat& chat, schema::CustomChatT& format);

}  // namespace thimble::tools
