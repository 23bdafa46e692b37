// Tells what a page says from what only serves to show it or to get around in it.
#pragma once

#include <string_view>

#include "tools/documents/html_tree.hpp"

namespace thimble::tools::reading {

// Hidden elements, navigation, controls and the like.
bool is_page_furniture(const HtmlNode& node);

// A list that has nothing but links, to places in the document or as a menu.
bool is_table_of_contents(const HtmlNode& node);

// "Contents" and the like.
bool names_table_of_contents(std::string_view heading);

// A table that only places blocks side by side.
bool is_layout_table(const HtmlNode& table);

}  // namespace thimble::tools::reading
