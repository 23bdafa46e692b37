#include "tools/schema/formats.hpp"

#include <map>

#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

using Formats = std::map<std::string_view, Format>;

// RFC 3339, without the year 0 and leap seconds, which most libraries refuse.
void add_times(Formats& formats) {
  const std::string year = R"((\d{3}[1-9]|\d\d[1-9]0|\d[1-9]00|[1-9]000))";
  const std::string fourth = "(0[48]|[2468][048]|[13579][26])";
  const std::string leap_year = join(R"((\d\d)", fourth, '|', fourth, "00)");
  const std::string day =
      R"(((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))";
  const std::string date = join('(', year, '-', day, '|', leap_year, "-02-29)");
  const std::string minute = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string time = join(minute, R"(:[0-5]\d(\.\d{1,9})?(Z|[+-])", minute, ')');
  formats["date"] = {date, R"(^\d{4}-\d\d-\d\d$)"};
  formats["time"] = {time, R"(^\d\d:\d\d)"};
  formats["date-time"] = {join(date, 'T', time), R"(^\d{4}-\d\d-\d\d.\d\d:)"};

  // Units are not skipped: an hour and a second is PT1H0M1S.
  const auto units = [](char first, char second, char third) {
    const std::string last = join(R"(\d{1,6})", third);
    const std::string middle = join(R"(\d{1,6})", second, '(', last, ")?");
    return join(R"((\d{1,6})", first, '(', middle, ")?|", middle, '|', last, ')');
  };
  const std::string hours = 'T' + units('H', 'M', 'S');
  formats["duration"] = {
      join("P(", units('Y', 'M', 'D'), '(', hours, ")?|", hours, R"(|\d{1,6}W))"), "^[+-]?P"};
}

void add_addresses(Formats& formats) {
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  formats["ipv4"] = {join(octet, R"((\.)", octet, "){3}"), R"(^\d+\.\d+\.\d+\.\d+$)"};

  // Eight groups, or at most seven around "::".
  const auto groups = [](int least, int most) {
    const std::string group = "[0-9a-fA-F]{1,4}";
    if (most == 0) return std::string();
    return join('(', group, "(:", group, "){", std::max(least - 1, 0), ',', most - 1, "})",
                least == 0 ? "?" : "");
  };
  std::string ipv6 = groups(8, 8);
  for (int before = 0; before < 8; ++before) {
    ipv6 += join('|', groups(before, before), "::", groups(0, 7 - before));
  }
  formats["ipv6"] = {ipv6, "^[0-9a-fA-F.]*:[0-9a-fA-F.]*:"};

  // Pydantic's name for either.
  formats["ipvanyaddress"] = {join(formats["ipv4"].surely, '|', ipv6), "[.:]"};

  // The limits on a label and on a mailbox are applied to the whole, which one counter can do.
  const std::string label_rest = "[a-zA-Z0-9]*(-[a-zA-Z0-9]+)*";
  const std::string subdomain = join("([a-zA-Z0-9]", label_rest, R"(\.))");
  formats["hostname"] =
      formats["idn-hostname"] = {join(subdomain, "*[a-zA-Z]", label_rest), "^[^:/@ ]+$", 63};
  const std::string atom = "[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]+";
  formats["email"] = formats["idn-email"] = {
      join(atom, R"((\.)", atom, ")*@", subdomain, "+[a-zA-Z]{2,}"), "@", 64};
}

// RFC 3986, without addresses in brackets.
void add_references(Formats& formats) {
  const auto part = [](std::string_view more) {
    return join("([a-zA-Z0-9._~!$&'()*+,;=", more, "-]|%[0-9a-fA-F]{2})");
  };
  const std::string path = join("(/", part(":@/"), "*)?");
  const std::string authority =
      join("//(", part(":"), R"(+@)?[a-zA-Z0-9._~-]+(:\d{1,5})?)", path, "|///", part(":@/"), '*');
  const std::string rooted = join("/(", part(":@"), '+', path, ")?");
  const std::string ending = join(R"((\?)", part(":@/?"), "*)?(#", part(":@/?"), "*)?");
  const std::string uri =
      join("[a-z][a-z0-9+.-]*:(", authority, '|', rooted, '|', part(":@"), '+', path, ')', ending);
  const std::string relative =
      join('(', authority, '|', rooted, '|', part("@"), '+', path, ")?", ending);
  formats["uri"] = formats["iri"] = {uri, "^[a-zA-Z][a-zA-Z0-9+.-]*:"};
  formats["uri-reference"] = formats["iri-reference"] = {join(uri, '|', relative), ""};
  formats["uri-template"] = {R"(([a-zA-Z0-9._~!$&()*+,;=:@/?#-]|\{[+#/?&]?\w+(,\w+)*\})*)", ""};

  const std::string pointer = "(/([^~]|~[01])*)?";
  formats["json-pointer"] = {pointer, "^(/|$)"};
  formats["relative-json-pointer"] = {join("(0|[1-9]{1,2}0?)(#|", pointer, ')'), R"(^\d)"};
}

Formats make_formats() {
  Formats formats;
  add_times(formats);
  add_addresses(formats);
  add_references(formats);
  formats["uuid"] = {"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}", "-.*-.*-.*-"};
  // Pydantic's names for one version.
  for (const std::string_view name :
       {"uuid1", "uuid3", "uuid4", "uuid5", "uuid6", "uuid7", "uuid8"}) {
    formats[name] = {join("[0-9a-fA-F]{8}-[0-9a-fA-F]{4}-", name.back(),
                          "[0-9a-fA-F]{3}-[89abAB][0-9a-fA-F]{3}-[0-9a-fA-F]{12}"),
                     "-.*-.*-.*-"};
  }
  // Regular expressions are not a regular language. These are the ones with no groups, and with
  // small counts.
  const std::string piece =
      R"(([\w .,:;/@=-]|\\[dDsSwW.*+?()]|\[\^?(a-z|A-Z|0-9|[\w ./])+-?\])([*+?]|\{\d(,|,[1-9]\d)?\})?)";
  const std::string branch = join(R"(\^?()", piece, R"()*\$?)");
  formats["regex"] = {join(branch, R"((\|)", branch, ")*"), ""};
  return formats;
}

}  // namespace

const Format* find_format(std::string_view name) {
  static const Formats formats = make_formats();
  const auto found = formats.find(name);
  return found == formats.end() ? nullptr : &found->second;
}

}  // namespace thimble::tools
