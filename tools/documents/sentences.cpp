#include "tools/documents/sentences.hpp"

#include <algorithm>
#include <string>

#include "runtime/base/utf8.hpp"
#include "tools/documents/characters.hpp"

namespace thimble::tools::reading {
namespace {

// No word in the lists is longer. The bound keeps the time linear in a line without spaces.
constexpr size_t kLongestWord = 24;

// These lists are in lower case. Where case matters, a list says so by having capitals.
constexpr std::string_view kNeverLast =
    "mr mrs dr drs prof rev hon capt lt sgt messrs mme mlle sra srta dra dott sig dhr mevr e.g i.e "
    "eg cf vs viz approx incl excl esp z.b d.h u.a z.t bzw vgl ggf inkl exkl zzgl evtl bspw sog ca "
    "nr hr hl dipl ing geb gem p.ex p.ej ej bijv avda ул им см";
constexpr std::string_view kSeldomLast =
    "St Mt Ft Ms Jr Sr Fr Gen Col Gov Sen Rep Pres Inc Ltd Co Corp Bros Dept Univ Ave Av Rd Blvd "
    "Str Tel Mio Mrd Chr Ph.D al Mon Tue Tues Wed Thu Thur Thurs Fri Sat Sun Mo Di Mi Do Sa So Jan "
    "Feb Mar Apr Jun Jul Aug Sep Sept Oct Okt Nov Dec Dez engl lat griech";
constexpr std::string_view kOftenLast = "a.m p.m etc usw";
constexpr std::string_view kBeforeNumbers =
    "no nos fig figs vol pp ch chap sec art para ext tel max min mind est ref apt ste rm abs abb "
    "kap bd pág núm env rd std";
constexpr std::string_view kDaysAndZones =
    "Monday Tuesday Wednesday Thursday Friday Saturday Sunday Mondays Tuesdays Wednesdays "
    "Thursdays Fridays Saturdays Sundays Mon Tue Wed Thu Fri Sat Sun Eastern Central Mountain "
    "Pacific EST EDT ET CST CDT CT MST MDT PST PDT PT GMT BST UTC CET";
constexpr std::string_view kSentenceOpeners =
    "The This That These Those There It Its We You Your Our They He She His Her In If On At For "
    "When While After Before However But Please Do An All Some Most See Der Die Das Ein Eine Es Er "
    "Sie Wir Im Bitte Diese Dieser Le La Les Il Elle Nous El Los Las";
constexpr std::string_view kBeforeOrdinals =
    "am im vom zum zur beim der die das dem den des ins jeden jedem seinem seinen ihrem ihren";
constexpr std::string_view kAfterOrdinals =
    "Januar Jänner Februar März April Mai Juni Juli August September Oktober November Dezember "
    "Jan Feb Apr Aug Sep Sept Okt Nov Dez Jahrhundert Jahrhunderts Jh Stock Etage Obergeschoss OG "
    "Klasse Lebensjahr Advent Auflage Weltkrieg";

// The letters, digits and inner full stops that `text` ends in.
std::string_view word_at_end(std::string_view text) {
  size_t begin = text.size();
  while (begin > 0 && text.size() - begin < kLongestWord) {
    const char32_t c = last_character(text.substr(0, begin));
    if (!is_letter(c) && !is_digit(c) && c != '.' && c != '\'' && c != U'’') break;
    begin = character_start(text, begin - 1);
  }
  return text.substr(begin);
}

// The first letters or digits of `text`, past any opening marks.
std::string_view word_at_start(std::string_view text) {
  size_t begin = 0;
  size_t end = 0;
  while (end < std::min(text.size(), kLongestWord) && text[end] != ' ') {
    const core::Utf8Char next = core::read_utf8(text, end);
    const bool is_in_word = is_letter(next.code_point) || is_digit(next.code_point);
    if (!is_in_word && end > begin) break;
    end += next.size;
    if (!is_in_word) begin = end;
  }
  return text.substr(begin, end - begin);
}

// "J", "U.S" or "z.B".
bool is_initials(std::string_view word) {
  return std::ranges::all_of(split_at(word, '.'), [](std::string_view part) {
    return columns_of(part) == 1 && is_letter(first_character(part));
  });
}

// Whether the full stop between `before` and `after` only marks an abbreviation or an ordinal.
bool belongs_to_word(std::string_view before, std::string_view after) {
  const std::string_view word = word_at_end(before);
  if (word.empty()) return false;
  const std::string lower = ascii_lower(word);
  const std::string_view rest = before.substr(0, before.size() - word.size());
  const std::string_view next = word_at_start(after);
  const bool is_before_number = is_digit(first_character(next));

  if (word.find_first_not_of("0123456789.") == std::string_view::npos) {
    if (rest.empty()) return true;  // the number of a clause
    const bool may_be_ordinal = word.size() <= 2 || word.find('.') <= 2;
    if (!may_be_ordinal || is_one_of(next, kSentenceOpeners)) return false;
    return is_before_number || is_one_of(next, kAfterOrdinals) ||
           is_one_of(ascii_lower(word_at_end(without_spaces(rest))), kBeforeOrdinals);
  }
  if (is_one_of(lower, kNeverLast)) return true;
  if (is_one_of(lower, kOftenLast)) {
    return is_before_number || next.empty() || after.starts_with('(') ||
           is_one_of(next, kDaysAndZones);
  }
  if (is_initials(word) || is_one_of(word, kSeldomLast) || lower.ends_with("str")) {
    const bool is_spaced_pair = rest.ends_with("z. ") || rest.ends_with("d. ");  // "z. B. Die"
    return rest.empty() || is_spaced_pair || !is_one_of(next, kSentenceOpeners);
  }
  return is_before_number && is_one_of(lower, kBeforeNumbers);
}

// `marks` starts with a full stop or the like, and holds those and the closers that follow it.
bool ends_sentence(std::string_view before, std::string_view marks, std::string_view after) {
  const char32_t mark = first_character(marks);
  if (after.empty()) return true;
  const bool is_next_unspaced = is_unspaced(first_character(after));
  if (is_unspaced(mark) || (is_next_unspaced && (mark == '!' || mark == '?'))) {
    const bool is_quoted = is_closer(last_character(marks));
    return !is_quoted || !(after.starts_with("と") || after.starts_with("って"));
  }
  if (!after.starts_with(' ') || before.empty()) return false;
  after.remove_prefix(1);
  if (is_lower_case(first_character(word_at_start(after)))) return false;
  if (std::string_view(".,;:-").find(after.substr(0, 1)) != std::string_view::npos) return false;
  return marks != "." || !belongs_to_word(before, after);
}

// Past the full stops and closers at `at`.
size_t end_of_marks(std::string_view line, size_t at) {
  constexpr std::string_view kFrenchCloser = " »";
  const bool is_after_unspaced = is_unspaced(first_character(line.substr(at)));
  while (at < line.size()) {
    const std::string_view rest = line.substr(at);
    const core::Utf8Char next = core::read_utf8(line, at);
    if (is_after_unspaced && next.code_point == U'“') break;  // it opens the next sentence
    if (is_full_stop(next.code_point) || is_closer(next.code_point)) {
      at += next.size;
    } else if (rest == kFrenchCloser || rest.starts_with(" » ")) {
      at += kFrenchCloser.size();
    } else {
      break;
    }
  }
  return at;
}

}  // namespace

std::vector<std::string_view> sentences_of(std::string_view line) {
  std::vector<std::string_view> sentences;
  size_t begin = 0;
  for (size_t at = 0; at < line.size();) {
    const core::Utf8Char next = core::read_utf8(line, at);
    if (!is_full_stop(next.code_point)) {
      at += next.size;
      continue;
    }
    const size_t end = end_of_marks(line, at);
    if (ends_sentence(core::slice(line, begin, at), core::slice(line, at, end), line.substr(end))) {
      sentences.push_back(core::slice(line, begin, end));
      begin = std::min(line.find_first_not_of(' ', end), line.size());
    }
    at = end;
  }
  if (begin < line.size()) sentences.push_back(line.substr(begin));
  return sentences;
}

}  // namespace thimble::tools::reading
