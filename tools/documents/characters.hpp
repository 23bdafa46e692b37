// Cleans text, and tells what kind of character or word a piece of it is.
//
// Clean text is valid UTF-8 that is safe to print on a terminal: it has no control characters, no
// overrides of the writing direction and no white space other than U+0020.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace thimble::tools::reading {

// Without a terminal's colour codes, and without the ASCII controls other than white space. A
// parser would turn those into U+FFFD.
std::string without_terminal_codes(std::string text);

// One clean line, with single spaces between its words and none at its ends.
std::string clean_line(std::string_view text);

// Clean lines that keep their spacing. Blank lines and the indentation that all share are dropped.
std::string clean_code(std::string_view text);

// `text`, with an ellipsis for its middle if it has more than `bytes`.
std::string abridged(std::string_view text, size_t bytes);

std::vector<std::string_view> split_at(std::string_view text, char separator);
std::string_view without_spaces(std::string_view text);  // ASCII ones, at its ends
std::string ascii_lower(std::string_view text);

// Whether `word` is in `words`, which has a space between each two.
bool is_one_of(std::string_view word, std::string_view words);

// The start of the character that holds byte `at`, which may also be the text's size.
size_t character_start(std::string_view text, size_t at);

// Each gives 0 for an empty text.
char32_t first_character(std::string_view text);
char32_t last_character(std::string_view text);

size_t columns_of(std::string_view text);  // on a terminal

bool is_letter(char32_t c);
bool is_lower_case(char32_t c);
bool is_upper_case(char32_t c);
bool is_digit(char32_t c);
bool is_closer(char32_t c);     // a quotation mark or a closing bracket
bool is_full_stop(char32_t c);  // or another mark that ends a sentence, in any script
bool is_unspaced(char32_t c);   // of Chinese or Japanese, which put no space between words

bool has_letter(std::string_view text);
bool has_digit(std::string_view text);
bool has_unspaced(std::string_view text);
bool ends_in_full_stop(std::string_view text);  // closers may follow it
bool ends_in_colon(std::string_view text);

}  // namespace thimble::tools::reading
