// Limits, errors and origins. What a template prints is tested against transformers.

#include "text/jinja/template.h"

#include "base/testing.h"

namespace berth::jinja {
namespace {

absl::StatusOr<Text> Render(std::string_view source, std::string_view variables = "{}") {
  BERTH_ASSIGN_OR_RETURN(const Template parsed, Template::Parse(source));
  return parsed.Render(*Must(JsonValue::Parse(variables, "")).As<JsonValue::Object>(),
                       [](const JsonValue&) { return Origin::kRequest; });
}

// The bytes of the output that the template wrote, with a dot for each of the request's.
std::string OwnBytes(std::string_view source) {
  const Text text = Must(Render(source, R"({"m": " a,b\n", "d": {"k": ["v"]}})"));
  std::string own(text.bytes());
  for (size_t i = 0; i < own.size(); ++i) {
    if (text.OriginAt(i) == Origin::kRequest) own[i] = '.';
  }
  return own;
}

std::string Repeated(std::string_view text, int count) {
  std::string result;
  while (count-- > 0) result += text;
  return result;
}

TEST(TemplateTest, ARequestsTextKeepsItsOriginThroughEveryOperation) {
  EXPECT_EQ(OwnBytes("<{{ m }}>{{ '(' + m|trim ~ ')' }}"), "<.....>(...)");
  EXPECT_EQ(OwnBytes("{{ m.strip().split(',')|join('+')|upper }}"), ".+.");
  EXPECT_EQ(OwnBytes("{{ m.replace(',', '--')[::-1] }}{{ 'x'.replace('x', m[1]) }}"), "..--...");
  EXPECT_EQ(OwnBytes("{{ d|tojson }}{{ d }}{{ m|tojson }}"), R"({".": ["."]}{'.': ['.']}"......")");
  EXPECT_EQ(OwnBytes("{% for c in m %}{{ c }}|{% endfor %}"), ".|.|.|.|.|");
  EXPECT_EQ(OwnBytes("{% macro f(x) %}[{{ x * 2 }}]{% endmacro %}{{ f(m[1:2]) }}"), "[..]");
  EXPECT_EQ(OwnBytes("{{ '<%s>' % m[1] }}{{ '<{}>'.format(m[1]) }}{{ strftime_now(m[1]) }}"),
            "<.><.>.");
}

TEST(TemplateTest, ARunawayIsStopped) {
  const std::string grow = "{% set n = namespace(x='ab') %}{% for i in range(200) %}{% set n.x = ";
  EXPECT_THAT(Render("{% set r = range(9999) %}{% for i in r %}{% for j in r %}"
                     "{% endfor %}{% endfor %}"),
              FailsWith("10000000 steps"));
  EXPECT_THAT(Render("{{ '' * 10**18 }}"), FailsWith("steps"));
  EXPECT_THAT(Render(grow + "n.x + n.x %}{% endfor %}"), FailsWith("4 MiB"));
  EXPECT_THAT(Render(grow + "[n.x, n.x] %}{% endfor %}"), FailsWith("100 levels"));
  EXPECT_THAT(Render("{% set s = 'x' * 1000 * 1000 %}{{ ([s] * 200)|map('trim')|list|length }}"),
              FailsWith("128 MiB"));
  EXPECT_THAT(Render("{{ range(10**12)|length }}"), FailsWith("items"));
  EXPECT_THAT(Render("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"), FailsWith("500 levels"));
  EXPECT_THAT(Render("{{ 2**64 }}"), FailsWith("64 bits"));
}

TEST(TemplateTest, DeepOrLargeSourceIsRefused) {
  for (const char* opener : {"(", "[", "not ", "-", "f(", "x[", "1 if 1 else ", "1+", "x|d|"})
    EXPECT_THAT(Template::Parse("{{" + Repeated(opener, 2000) + "1}}"), FailsWith("levels"));
  EXPECT_THAT(Template::Parse(Repeated("{% if 1 %}", 2000)), FailsWith("levels"));
  EXPECT_THAT(Template::Parse(std::string(2 << 20, 'x')), FailsWith("limit"));
  EXPECT_THAT(Template::Parse("\xFF"), FailsWith("UTF-8"));
}

TEST(TemplateTest, ValuesThatOutliveTheirMakersAreSafe) {
  EXPECT_OK(Render("{% set n = namespace() %}{% set n.me = [n] %}"));
  EXPECT_THAT(Render("{% set n = namespace() %}{% for i in [1] %}{% macro f() %}{{ i }}"
                     "{% endmacro %}{% set n.f = f %}{% endfor %}{{ n.f() }}"),
              FailsWith("after the end of the block"));
}

TEST(TemplateTest, AnErrorNamesItsLineAndItsCause) {
  EXPECT_THAT(Render("a\n{{ b.c }}"), FailsWith("line 2: it looks inside the undefined 'b'"));
  EXPECT_THAT(Render("\n\n{% if a %}"), FailsWith("line 3: it ends where it needs 'endif'"));
  EXPECT_THAT(Render("{{ 1|wordwrap }}"), FailsWith("the filter 'wordwrap'"));
  EXPECT_THAT(Render("{% include 'other' %}"), FailsWith("the tag 'include'"));
  EXPECT_THAT(Render("{{ [].append(1) }}"), FailsWith("'append'"));
  EXPECT_THAT(Render("{% break %}"), FailsWith("outside a loop"));
  EXPECT_EQ(Render("{{ raise_exception('no\\n') }}").status(), absl::AbortedError("no\\x0a"));
}

}  // namespace
}  // namespace berth::jinja
