#include "tools/encoder/normaliser.hpp"

#include <utf8proc.h>

#include <array>
#include <boost/beast/core/detail/base64.hpp>
#include <map>

#include "runtime/base/utf8.hpp"
#include "runtime/encoder/pieces.hpp"
#include "tools/encoder/piece_tables.hpp"

namespace thimble::tools {
namespace {

using core::CharRole;
using Replacements = std::map<std::string, std::string>;

constexpr int32_t kCodePoints = 0x110000;

std::string as_utf8(int32_t code_point) {
  std::string text(core::utf8_size(static_cast<uint32_t>(code_point)), '\0');
  core::write_utf8(static_cast<uint32_t>(code_point), text.data());
  return text;
}

bool is_white_space(int32_t code_point) {
  const utf8proc_category_t category = utf8proc_category(code_point);
  return (code_point >= '\t' && code_point <= '\r') || code_point == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

// Calls role_of(code point) for each, in order.
template <typename RoleOf>
std::vector<uint32_t> classes_by(RoleOf role_of) {
  std::vector<uint32_t> classes;
  CharRole last = CharRole::kKept;
  for (int32_t code_point = 0; code_point < kCodePoints; ++code_point) {
    const CharRole role = role_of(code_point);
    if (code_point > 0 && role == last) continue;
    classes.push_back(static_cast<uint32_t>(code_point) << core::kCharRoleBits |
                      static_cast<uint32_t>(role));
    last = role;
  }
  return classes;
}

void store_replacements(const Replacements& replacements, schema::PiecesT& tables) {
  tables.replaced = no_texts();
  tables.replacements = no_texts();
  for (const auto& [from, to] : replacements) {
    add_text(from, *tables.replaced);
    add_text(to, *tables.replacements);
  }
}

class BertRules {
 public:
  explicit BertRules(const JsonView& normaliser)
      : cleans_(normaliser["clean_text"].flag(true)),
        parts_chinese_(normaliser["handle_chinese_chars"].flag(true)),
        lowers_(normaliser["lowercase"].flag(true)),
        strips_accents_(normaliser["strip_accents"].flag(lowers_)) {}

  // What the character becomes, with a space wherever a word ends.
  [[nodiscard]] std::string apply(int32_t code_point) const {
    if (cleans_ && is_junk(code_point)) return "";
    if (is_white_space(code_point)) return " ";
    std::array<int32_t, 8> parts = {code_point};
    utf8proc_ssize_t count = 1;
    if (strips_accents_) {
      count = utf8proc_decompose_char(code_point, parts.data(), parts.size(), UTF8PROC_DECOMPOSE,
                                      nullptr);
    }
    std::string text;
    for (int32_t part : std::span(parts).first(static_cast<size_t>(count))) {
      if (strips_accents_ && utf8proc_category(part) == UTF8PROC_CATEGORY_MN) continue;
      const bool keeps_dot = lowers_ && part == 0x130;  // the one letter that lowers to two
      if (lowers_) part = utf8proc_tolower(part);
      text += is_punctuation(part) ? ' ' + as_utf8(part) + ' ' : as_utf8(part);
      if (keeps_dot) text += as_utf8(0x307);
    }
    return parts_chinese_ && is_chinese(code_point) ? ' ' + text + ' ' : text;
  }

 private:
  static bool is_junk(int32_t code_point) {
    if (code_point == '\t' || code_point == '\n' || code_point == '\r') return false;
    const utf8proc_category_t category = utf8proc_category(code_point);
    return code_point == 0xFFFD ||
           (category >= UTF8PROC_CATEGORY_CC && category <= UTF8PROC_CATEGORY_CO);
  }

  static bool is_punctuation(int32_t code_point) {
    const utf8proc_category_t category = utf8proc_category(code_point);
    const int last = code_point < 0x80 ? UTF8PROC_CATEGORY_SO : UTF8PROC_CATEGORY_PO;
    return category >= UTF8PROC_CATEGORY_PC && category <= last;
  }

  static bool is_chinese(int32_t code_point) {
    constexpr std::array<std::array<int32_t, 2>, 7> kRanges = {{{0x3400, 0x4DBF},
                                                                {0x4E00, 0x9FFF},
                                                                {0xF900, 0xFAFF},
                                                                {0x20000, 0x2A6DF},
                                                                {0x2A700, 0x2B81F},
                                                                {0x2B920, 0x2CEAF},
                                                                {0x2F800, 0x2FA1F}}};
    return std::ranges::any_of(kRanges, [&](const auto& range) {
      return code_point >= range[0] && code_point <= range[1];
    });
  }

  bool cleans_, parts_chinese_, lowers_, strips_accents_;
};

// SentencePiece's table: the size of a trie, the trie as a double array, and the replacements,
// each ended by a NUL. A unit of the array is
//
//   bit 31: it is a leaf, and the rest is the offset of a replacement
//   bits 10 to 30: the offset of its children   bit 9: that offset is in 256s
//   bit 8: one child is a leaf                  bits 0 to 7: the byte that leads to it
class CharacterMap {
 public:
  explicit CharacterMap(const JsonView& encoded) : source_(encoded) {
    namespace base64 = boost::beast::detail::base64;
    const std::string_view text = encoded.string();
    std::string bytes(text.size() + sizeof(uint32_t), '\0');
    bytes.resize(base64::decode(bytes.data(), text.data(), text.size()).first);
    if (bytes.size() < sizeof(uint32_t)) refuse();
    const auto trie_bytes = core::load<uint32_t>(std::as_bytes(std::span(bytes)).data());
    if (trie_bytes > bytes.size() - sizeof(uint32_t)) refuse();
    units_.resize(trie_bytes / sizeof(uint32_t));
    std::copy_n(&bytes[sizeof(uint32_t)], units_.size() * sizeof(uint32_t),
                reinterpret_cast<char*>(units_.data()));
    texts_ = bytes.substr(sizeof(uint32_t) + trie_bytes);
  }

  // Those that the tokenizer can come to use.
  [[nodiscard]] Replacements short_entries() const {
    constexpr size_t kMostNodes = 1U << 18U;
    Replacements entries;
    std::vector<std::pair<std::string, uint32_t>> nodes = {{"", 0}};
    for (size_t next = 0; next < nodes.size(); ++next) {
      if (nodes.size() > kMostNodes) refuse();
      const auto [key, place] = nodes[next];
      const uint32_t node = unit(place);
      const uint32_t children = place ^ (node >> 10U << ((node >> 9U & 1U) * 8));
      if (!key.empty() && (node >> 8U & 1U) != 0) entries[key] = replacement(unit(children));
      for (uint32_t byte = 1; byte < 256 && key.size() < core::kLongestReplaced; ++byte) {
        const uint32_t child = children ^ byte;
        if (child >= units_.size() || (units_[child] & (kLeaf | 0xFFU)) != byte) continue;
        nodes.emplace_back(key + static_cast<char>(byte), child);
      }
    }
    return entries;
  }

 private:
  static constexpr uint32_t kLeaf = 1U << 31U;

  [[noreturn]] void refuse() const { source_.refuse("is malformed"); }

  [[nodiscard]] uint32_t unit(uint32_t place) const {
    if (place >= units_.size()) refuse();
    return units_[place];
  }

  // With a plain space for any white space.
  [[nodiscard]] std::string replacement(uint32_t leaf) const {
    if ((leaf & ~kLeaf) >= texts_.size()) refuse();
    const std::string_view stored = &texts_[leaf & ~kLeaf];
    if (stored.size() > 256 || core::valid_utf8_size(stored) != stored.size()) refuse();
    std::string text;
    for (size_t at = 0; at < stored.size();) {
      const core::Utf8Char next = core::read_utf8(stored, at);
      const bool is_space = is_white_space(static_cast<int32_t>(next.code_point));
      text += is_space ? " " : stored.substr(at, next.size);
      at += next.size;
    }
    return text;
  }

  JsonView source_;
  std::vector<uint32_t> units_;
  std::string texts_;
};

}  // namespace

void add_bert_normaliser(const JsonView& normaliser, schema::PiecesT& tables) {
  const BertRules rules(normaliser);
  Replacements replacements;
  tables.classes = classes_by([&](int32_t code_point) {
    const std::string before = as_utf8(code_point);
    std::string after = rules.apply(code_point);
    if (after.empty()) return CharRole::kDropped;
    if (after == " ") return CharRole::kSpace;
    if (after == ' ' + before + ' ') return CharRole::kAlone;
    if (after != before) replacements[before] = std::move(after);
    return CharRole::kKept;
  });
  store_replacements(replacements, tables);
}

void add_precompiled_normaliser(const JsonView& normaliser, schema::PiecesT& tables) {
  Replacements replacements = CharacterMap(normaliser["precompiled_charsmap"]).short_entries();
  tables.classes = classes_by([&](int32_t code_point) {
    const bool is_space = is_white_space(code_point);
    switch (utf8proc_get_property(code_point)->boundclass) {
      case UTF8PROC_BOUNDCLASS_EXTEND:
      case UTF8PROC_BOUNDCLASS_ZWJ:
      case UTF8PROC_BOUNDCLASS_SPACINGMARK: return CharRole::kMark;
      case UTF8PROC_BOUNDCLASS_CR:
      case UTF8PROC_BOUNDCLASS_LF:
      case UTF8PROC_BOUNDCLASS_CONTROL:
        if (is_space) replacements.try_emplace(as_utf8(code_point), " ");
        return CharRole::kControl;
      default: return is_space ? CharRole::kSpace : CharRole::kKept;
    }
  });
  store_replacements(replacements, tables);
}

}  // namespace thimble::tools
